"""Every file and row of a source is used or named, and datasets are never merged unasked."""

import gzip
import io
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import reference_data
from PIL import Image

from data_builders.raven.generator import RavenGenerator
from data_builders.raven.layouts import LAYOUTS
from scl_jax.data.dataset import Dataset
from scl_jax.files import archives

RAVEN = ("prepare", "--config=configs/raven.py")
PGM = ("prepare", "--config=configs/pgm.py")
FIRST = "center_single/RAVEN_0_train.npz"


def at(source):
    return f"--config.data.source={source}"


def examples(about):
    split = Dataset(Path(about["path"])).split("all")
    return split.read(np.arange(split.count))


def change(path, **arrays):
    np.savez(path, **{**np.load(path), **arrays})


@pytest.fixture
def pgm(tmp_path, run):
    run("generate", PGM[1], "--config.data.problems_per_layout=20", f"--out={tmp_path}/pgm")
    return tmp_path / "pgm/neutral"


@pytest.mark.slow
@reference_data.needed
def test_the_four_regimes_of_one_archive_are_listed_and_one_is_chosen(run, refused):
    source = at(reference_data.FOLDER / "a-i-raven.tar.xz")
    error = refused(*RAVEN, source)
    assert "holds 4 datasets" in error
    assert all(name in error for name in ("color,", "position", "size-type", "color-arithmetic"))
    about = run(*RAVEN, source, "--config.data.regime=color")
    assert sum(about["splits"].values()) == 140


@pytest.mark.parametrize("is_packed", [False, True])
def test_two_variants_are_merged_only_on_request(is_packed, clean, tmp_path, run, refused):
    both = tmp_path / "both"
    shutil.copytree(clean, both / "I-RAVEN")
    flags = ("--config.data.layouts=Center", "--config.data.problems_per_layout=10")
    run("generate", RAVEN[1], *flags, f"--out={both}/RAVEN")
    source = at(shutil.make_archive(both, "tar", both) if is_packed else both)
    assert "2 datasets: I-RAVEN, RAVEN" in refused(*RAVEN, source)
    assert "Choose from: I-RAVEN, RAVEN" in refused(*RAVEN, source, "--config.data.regime=RAVEM")
    one = run(*RAVEN, source, "--config.data.regime=i-raven")
    np.testing.assert_equal(examples(one), examples(run(*RAVEN, at(clean))))
    assert len(set(examples(run(*RAVEN, source, "--config.data.regime=all"))["id"])) == 30


def test_one_of_two_regimes_of_pgm_is_chosen(pgm, run, refused):
    for path in sorted(pgm.glob("*_train_*"))[:3]:
        shutil.copy(path, path.with_name(path.name.replace("neutral", "interpolation")))
    assert "data.regime" in refused(*PGM, at(pgm))
    assert run(*PGM, at(pgm), "--config.data.regime=interpolation")["splits"] == {"train": 3}


def test_two_languages_of_code_are_not_merged(tmp_path, run, refused):
    for language in ("python", "java"):
        (tmp_path / language).mkdir()
        entry = {"docstring": "Add one.", "code": f"{language} x + 1"}
        (tmp_path / language / "test.jsonl").write_text(json.dumps(entry))
    command = ("prepare", "--config=configs/can.py:code", at(tmp_path))
    assert "java, python" in refused(*command)
    assert examples(run(*command, "--config.data.regime=java"))["output"] == [b"java x + 1"]


