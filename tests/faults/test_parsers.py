"""Each parser reads back what was written. Given damage, it ends in a value or a `UserError`."""

import contextlib
import csv
import io
import json
import shutil
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from PIL import Image
from reference_data import ROOT

import scl_jax
from data_builders import can
from data_builders.pgm import npz as pgm_npz
from data_builders.raven import npz as raven_npz
from data_builders.raven import xml
from data_builders.raven.generator import RavenGenerator
from data_builders.raven.layouts import LAYOUTS
from scl_jax.comparison import comparison
from scl_jax.comparison.answer_keys import AnswerKey
from scl_jax.comparison.answer_tables import read_answers
from scl_jax.comparison.predictions import score
from scl_jax.core.errors import UserError
from scl_jax.core.geometry import STANDARD
from scl_jax.files import npz
from scl_jax.files.tables import number_in, read_table
from scl_jax.files.typesetting import for_csv, from_csv, write_csv
from scl_jax.pages.panel_names import panel_series
from scl_jax.pages.puzzle_files import open_puzzles
from scl_jax.storage import run_folder
from scl_jax.storage.weights import read_weights

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
few = settings(seeded, max_examples=40)

STORED = ROOT / "tests/stored/v1"
PANELS = np.random.default_rng(0).integers(0, 256, (16, 4, 4), np.uint8)
FRAGMENTS = [
    b"",
    b"\0",
    b"\xff",
    b'"',
    b",",
    b";",
    b"\n",
    b"\r",
    b"-1",
    b"9" * 30,
    b"[",
    b"nan",
    b"?",
]
ODD_VALUES = [None, True, -1, 0, 1.5, 10**12, "", "x", [], [[]], {}, {"a": 1}]


@st.composite
def damage(draw):
    """Returns a function that cuts bytes off, overwrites some, or replaces a few."""
    place, length = draw(st.integers(0, 10**9)), draw(st.integers(0, 4))
    new = draw(st.sampled_from(FRAGMENTS) | st.binary(min_size=1, max_size=4))
    kind = draw(st.sampled_from(["cut", "overwrite", "overwrite", "replace"]))

    def damaged(data):
        start = place * 7919 % len(data)
        rest = data[start + (len(new) if kind == "overwrite" else length) :]
        return data[:start] + (b"" if kind == "cut" else new + rest)

    return damaged


def edited(document, data):
    """Returns a JSON document with one value, at any depth, removed or replaced."""
    key = data.draw(st.sampled_from(sorted(document)))
    if isinstance(document[key], dict) and document[key] and data.draw(st.integers(0, 3)):
        return document | {key: edited(document[key], data)}
    rest = {other: x for other, x in document.items() if other != key}
    return data.draw(st.sampled_from([rest, *(rest | {key: x} for x in ODD_VALUES)]))


@contextlib.contextmanager
def scratch():
    """Yields a folder. A `UserError` is a good end."""
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(UserError):
        yield Path(folder)


@seeded
@given(st.sampled_from(["u1", "<u2", ">i4", "i8", "f2", ">f4", "f8"]), st.booleans(), st.data())
def test_an_npz_reads_alike_in_any_type_and_order(dtype, is_fortran, data):
    image = np.array(PANELS, dtype, order="F" if is_fortran else "C")
    target = data.draw(st.integers(0, 7))
    save = data.draw(st.sampled_from([np.savez, np.savez_compressed]))
    save(file := io.BytesIO(), image=image, target=np.array(target, dtype))
    for reader in (raven_npz, pgm_npz):
        found = reader.read_problem(file.getvalue())
        assert (found["target"], found["panels"].tobytes()) == (target, PANELS.tobytes())


@seeded
@given(damage(), st.sampled_from([np.savez, np.savez_compressed]))
def test_a_damaged_npz_gives_the_same_problem_or_none(damaged, save):
    save(file := io.BytesIO(), image=PANELS, target=3)
    with contextlib.suppress(UserError):
        found = raven_npz.read_problem(damaged(file.getvalue()))
        assert (found["target"], found["panels"].tobytes()) == (3, PANELS.tobytes())


@seeded
@given(
    st.sampled_from(["image", "target", "meta_matrix", "structure", "relation_structure"])
    | st.just("relation_structure_encoded"),
    st.lists(st.sampled_from([0, 1, 3, 4, 8, 9, 12, 16]), max_size=4),
    st.sampled_from(["?", "u1", "i8", "f4", "c8", "S3", "U3", "M8[s]", "V2", "i1,f4"]),
    st.sampled_from([np.zeros, np.ones]),
)
def test_an_array_of_any_shape_and_type_gives_a_problem_or_an_error(key, shape, dtype, fill):
    data = npz.packed(**{"image": PANELS, "target": 3, key: fill(shape, dtype)})
    for reader in (raven_npz, pgm_npz):
        with contextlib.suppress(UserError):
            found = reader.read_problem(data)
            assert (len(found["panels"]), found["panels"].dtype) == (16, np.uint8)
            assert found["target"] in range(8)


