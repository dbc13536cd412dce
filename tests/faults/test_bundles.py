"""RAVEN is read from Hugging Face's Parquet tables and from packed `.npz` files."""

import io
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

from data_builders.raven.builder import Raven
from scl_jax.core import limits
from scl_jax.core.errors import UserError
from scl_jax.data.dataset import Dataset

RAVEN = ("prepare", "--config=configs/raven.py")
SPLITS = {"train": "train", "val": "validation", "test": "test"}


def at(source):
    return f"--config.data.source={source}"


def examples(about):
    split = Dataset(Path(about["path"])).split("all")
    return split.read(np.arange(split.count))


def problems(clean, split):
    return [dict(np.load(x)) for x in sorted(clean.glob(f"center_single/*_{split}.npz"))]


def picture(panel, mode="L"):
    Image.fromarray(panel).convert(mode).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": None}


def rows(clean, split, mode="L", labels=()):
    return [
        {
            "panels": [picture(panel, mode) for panel in x["image"][:8]],
            "choices": [picture(panel, mode) for panel in x["image"][8:]],
            "target": int(x["target"]),
        }
        | {key: x[key].tolist() for key in labels}
        for x in problems(clean, split)
    ]


def write_table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.Table.from_pylist(rows), path, row_group_size=4)
    return path


def stacked(clean, split, keys=("image", "target")):
    return {key: np.stack([x[key] for x in problems(clean, split)]) for key in keys}


@pytest.mark.parametrize(
    ("name", "mode", "archive"),
    [
        ("{}-00000-of-00001.parquet", "L", ""),
        ("{}-00000-of-00001.parquet", "RGB", "gztar"),
        ("{}/0000.parquet", "P", "zip"),
    ],
)
def test_parquet_gives_the_problems_of_the_original_files(
    name, mode, archive, clean, tmp_path, run
):
    for split, word in SPLITS.items():
        table = rows(clean, split, mode, ["meta_matrix"])
        write_table(tmp_path / "hub/center_single" / name.format(word), table)
    hub = tmp_path / "hub"
    found = examples(run(*RAVEN, at(shutil.make_archive(hub, archive, hub) if archive else hub)))
    expected = examples(run(*RAVEN, at(clean / "center_single")))
    for key in ("panels", "target", "layout", "rules"):
        np.testing.assert_array_equal(found[key], expected[key])
    assert found["id"][1].decode().endswith(f"{name.format('train')}:1")
    assert len(set(found["id"])) == 10


@pytest.mark.parametrize("archive", ["", "gztar"])
@pytest.mark.parametrize("is_large", [False, True])
def test_packed_files_give_the_problems_of_the_original_files(
    archive, is_large, clean, tmp_path, run, monkeypatch
):
    (folder := tmp_path / "packed").mkdir()
    for split in SPLITS:
        arrays = stacked(clean, split, ("image", "target", "structure", "meta_matrix"))
        (np.savez if is_large else np.savez_compressed)(folder / f"shard_{split}.npz", **arrays)
    expected = examples(run(*RAVEN, at(clean / "center_single")))
    monkeypatch.setattr(limits, "NPZ_BYTES", 500_000)  # One problem fits, and two do not.
    source = shutil.make_archive(folder, archive, folder) if archive else folder
    found = examples(run(*RAVEN, at(source)))
    for key in ("panels", "target", "layout", "rules"):
        np.testing.assert_array_equal(found[key], expected[key])


def test_rows_keep_their_order_and_a_limit_takes_from_every_split(tmp_path, run):
    image = np.broadcast_to(np.arange(2, 14, dtype=np.uint8)[:, None, None, None], (12, 16, 8, 8))
    for split in SPLITS:
        np.savez(tmp_path / f"{split}.npz", image=image, target=np.zeros(12, int))
    assert examples(run(*RAVEN, at(tmp_path)))["panels"][:12, 0, 0, 0].tolist() == [*range(2, 14)]
    about = run(*RAVEN, at(tmp_path), "--config.data.problems_per_layout=6")
    assert about["splits"] == {"train": 2, "val": 2, "test": 2}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"target": 9}, "its 'target' is 9"),
        ({"target": None}, "it has no 'target'"),
        ({"choices": []}, "8 'panels' and as many 'choices'"),
        ({"choices": [{"bytes": b"no picture", "path": None}] * 8}, "pictures is damaged"),
        ({"choices": [{"bytes": None, "path": "a.png"}] * 8}, "not stored in the table"),
        ({"choices": [picture(np.zeros((9, 9), np.uint8))] * 8}, "differ in size"),
        ({"choices": [picture(np.zeros((9, 1025), np.uint8))] * 8}, "limit of 1,024 pixels"),
    ],
)
def test_a_bad_row_is_named_or_on_request_skipped(change, cause, clean, tmp_path, run, refused):
    good, bad = rows(clean, "test")
    source = at(write_table(tmp_path / "test.parquet", [good, bad | change]))
    error = refused(*RAVEN, source)
    assert "test.parquet:1" in error
    assert cause in error
    about = run(*RAVEN, source, "--config.data.skip_bad_files")
    assert (about["splits"], about["skipped_files"]) == ({"test": 1}, 1)