@pytest.mark.slow
@reference_data.needed
def test_a_mesh_keeps_its_rules_and_its_lines(run):
    source = reference_data.FOLDER / "i-raven-mesh.tar.xz"
    found = examples(run(*RAVEN, at(source), "--config.data.image_size=16"))
    rows = {name.decode(): row for row, name in enumerate(found["id"])}
    names = ["Constant", "Progression", "Arithmetic", "Distribute_Three"]
    for member in archives.members(source):
        if member.name.endswith(".xml"):
            row = rows.pop(member.name.partition("/")[2].replace(".xml", ".npz"))
            root = ElementTree.fromstring(member.data)
            rule = root.findall("Rules/Rule_Group")[-1][0]
            governed = [x in rule.get("attr") for x in ("Number", "Position")]
            expected = np.where(governed, names.index(rule.get("name")), -1)
            np.testing.assert_array_equal(found["mesh_rules"][row], expected)
            meshes = [panel.findall("Struct/Component/Layout")[-1] for panel in root.find("Panels")]
            counts = [len({line.get("bbox") for line in mesh}) for mesh in meshes]  # A few repeat.
            assert found["mesh_lines"][row].sum(1).tolist() == counts
    assert not rows


@pytest.mark.parametrize(
    ("copy", "split", "across"),
    [("RAVEN_18_test.npz", "test", 1), ("RAVEN_11_train.npz", "train", 0)],
)
def test_a_copied_problem_is_reported_with_both_names(copy, split, across, source, run):
    shutil.copy(source / FIRST, source / "center_single" / copy)
    for _ in ("built", "reused"):
        about = run(*RAVEN, at(source))
        assert f"center_single/{copy} ({split}) repeats {FIRST} (train)" in run.messages
        assert about["lists"]["duplicates"]["between_splits"] == across


def test_a_copy_with_its_candidates_in_another_order_is_reported(source, run):
    original = np.load(source / FIRST)
    image = original["image"][[*range(8), *range(15, 7, -1)]]
    np.savez(source / "center_single/RAVEN_16_val.npz", image=image, target=7 - original["target"])
    assert run(*RAVEN, at(source))["duplicates"] == 1


def test_a_copied_pgm_problem_is_reported(pgm, run):
    original = min(pgm.glob("*_train_*"))
    shutil.copy(original, pgm / "PGM_neutral_test_99.npz")
    run(*PGM, at(pgm))
    assert f"PGM_neutral_test_99.npz (test) repeats neutral/{original.name}" in run.messages


def resized(image, side, method=Image.Resampling.BILINEAR):
    panels = image.reshape(16, 160, 160).astype(np.uint8)
    return np.stack([Image.fromarray(panel).resize((side, side), method) for panel in panels])


@pytest.mark.parametrize("stored", [32, 80, 160])
def test_resized_copies_are_named_as_exact_ones_are(stored, source, run):
    ways = [(80, "BILINEAR"), (64, "LANCZOS"), (32, "BOX"), (224, "BICUBIC"), (128, "NEAREST")]
    paths = sorted(source.rglob("*.npz"))
    for path, (side, method) in zip(paths, ways * 4, strict=True):
        image = resized(np.load(path)["image"], side, Image.Resampling[method])
        image = image[[*range(8), *range(15, 7, -1)]] / 255
        np.savez(path.with_suffix(".small.npz"), image=image, target=7 - np.load(path)["target"])
    about = run(*RAVEN, at(source), f"--config.data.image_size={stored}")
    names = [str(path.relative_to(source)) for path in paths]
    pairs = {(first[1], second[1]) for first, second in about["lists"]["duplicates"]["pairs"]}
    assert pairs == {(name, name.replace(".npz", ".small.npz")) for name in names}
    assert "20 problems repeat another" in run.messages


def test_a_resized_copy_of_a_pgm_problem_is_reported_across_splits(pgm, run):
    original = min(pgm.glob("*_train_*"))
    shutil.copy(original, copy := pgm / "PGM_neutral_test_99.npz")
    change(copy, image=resized(np.load(original)["image"], 64))
    assert run(*PGM, at(pgm))["lists"]["duplicates"]["between_splits"] == 1
    assert f"{copy.name} (test) repeats neutral/{original.name}" in run.messages


