"""PGM's files, their builder, and training on them."""

import io
import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
from reference_data import ROOT

from data_builders.common import shards
from data_builders.pgm import npz as pgm_npz
from data_builders.pgm import problem as pgm_problem
from data_builders.pgm import stream as pgm_stream
from data_builders.pgm.builder import Pgm
from data_builders.pgm.generator import PgmGenerator
from data_builders.pgm.problem import REGIMES
from scl_jax.core.errors import UserError
from scl_jax.data.dataset import Dataset
from scl_jax.files import archives

PREPARE = ("prepare", "--config=configs/pgm.py")
# The labels of PGM_neutral_train_1073149.npz and of PGM_neutral_train_2.npz.
REAL = [
    ([("shape", "position", "OR"), ("line", "type", "OR")], [[0, 4, 9], [1, 6, 9]]),
    ([("line", "type", "consistent_union")], [[1, 6, 11]]),
]
pytestmark = pytest.mark.usefixtures("brief")


def panels(number):
    """No two panels, rows or columns are alike."""
    panel, row, column = np.ogrid[:16, :160, :160]
    return (number + 7 * panel + 3 * row + column * (row % 5)) % 256


def real_file(number, save=np.savez, **changes):
    """Writes DeepMind's layout by hand, with none of our code."""
    words, rows = REAL[number % 2]
    bits = np.zeros((4, 12), np.int64)
    for row, columns in enumerate(rows):
        bits[row, columns] = 1
    arrays = {
        "target": np.int64(number % 8),
        "image": np.frombuffer(panels(number).tobytes(), np.int64).reshape(160, 160, 16),
        "relation_structure_encoded": bits,
        "relation_structure": np.array(words, "S"),
        "meta_target": bits.max(0),
    }
    file = io.BytesIO()
    save(file, **{key: x for key, x in (arrays | changes).items() if x is not None})
    return file.getvalue()


def write(folder, regime="neutral", splits=("train", "test", "train", "val")):
    (folder / regime).mkdir(parents=True)
    for k, split in enumerate(splits, start=1):
        save = np.savez_compressed if k == 2 else np.savez
        (folder / f"{regime}/PGM_{regime}_{split}_{k}.npz").write_bytes(real_file(k, save))
    return folder / regime


def packed(folder):
    path = folder.with_name(f"{folder.name}.tar.gz")
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for file in sorted(folder.iterdir(), key=lambda file: int(file.stem.split("_")[-1])):
            archive.add(file, f"./{folder.name}/{file.name}")
    return path


def everything(path):
    split = Dataset(Path(path)).split("all")
    return split.read(np.arange(split.count))


@pytest.mark.parametrize("regime", REGIMES)
def test_every_regime_comes_back_pixel_for_pixel(regime, tmp_path, run):
    folder = write(tmp_path / "train", regime)
    source = folder if regime == "attr.rels" else packed(folder)
    about = run(*PREPARE, f"--config.data.source={source}", "--config.data.image_size=160")
    assert about["splits"] == {"train": 2, "val": 1, "test": 1}
    assert about["source"].startswith(f"PGM {regime} in")
    (example,) = tfds.builder_from_directory(about["path"]).as_data_source("test")
    np.testing.assert_array_equal(example["panels"], panels(2))
    assert (example["target"], np.flatnonzero(example["meta_target"]).tolist()) == (
        2,
        [0, 1, 4, 6, 9],
    )


def test_the_declared_shape_is_undone_by_reshaping_and_not_by_transposing():
    image = np.load(io.BytesIO(real_file(0)))["image"]
    found = pgm_npz.panels_of(image)
    np.testing.assert_array_equal(found, panels(0))
    assert np.mean(found == image.transpose(2, 0, 1)) < 0.05


@pytest.mark.parametrize("dropped", ["relation_structure", "relation_structure_encoded"])
@pytest.mark.parametrize("number", [0, 1])
def test_the_real_labels_decode_from_bits_and_from_words(number, dropped):
    found = pgm_npz.read_problem(real_file(number, **{dropped: None}))["triples"]
    kinds = pgm_problem.OBJECTS, pgm_problem.ATTRIBUTES, pgm_problem.RELATIONS
    words = [tuple(map(tuple.__getitem__, kinds, row)) for row in found if row[0] >= 0]
    assert words == REAL[number][0]