@few
@given(st.sampled_from(LAYOUTS), st.integers(0, 10**6))
def test_xml_gives_back_the_problem(layout, number):
    problem = RavenGenerator().problem(layout, number)
    found = xml.read_problem(xml.write_problem(problem), problem.target)
    np.testing.assert_equal(found.to_arrays(), problem.to_arrays())


XML = xml.write_problem(RavenGenerator().problem(LAYOUTS[3], 0))


@seeded
@given(damage(), st.data())
def test_damaged_xml_gives_labels_of_the_usual_shapes_or_an_error(damaged, data):
    root = ElementTree.fromstring(XML)
    node = data.draw(st.sampled_from([x for x in root.iter() if x.attrib or len(x)]))
    if node.attrib and data.draw(st.booleans()):
        key = data.draw(st.sampled_from(sorted(node.attrib)))
        node.set(key, json.dumps(data.draw(st.sampled_from([*ODD_VALUES, "Mesh"]))))
    else:
        node[:] = data.draw(st.sampled_from([[], node[1:], [*node, *node]]))
    shapes = {key: np.shape(x) for key, x in xml.read_labels(XML).items()}
    for text in (damaged(XML), ElementTree.tostring(root)):
        with contextlib.suppress(UserError):
            assert {key: np.shape(x) for key, x in xml.read_labels(text).items()} == shapes


def panel_order(names):
    series = panel_series(names, [STANDARD.context])
    return series and [index for own in series for index in own]


@seeded
@given(
    st.sampled_from(["", "panel", "IMG_2024", "my puzzle 3"]),
    st.sampled_from([("{}", "{}"), ("context{}", "answer{}"), ("q_{}", "Option-{}")]),
    st.sampled_from([0, 1, 95]),
    st.integers(1, 3),
    st.permutations(range(16)),
)
def test_names_give_their_order_however_they_are_listed(prefix, forms, first, digits, listing):
    numbers = range(first, first + 16) if forms[0] == forms[1] else [*range(first, first + 8)] * 2
    names = [f"{prefix} " + forms[k // 8].format(f"{n:0{digits}}") for k, n in enumerate(numbers)]
    order = panel_order([names[k] for k in listing])
    assert [listing[k] for k in order] == list(range(16))


@seeded
@given(st.lists(st.text("aAb1 0_é٣²", max_size=4), min_size=16, max_size=16, unique=True))
def test_any_names_give_an_order_of_all_or_none(names):
    order = panel_order(names)
    assert order is None or sorted(order) == list(range(16))


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@seeded
@given(damage(), st.sampled_from(["png", "jpg", "bmp", "gif", "tif", "webp", "pgm"]))
def test_a_folder_with_a_damaged_picture_keeps_the_others_or_names_it(damaged, suffix):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{k}.{suffix if k == 15 else 'pgm'}") for k in range(16)]
        for panel, path in zip(PANELS, paths, strict=True):
            Image.fromarray(panel).save(path)
        paths[15].write_bytes(damaged(paths[15].read_bytes()))
        try:
            np.testing.assert_array_equal(open_puzzles(folder)[0].greys[:15], PANELS[:15])
        except UserError as error:
            assert paths[15].name in str(error)


CELLS = st.text(st.sampled_from("ab é,;\t\"'\n=1"), max_size=6).map(lambda text: f"x{text}x")


@seeded
@given(
    st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "\ufeff", "\n", "A title; of 2026\n\n"]),
)
def test_a_table_gives_back_its_cells(rows, delimiter, ending, quoting, start):
    form = {"delimiter": delimiter, "lineterminator": ending, "quoting": quoting}
    csv.writer(text := io.StringIO(), **form).writerows([("A", "b"), *rows])
    found = read_table(io.BytesIO((start + text.getvalue()).encode()), "t.csv", ("a", "b"))
    assert [(row["a"], row["b"]) for _, row in found] == rows


@seeded
@given(st.floats(allow_nan=False, allow_infinity=False), st.text(max_size=12))
def test_a_number_is_read_as_python_prints_it_and_no_text_crashes(number, text):
    assert number_in(repr(number)) == number_in(repr(np.float64(number))) == number
    assert (found := number_in(text)) is None or np.isfinite(found)


@seeded
@given(st.text("=+-@' \ta1", max_size=5))
def test_escaping_for_csv_can_be_undone(text):
    assert from_csv(for_csv(text)) == text
    assert not for_csv(text).lstrip().startswith(tuple("=+-@"))