def test_problems_that_share_only_their_context_are_no_resized_copies(tmp_path, run):
    for answers, side in (("raven", 160), ("i-raven", 96), ("raven-fair", 64)):
        generator = RavenGenerator(answers=answers)
        for number in range(40):
            problem = generator.problem(LAYOUTS[5], number)  # O-IC's candidates differ least.
            image = resized(generator.panels(problem, number), side)
            np.savez(tmp_path / f"{answers}_{number}_test.npz", image=image, target=problem.target)
    assert "duplicates" not in run(*RAVEN, at(tmp_path))


@pytest.mark.slow
@reference_data.needed
def test_of_the_original_generators_most_alike_problems_only_true_copies_are_paired(tmp_path, run):
    members = archives.members(reference_data.FOLDER / "i-raven.tar.xz")
    alike = [x for x in members if "/in_center_single" in x.name and x.name.endswith(".npz")]
    for number, member in enumerate(alike):
        for side in (160, 32):
            image = resized(np.load(io.BytesIO(member.data))["image"], side)
            np.savez(tmp_path / f"{number}_test.{side}.npz", image=image, target=0)
    pairs = run(*RAVEN, at(tmp_path))["lists"]["duplicates"]["pairs"]
    assert len(pairs) == len(alike) > 100
    assert all(one.partition(".")[0] == other.partition(".")[0] for (_, one), (_, other) in pairs)


def test_a_prepared_folder_and_generated_files_hold_no_path(source, pgm, tmp_path, run):
    (tmp_path / "test.csv").write_text("article,highlights\nA team won.,Won.\n")
    (source / "center_single/RAVEN_18_test.npz").write_text("Cut off.")
    texts = ("prepare", "--config=configs/can.py:summaries")
    for command, path in ((RAVEN, source), (PGM, pgm), (texts, tmp_path / "test.csv")):
        flags = (at(path), f"--config.data.dir={tmp_path}/data", "--config.data.skip_bad_files")
        assert path.name in run(*command, *flags)["source"]
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        assert tmp_path.name.encode() not in path.read_bytes(), path


def test_a_prepared_folder_holds_no_user_name(source, tmp_path, run, monkeypatch):
    monkeypatch.setenv("USER", "alice")
    (source / "notes.txt").write_text("Mine.")
    (source / FIRST).write_text("Cut off.")
    home = shutil.copytree(source, tmp_path / "root/home/alice")
    for path in (home, shutil.make_archive(tmp_path / "mine", "tar", tmp_path / "root")):
        about = run(*RAVEN, at(path), "--config.data.skip_bad_files")
        stored = Path(about["path"], "metadata.json").read_text()
        assert "notes.txt" in stored
        assert FIRST in stored
        assert "alice" not in stored


def test_a_file_that_cannot_be_read_is_listed_without_its_path(tmp_path):
    entry = archives.Entry("a.npz", 1, (tmp_path / "a.npz").open)
    assert entry.read().fault == "it cannot be read (No such file or directory)"


def test_clean_files_get_no_remark(clean, run):
    assert not {"duplicates", "left_out"} & run(*RAVEN, at(clean)).keys()


@pytest.mark.parametrize("kind", ["", "zip", "gztar"])
def test_an_inner_archive_and_other_files_are_named_as_left_out(kind, source, run):
    shutil.make_archive(source / "more", "zip", source / "center_single")
    (source / "notes.txt").write_text("Mine.")
    (source / FIRST).unlink()
    about = run(*RAVEN, at(shutil.make_archive(source, kind, source) if kind else source))
    assert "more.zip: it is an archive" in run.messages
    names = {"more.zip", "notes.txt", FIRST.replace(".npz", ".xml")}
    assert about["lists"]["left_out"]["names"].keys() == names


def test_a_file_without_examples_is_named_as_left_out(tmp_path, run):
    entry = {"docstring": "Add\xa0one.", "code": 'def f(x):\n    "Add one."\n    return x + 1'}
    (tmp_path / "test_0.jsonl").write_text(json.dumps(entry))
    (tmp_path / "test_1.jsonl").touch()
    about = run("prepare", "--config=configs/can.py:code", at(tmp_path))
    assert "test_1.jsonl: it holds no examples" in run.messages
    assert examples(about)["output"] == [b"def f(x):\n    return x + 1"]