def test_a_flipped_bit_in_a_compressed_file_is_noticed():
    file = real_file(0, np.savez_compressed)
    for place in range(1000, len(file) - 1000, len(file) // 10):
        with pytest.raises(UserError):
            pgm_npz.read_problem(file[:place] + bytes([file[place] ^ 4]) + file[place + 1 :])


def test_a_copy_that_is_already_reshaped_and_has_no_labels_is_read():
    small = panels(0)[:, ::2, ::2].astype(np.uint8)
    file = real_file(0, image=small, relation_structure=None, relation_structure_encoded=None)
    example = pgm_npz.read_problem(file)
    np.testing.assert_array_equal(example["panels"], small)
    assert (example["triples"] == -1).all()


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("analogy_interpolation_train_9.npz", {}, "9-panel analogies"),
        ("PGM_neutral_train_9.npz", {"image": np.full((160, 160, 9), 9)}, "9-panel analogies"),
        ("PGM_neutral_train_9.npz", {"image": panels(0) - 1}, "0 to 255"),
        ("PGM_neutral_train_9.npz", {"image": panels(0) + 1}, "0 to 255"),
        ("PGM_neutral_train_9.npz", {"target": 8}, "is 8, not"),
        ("PGM_neutral_train_9.npz", {"relation_structure_encoded": np.eye(4, 12)}, "its rule"),
        ("PGM_neutral_9.npz", {}, "its name"),
        ("RAVEN_9_train.npz", {}, "configs/raven.py"),
    ],
)
def test_a_bad_file_is_named_or_skipped_and_counted(name, changes, cause, tmp_path, run, refused):
    (write(tmp_path) / name).write_bytes(real_file(9, **changes))
    error = refused(*PREPARE, f"--config.data.source={tmp_path}")
    assert name in error
    assert cause in error
    about = run(*PREPARE, f"--config.data.source={tmp_path}", "--config.data.skip_bad_files")
    assert (about["skipped_files"], about["splits"]["train"]) == (1, 2)


def test_two_regimes_or_two_copies_are_never_mixed(tmp_path, refused):
    shutil.copytree(write(tmp_path), tmp_path / "other")
    assert "occurs twice" in refused(*PREPARE, f"--config.data.source={tmp_path}")
    write(tmp_path, "attr.rels")
    assert "mixes attr.rels and neutral" in refused(*PREPARE, f"--config.data.source={tmp_path}")


def test_a_limit_stops_reading_and_is_never_taken_for_the_whole(tmp_path, run, refused):
    path = packed(write(tmp_path, splits=["train"] * 9 + ["val", "test"] + ["train"] * 9))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 4 // 5])
    flags = (*PREPARE, f"--config.data.source={path}")
    about = run(*flags, "--config.data.problems_per_layout=10")
    assert about["splits"] == {"train": 8, "val": 1, "test": 1}
    assert "limited to 10 problems" in about["source"]
    assert path.name in refused(*flags)  # Only a whole pass meets the cut.


@pytest.mark.parametrize("moment", ["reading", "placing"])
def test_an_interrupted_build_goes_on_and_leaves_no_litter(moment, tmp_path, monkeypatch):
    source = packed(write(tmp_path, splits=["train", "test", "val"] * 3))
    whole = Pgm(source, data_dir=tmp_path / "whole")
    whole.download_and_prepare()
    decoded, read, place = [], pgm_npz.read_problem, shards.ParallelBuilder._place

    def counting(data):
        decoded.append(1)
        if moment == "reading" and len(decoded) == 6:
            raise KeyboardInterrupt
        return read(data)

    def placing_one(*arguments):
        place(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(pgm_stream, "SPAN", 4)
    monkeypatch.setattr(archives, "_JOB_BYTES", 1)
    monkeypatch.setattr(pgm_npz, "read_problem", counting)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shards.ParallelBuilder, "_place", placing_one)
        Pgm(source, data_dir=tmp_path / "data", workers=1).download_and_prepare()
    builder = Pgm(source, data_dir=tmp_path / "data", workers=1)
    builder.download_and_prepare()
    assert len(decoded) == {"reading": 6 + 5, "placing": 9}[moment]
    np.testing.assert_equal(everything(builder.data_dir), everything(whole.data_dir))
    left = [path for path in (tmp_path / "data").rglob("*") if path.is_file()]
    assert {path.parent for path in left} == {Path(builder.data_dir)}


