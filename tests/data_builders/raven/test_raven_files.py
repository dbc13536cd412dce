"""Files as people have them give the same data as clean ones, or a short error."""

import io
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import reference_data
import tensorflow_datasets as tfds

from data_builders.common import shards
from data_builders.raven.builder import Raven
from data_builders.raven.generator import RavenGenerator
from scl_jax.core.panels import resize
from scl_jax.data.dataset import Dataset

PREPARE = ("prepare", "--config=configs/raven.py")
VICTIM = "center_single/RAVEN_3_train.npz"


@pytest.fixture
def read(run):
    def read(source, *settings):
        about = run(*PREPARE, f"--config.data.source={source}", *settings)
        split = Dataset(Path(about["path"])).split("all")
        return split.read(np.arange(split.count))

    return read


def rewrite(paths, **changes):
    """Replaces arrays by functions of them, and drops those given as None."""
    for path in list(paths):
        arrays = dict(np.load(path))
        for key, change in changes.items():
            arrays[key] = change and change(arrays[key])
        np.savez(path, **{key: x for key, x in arrays.items() if x is not None})


def archive(kind, suffix=None):
    def pack(source):
        made = Path(shutil.make_archive(source, kind, source.parent, source.name))
        return made.rename(made.with_name(f"data{suffix}")) if suffix else made

    return pack


def xml_last(source):
    path = source.with_suffix(".tar")
    with tarfile.open(path, "w") as tar:
        for file in sorted(source.glob("*/*"), key=lambda p: (p.suffix, p.stat().st_size)):
            tar.add(file, f"./{file.relative_to(source)}")
    return path


def wrapped(source):
    inner = source.parent / "test" / "Données d'été" / "train"
    inner.parent.mkdir(parents=True)
    source.rename(inner)
    return inner.parents[1]


def fused(source):
    (source / "fuse").mkdir()
    for path in list(source.glob("*_single/*")):
        _, number, rest = path.name.split("_")
        number = int(number) + 10 * (path.parent.name != "center_single")
        path.rename(source / "fuse" / f"RAVEN_{number}_{rest}")
    return source


def littered(source):
    for name in ("__MACOSX/a/RAVEN_0_train.npz", "center_single/._RAVEN_0_train.npz", ".DS_Store"):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(b"\0\5\26\7")
    return source


def upper_case(source):
    for path in list(source.glob("*/*")):
        path.rename(path.with_suffix(path.suffix.upper()))
    return source


def linked(source):
    links = source.with_name("links")
    links.mkdir()
    for folder in source.glob("*_single"):
        (links / folder.name).symlink_to(folder)
    (links / "loop").symlink_to(links)
    return links


def changed(**changes):
    return lambda source: rewrite(source.glob("*/*.npz"), **changes) or source