def test_a_problem_has_one_id_however_it_is_packed(source, pgm, run):
    for command, folder in ((RAVEN, source), (PGM, pgm)):
        packed = shutil.make_archive(folder, "tar", folder.parent, folder.name)
        ids = [sorted(examples(run(*command, at(path)))["id"]) for path in (folder, packed)]
        assert ids[0] == ids[1]
    assert examples(run(*RAVEN, at(source / "center_single")))["id"][0] == FIRST.encode()


def test_a_row_has_one_id_however_it_is_packed(tmp_path, run):
    text = b"article,highlights\nA team won.,Won.\n"
    (tmp_path / "a/news").mkdir(parents=True)
    (tmp_path / "a/news/test.csv").write_bytes(text)
    (tmp_path / "test.csv.gz").write_bytes(gzip.compress(text))
    command = ("prepare", "--config=configs/can.py:summaries")
    for name in ("a", "a/news", "test.csv.gz"):
        assert examples(run(*command, at(tmp_path / name)))["id"] == [b"test.csv:2"]


def test_predictions_pair_whatever_folder_wraps_their_ids(tmp_path, run):
    for name, folder in (("a", ""), ("b", "I-RAVEN/")):
        rows = [f"{folder}{x}/RAVEN_8_test.npz,0,0" for x in ("center_single", "distribute_four")]
        (tmp_path / name).write_text("\n".join(["id,target,answer", *rows]))
    assert run("compare", tmp_path / "a", tmp_path / "b")[1]["count"] == 2


@pytest.mark.parametrize(
    ("preset", "lines"),
    [
        ("molecules", ["smiles,a", "CC,1", "CCC,1,1,1", "CCCC,0"]),
        ("molecules", ["smiles,a", "CC,1", "CCC,maybe", "CCCC,0"]),
        ("summaries", ["article,highlights", "a,b", "c", "e,f"]),
        ("summaries", ["article,highlights", "a,b", '"c"x,d', "e,f"]),
    ],
)
def test_a_bad_row_is_named_or_on_request_skipped_and_counted(
    preset, lines, tmp_path, run, refused
):
    (tmp_path / "test.csv").write_text("\n".join(lines))
    command = ("prepare", f"--config=configs/can.py:{preset}", at(tmp_path))
    about = run(*command, "--config.data.skip_bad_files")
    assert (about["skipped_files"], sum(about["splits"].values())) == (1, 2)
    assert "test.csv:3" in refused(*command)


@pytest.mark.slow
@pytest.mark.parametrize("is_skipping", [False, True])
def test_targets_from_one_are_called_that_even_when_skipping(is_skipping, source, pgm, refused):
    for command, folder in ((RAVEN, source), (PGM, pgm)):
        for number, path in enumerate(folder.rglob("*.npz")):
            change(path, target=number % 8 + 1)
        error = refused(*command, at(folder), f"--config.data.skip_bad_files={is_skipping}")
        assert "seem to count from 1" in error
        assert "skip_bad_files" not in error


@pytest.mark.slow
@pytest.mark.parametrize("side", [24, 32, 48])
def test_pgm_files_of_any_side_keep_their_declared_order(side, tmp_path, run):
    flags = ("--config.data.problems_per_layout=300", f"--config.data.image_size={side}")
    expected = examples(run(*PGM, *flags))
    (tmp_path / "neutral").mkdir()
    for name, panels, target in zip(*map(expected.get, ("id", "panels", "target")), strict=True):
        np.savez(tmp_path / name.decode(), image=panels.reshape(side, side, 16), target=target)
    found = run(*PGM, at(tmp_path), flags[1])
    assert found["fingerprint"] == run(*PGM, *flags)["fingerprint"]