def test_two_builds_at_once_make_one_sound_dataset(tmp_path):
    script = f"""
from data_builders.pgm import Pgm, PgmGenerator
builder = Pgm(PgmGenerator(), problems=300, image_size=8, data_dir={str(tmp_path)!r})
print("ready", flush=True), input()
builder.download_and_prepare()
assert len(builder.as_data_source("train")) == 240
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    builds = [subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, **pipes) for _ in "ab"]
    for build in builds:
        build.stdout.readline()
    for build in builds:
        build.stdin.write(b"\n")
        build.stdin.flush()
    assert [(build.communicate(), build.returncode)[1] for build in builds] == [0, 0]
    (path,) = tmp_path.glob("pgm/*/*")
    assert len(set(everything(path)["id"])) == 300


def test_generate_writes_deepminds_format_and_is_never_called_pgm(tmp_path, run):
    flags = ("--config=configs/pgm.py", "--config.data.problems_per_layout=10")
    run("generate", *flags, f"--out={tmp_path}/out")
    ours = np.load(tmp_path / "out/neutral/PGM_neutral_test_1.npz")
    theirs = np.load(io.BytesIO(real_file(0)))
    assert ours.files == theirs.files
    for key in set(ours) - {"relation_structure"}:
        assert (ours[key].shape, ours[key].dtype) == (theirs[key].shape, theirs[key].dtype)
    triples = PgmGenerator().problem(9).triples
    assert ours["relation_structure"].tolist() == [[w.encode() for w in t] for t in triples]
    made = run("prepare", *flags)
    read = run(*PREPARE, f"--config.data.source={packed(tmp_path / 'out/neutral')}")
    np.testing.assert_equal(everything(read["path"]), everything(made["path"]))
    assert all("not PGM" in x["source"] and x["origin"] == "generated" for x in (made, read))


@pytest.mark.slow
def test_train_eval_and_solve_work_on_pgm(tmp_path, run):
    folder = write(tmp_path, splits=["train", "test", "test", "val", "test"])
    flags = ("--config=configs/pgm.py", "--config.train.steps=2", "--config.train.batch_size=2")
    results = run(*flags, f"--config.data.source={folder}", f"--workdir={tmp_path}/run")
    counts = {
        table: {name: row["count"] for name, row in rows.items()}
        for table, rows in results["test"].items()
        if table.startswith("by_")
    }
    assert counts["by_relation"] == {"OR": 1, "consistent_union": 2}
    assert counts["by_attribute"] == {"position": 1, "type": 3}
    assert counts["by_object"] == {"shape": 1, "line": 3}
    assert counts["by_triples"] == {"1 triple": 2, "2 triples": 1}
    model = f"--model={tmp_path}/run"
    report = run("eval", model, f"--source={folder}", f"--predictions={tmp_path}/p.csv")
    assert report["by_rule"] == results["test"]["by_rule"]
    (answer,) = run("solve", model, folder / "PGM_neutral_test_2.npz")
    first = (tmp_path / "p.csv").read_text().splitlines()[1].split(",")
    assert answer["probabilities"] == pytest.approx(
        json.loads(f"[{','.join(first[5:13])}]"), abs=1e-3
    )


@pytest.mark.parametrize("flag", ["data.layouts=Center", "train.augment=swap_rows"])
def test_a_setting_of_ravens_is_refused(flag, tmp_path, refused):
    error = refused("--config=configs/pgm.py", f"--config.{flag}", f"--workdir={tmp_path}")
    assert flag.partition("=")[0] in error