VARIANTS = {
    "zip": archive("zip", ".ZIP"),
    "tar": archive("tar"),
    "tar.gz": archive("gztar"),
    "tgz": archive("gztar", ".tgz"),
    "tar.xz": archive("xztar"),
    "xml last": xml_last,
    "wrapped": wrapped,
    "fuse": fused,
    "litter": littered,
    "litter in a zip": lambda source: archive("zip")(littered(source)),
    "upper case": upper_case,
    "links": linked,
    "stored": changed(),
    "12 rows": changed(meta_matrix=lambda x: np.pad(x, ((0, 4), (0, 0)))),
    "side 80": changed(image=lambda x: resize(x, 80)),
    "other types": changed(
        image=np.float32, target=np.atleast_1d, structure=lambda x: x.astype(str)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_reads_as_the_clean_files(variant, source, clean, read):
    found, expected = read(VARIANTS[variant](source)), read(clean)
    del found["id"], expected["id"]
    np.testing.assert_equal(found, expected)


def test_home_and_relative_paths_work(source, read, monkeypatch):
    monkeypatch.setenv("HOME", str(source.parent))
    monkeypatch.chdir(source)
    np.testing.assert_equal(read("~/source"), read("../source/"))
    assert read(".")["id"][3] == VICTIM.encode()


def test_one_layouts_folder_with_only_targets_keeps_its_layout(source, clean, read):
    folder = source / "in_distribute_four_out_center_single"
    rewrite(folder.glob("*.npz"), meta_matrix=None, structure=None, predict=None)
    for path in folder.glob("*.xml"):
        path.unlink()
    found, expected = read(folder), read(clean, "--config.data.layouts=O-IG")
    for key in ("panels", "target", "layout"):
        np.testing.assert_equal(found[key], expected[key])
    assert (found["objects"] == -1).all()
    assert (found["rules"] == -1).all()


def test_panels_shrink_by_averaging_over_areas(clean, read):
    areas = np.load(clean / VICTIM)["image"].reshape(16, 40, 4, 40, 4).mean((2, 4))
    assert abs(read(clean, "--config.data.image_size=40")["panels"][3] - areas).max() <= 0.5


def absurd_array(path):
    header = io.BytesIO()
    shape = {"descr": "|u1", "fortran_order": False, "shape": (16, 10**6, 10**6)}
    np.lib.format.write_array_header_1_0(header, shape)
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("image.npy", header.getvalue())


def xml(text):
    return lambda path: path.with_suffix(".xml").write_text(text)


FAULTS = {
    "cut off": lambda path: path.write_bytes(path.read_bytes()[:999]),
    "not an .npz": lambda path: path.write_bytes(pickle.dumps([])),
    "no 'image'": lambda path: np.savez(path, weights=np.ones(3)),
    "pickled": lambda path: rewrite([path], target=lambda x: np.array([{}], object)),
    "is 8, not": lambda path: rewrite([path], target=lambda x: np.int64(8)),
    "is -1, not": lambda path: rewrite([path], target=lambda x: np.int64(-1)),
    "no 'target'": lambda path: rewrite([path], target=None),
    "PGM": lambda path: rewrite([path], image=lambda x: x.reshape(160, 160, 16)),
    "0 to 255": lambda path: rewrite([path], image=lambda x: x - 300.0),
    "absurd shape": absurd_array,
    "too large": xml(" " * 9_000_000),
    "not RAVEN's XML": xml("<Data><Panels>"),
    "EntitiesForbidden": xml('<!DOCTYPE a [<!ENTITY b "c">]><Data>&b;</Data>'),
    "does not exist": lambda path: path.unlink() or path.symlink_to("gone"),
}


@pytest.mark.slow
@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_file_is_named_or_on_request_skipped_and_counted(cause, source, run, refused):
    FAULTS[cause](source / VICTIM)
    error = refused(*PREPARE, f"--config.data.source={source}")
    assert "RAVEN_3_train" in error
    assert cause in error
    for _ in ("built", "reused"):
        about = run(*PREPARE, f"--config.data.source={source}", "--config.data.skip_bad_files")
        assert (about["skipped_files"], about["splits"]["train"]) == (1, 11)
        assert "Skipped 1 bad" in run.messages


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_a_cut_off_archive_is_refused_even_when_skipping(kind, source, refused):
    path = archive(kind)(source)
    length = path.stat().st_size // 2
    if kind == "tar":  # Between two members, where tarfile itself notices nothing.
        with tarfile.open(path) as tar:
            length = tar.getmembers()[9].offset
    os.truncate(path, length)
    error = refused(*PREPARE, f"--config.data.source={path}", "--config.data.skip_bad_files")
    assert path.name in error


def test_a_source_without_problems_is_refused(tmp_path, clean, refused):
    assert "no .npz" in refused(*PREPARE, f"--config.data.source={tmp_path}")
    assert "does not exist" in refused(*PREPARE, f"--config.data.source={tmp_path}/typo")
    assert "URL" in refused(*PREPARE, "--config.data.source=file:///data")
    assert "3x3" in refused(*PREPARE, f"--config.data.source={clean}", "--config.data.layouts=3x3")


def test_a_changed_file_is_never_served_from_the_old_build(source, read):
    rewrite([source / VICTIM])
    before, times = read(source)["target"][3], (source / VICTIM).stat()
    rewrite([source / VICTIM], target=lambda x: (x + 1) % 8)
    os.utime(source / VICTIM, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert read(source)["target"][3] == (before + 1) % 8


def test_plain_tfds_opens_a_build_by_folder_and_by_name(clean, run):
    path = Path(run(*PREPARE, f"--config.data.source={clean}")["path"])
    by_folder = tfds.builder_from_directory(path).as_data_source("val")
    by_name = tfds.data_source(f"raven/{path.parent.name}", split="val", data_dir=path.parents[2])
    assert len(by_folder) == len(by_name) == 4
    np.testing.assert_equal(by_folder[0], by_name[0])
    assert [p.name for p in path.parent.iterdir()] == ["1.0.0"]


def test_building_imports_no_jax_or_tensorflow_and_opens_no_connection(clean, tmp_path):
    script = f"""
import sys
def forbid(event, arguments):
    assert event not in ("socket.connect", "socket.getaddrinfo"), arguments
sys.addaudithook(forbid)
from data_builders.raven import Raven
Raven({str(clean)!r}, data_dir={str(tmp_path)!r}, workers=2).download_and_prepare()
assert not {{"jax", "tensorflow"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=reference_data.ROOT)
    assert len(list(tmp_path.glob("raven/*/1.0.0/*.array_record-*"))) == 3


def test_an_interrupted_build_keeps_its_finished_shards(tmp_path, monkeypatch):
    opened, writer = [], shards.ArrayRecordWriter

    def failing_once(path, options):
        opened.append(Path(path).name)
        if len(opened) == 3:
            raise KeyboardInterrupt
        return writer(path, options)

    monkeypatch.setattr(shards, "ArrayRecordWriter", failing_once)
    builder = Raven(RavenGenerator(), layouts=["2x2"], problems_per_layout=10, data_dir=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        builder.download_and_prepare()
    builder.download_and_prepare()
    assert opened == ["0.shard", "1.shard", "2.shard", "2.shard"]
    assert len(Dataset(Path(builder.data_dir)).split("all").read(np.arange(10))["id"]) == 10


def test_a_damaged_shard_is_named(source, run, refused):
    shard = next(Path(run(*PREPARE, f"--config.data.source={source}")["path"]).glob("*-test.*"))
    os.truncate(shard, 100)
    assert shard.name in refused("eval", "--model=iraven", f"--source={source}")


@pytest.mark.slow
@reference_data.needed
@pytest.mark.parametrize(
    ("kind", "count", "with_xml"),
    [("i-raven", 1400, 1400), ("raven", 350, 350), ("raven-fair", 140, 140), ("published", 58, 47)],
)
def test_the_original_archives_come_back_pixel_for_pixel(kind, count, with_xml, run):
    path = reference_data.FOLDER / reference_data.ARCHIVES[kind]
    about = run(*PREPARE, f"--config.data.source={path}", "--config.data.image_size=160")
    sources = tfds.builder_from_directory(about["path"]).as_data_source()
    examples = {x["id"].decode(): (split, x) for split in sources for x in sources[split]}
    assert len(examples) == count
    assert sum((x["objects"] >= 0).any() for _, x in examples.values()) == with_xml

    def files():
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as packed:
                yield from ((name, packed.read(name)) for name in packed.namelist())
        else:
            with tarfile.open(path) as packed:
                yield from ((m.name, packed.extractfile(m).read()) for m in packed if m.isfile())

    for name, data in files():
        if name.endswith(".npz"):
            split, example = examples.pop(name.partition("/")[2])
            original = np.load(io.BytesIO(data))
            assert name.endswith(f"_{split}.npz")
            assert np.array_equal(example["panels"], original["image"])
            assert np.array_equal(example["meta_matrix"][:8], original["meta_matrix"])
            assert example["target"] == original["target"]
    assert not examples