@seeded
@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), max_size=20), damage())
def test_predictions_give_their_score_and_survive_damage(pairs, damaged):
    pairs = [(0, 0), *pairs]
    records = [{"id": f"={k}", "target": a, "answer": b} for k, (a, b) in enumerate(pairs)]
    with tempfile.TemporaryDirectory() as folder:
        write_csv(path := Path(folder, "a.csv"), records)
        found = score(read_answers(path, {}), AnswerKey())
        assert list(found.correct.values()) == [a == b for a, b in pairs]
        for data in (path.read_bytes(), b"id,target,answer,p_a,p_b\na,1?,10,0.9,0\nb,01,01,0,1\n"):
            path.write_bytes(damaged(data))
            with contextlib.suppress(UserError):
                assert 0 <= comparison.compare([path]).records[0]["accuracy"] <= 1


TEXTS = {
    "tasks_test_simple.txt": (can.Scan, b"IN: walk OUT: I_WALK\nIN: run OUT: I_RUN\n"),
    "test.jsonl": (can.Code, b'{"docstring": "Add.", "code": "def f():\\n  \'Add.\'\\n  1"}\n' * 2),
    "test.csv": (can.Summaries, b'id,article,highlights\n1,"A, b.",C\n2,D,E\n'),
    "mine.csv": (can.Molecules, b"smiles,a,b\nCCO,1,\nc1ccccc1,0,1\n"),
}


@pytest.mark.parametrize("name", TEXTS)
@settings(seeded, max_examples=60)
@given(damage())
@example(lambda data: b"")
@example(lambda data: data + b",\n")
def test_every_line_of_a_damaged_text_is_used_or_named(name, damaged):
    builder, data = TEXTS[name]
    with scratch() as folder:
        (folder / name).write_bytes(data := damaged(data))
        reader = builder(folder / name, skip_bad_files=True, data_dir=folder)
        rows = list(reader._sound_rows())
        lines = [x for x in data.decode("utf-8-sig").replace("\r", "\n").split("\n") if x.strip()]
        left_out = reader.inventory.left_out
        accounted = len(rows) + len(reader.inventory.skipped) + len(left_out.keys() - {name})
        assert (name in left_out) == (not rows and not reader.inventory.skipped)
        if name.endswith(".csv"):  # A quoted cell may hold a line break.
            filled = [x for x in lines if x.replace(",", "").strip()]
            assert accounted >= len(filled) - 1 - (b'"' in data)
        else:
            assert accounted == len(lines)


@seeded
@given(st.sampled_from(["config.json", "results.json", "metrics.jsonl"]), damage(), st.data())
def test_a_damaged_run_folder_opens_or_is_refused(finished, name, damaged, data):
    text = (finished / name).read_bytes()
    document = json.loads(text.splitlines()[0] if name.endswith("l") else text)
    for changed in (damaged(text), json.dumps(edited(document, data)).encode()):
        with scratch() as folder:
            shutil.copytree(finished, folder, ignore=lambda *_: ["checkpoints"], dirs_exist_ok=True)
            (folder / name).write_bytes(changed)
            assert all("step" in row for row in comparison.curves([folder], ["a"])["a"])
            (record,) = comparison.compare([folder]).records
            assert record["count"] == 8
            usual = json.loads((finished / "config.json").read_text())["config"]
            assert run_folder.check_settings(folder, usual)["format_version"] == 1


@seeded
@given(damage())
def test_damaged_weights_are_the_same_or_refused(damaged):
    original = ROOT / "scl_jax/pretrained/iraven.safetensors"
    with scratch() as folder:
        (folder / "w").write_bytes(damaged(original.read_bytes()))
        found, expected = read_weights(folder / "w"), read_weights(original)
        np.testing.assert_equal(
            (found.model, found.variables), (expected.model, expected.variables)
        )


@pytest.mark.parametrize("name", ["weights.safetensors", "molecules/weights.safetensors"])
@few
@given(st.data())
def test_weights_with_an_edited_description_load_or_are_refused(name, data):
    stored = (STORED / name).read_bytes()
    end = 8 + int.from_bytes(stored[:8], "little")
    header = json.loads(stored[8:end])
    about = edited(json.loads(header["__metadata__"]["scl_jax"]), data)
    text = json.dumps(header | {"__metadata__": {"scl_jax": json.dumps(about)}}).encode()
    with scratch() as folder:
        (folder / "w").write_bytes(len(text).to_bytes(8, "little") + text + stored[end:])
        found = scl_jax.load(folder / "w").weights
        np.testing.assert_equal(found.variables, read_weights(STORED / name).variables)