@pytest.mark.parametrize(
    ("key", "change", "cause"),
    [
        ("target", lambda x: x[:1], "holds 2 problems, but its 'target' has shape (1,)"),
        ("target", lambda x: [1, 8], "seem to count from 1"),
        ("target", lambda x: x.astype(object), "pickled"),
        ("image", np.asfortranarray, "Fortran's order"),
    ],
)
def test_a_bad_packed_file_is_refused_for_its_cause(key, change, cause, clean, tmp_path, refused):
    arrays = stacked(clean, "test")
    np.savez(tmp_path / "test.npz", **arrays | {key: change(arrays[key])})
    assert cause in refused(*RAVEN, at(tmp_path))


@pytest.mark.parametrize("limit", ["BUNDLE_PROBLEMS", "BUNDLE_IN_ARCHIVE_BYTES", "ROW_GROUP_BYTES"])
def test_a_table_past_a_limit_is_refused(limit, clean, tmp_path, refused, monkeypatch):
    hub = write_table(tmp_path / "hub/test.parquet", rows(clean, "test")).parent
    monkeypatch.setattr(limits, limit, 1)
    assert "limit" in refused(*RAVEN, at(shutil.make_archive(hub, "tar", hub)))


def test_another_table_is_left_out_and_named(source, run, refused):
    path = write_table(source / "scores.parquet", [{"target": 1}])
    assert sum(run(*RAVEN, at(source))["splits"].values()) == 20
    assert "scores.parquet: it lacks the columns panels, choices" in run.messages
    assert "it lacks the columns panels, choices" in refused(*RAVEN, at(path))


def test_a_table_of_pgm_is_not_taken_for_raven(clean, tmp_path, refused):
    table = [row | {"relation_structure": ["XOR"]} for row in rows(clean, "test")]
    source = at(write_table(tmp_path / "test.parquet", table).parent)
    assert "it holds PGM" in refused(*RAVEN, source)
    assert "test.parquet: it is not .npz" in refused("prepare", "--config=configs/pgm.py", source)


def test_a_changed_table_gives_a_new_build(clean, tmp_path, run):
    for count in (2, 1):
        path = write_table(tmp_path / "test.parquet", rows(clean, "test")[:count])
        assert run(*RAVEN, at(path.parent))["splits"] == {"test": count}


@pytest.mark.parametrize("name", ["test.npz", "test.parquet"])
def test_a_damaged_file_is_refused_or_gives_the_same_pixels(name, clean, tmp_path):
    path, rng = tmp_path / name, np.random.default_rng(0)
    if path.suffix == ".npz":
        np.savez_compressed(path, **stacked(clean, "test"))
    else:
        write_table(path, rows(clean, "test"))
    whole, original = path.read_bytes(), stacked(clean, "test")["image"]
    refusals = 0
    for attempt in range(40):
        data = bytearray(whole)
        reach = 600 if attempt % 2 else len(data)  # Both formats keep their index at the end.
        data[-1 - rng.integers(reach)] ^= 1 << rng.integers(8)
        path.write_bytes(data[: rng.integers(len(data))] if attempt % 10 == 0 else data)
        builder = Raven(path, image_size=160, data_dir=tmp_path / str(attempt))
        try:
            builder.download_and_prepare()
        except UserError:
            refusals += 1
        else:
            found = [example["panels"] for example in builder.as_data_source("test")]
            np.testing.assert_array_equal(found, original)
    assert 10 < refusals < 40
