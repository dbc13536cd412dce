"""A table gives the same score however it is spelled, or is refused with the cell named."""

import csv
import random
import string
from pathlib import Path

import pytest

from scl_jax.data.dataset import Dataset

TARGETS = [k % 8 for k in range(40)]
ANSWERS = [x if k < 30 else (x + 3) % 8 for k, x in enumerate(TARGETS)]
ACCURACY = 0.75
MOLECULES = ("--config=configs/can.py:molecules", "--config.data.max_input=20")


def table(folder, answer=str, target=str, above=(), first=(), last=(), name="theirs.csv"):
    pairs = enumerate(zip(TARGETS, ANSWERS, strict=True))
    rows = [[f"problem_{k}", target(a), answer(b)] for k, (a, b) in pairs]
    with (folder / name).open("w", newline="") as file:
        csv.writer(file).writerows([*above, ["id", "target", "answer"], *first, *rows, *last])
    return folder / name


@pytest.mark.parametrize(
    "form",
    [
        *("{}.00", "{},0", "+{}", "0{}", "{}.000000e+00", "'{}'", "[{}]", "tensor({})"),
        *("tensor([{}], device='cuda:0')", "np.int64({})", "Array({}, dtype=int32)", "tensor({}.)"),
    ],
)
def test_any_spelling_of_a_number_is_that_number(form, tmp_path, run):
    spelled = table(tmp_path, form.format)
    both = table(tmp_path, form.format, form.format, name="both.csv")
    rows = run("compare", table(tmp_path, name="plain.csv"), spelled, both)
    assert [row["accuracy"] for row in rows] == [ACCURACY] * 3


@pytest.mark.parametrize("cell", ["three", "3.5", "", "nan", "3 or 4", "[3, 4]", "C", "#REF!"])
def test_a_cell_that_is_no_answer_is_named_and_never_counted(cell, tmp_path, refused):
    error = refused("compare", table(tmp_path, last=[["odd", "3", cell]]))
    assert f"line 42: the answer {cell!r}" in error


def test_minus_one_is_no_answer_and_is_said_to_count_as_wrong(tmp_path, run):
    (row,) = run("compare", table(tmp_path, last=[["odd", "3", "-1"]]))
    assert row["accuracy"] == 30 / 41
    assert "1 problems have no answer" in run.messages


@pytest.mark.parametrize("letters", [string.ascii_uppercase, [f"({x})" for x in "abcdefgh"]])
def test_letters_are_read_and_said_to_be(letters, tmp_path, run):
    (row,) = run("compare", table(tmp_path, letters.__getitem__))
    assert row["accuracy"] == ACCURACY
    assert "answers are letters" in run.messages


def test_counting_from_one_is_refused(tmp_path, refused):
    def raised(number):
        return number + 1

    assert "answers in" in (error := refused("compare", table(tmp_path, raised)))
    assert "seem to count from 1" in error
    assert "targets in" in refused("compare", table(tmp_path, target=raised))
    both = table(tmp_path, raised, raised, name="both.csv")
    assert "both.csv seem to count from 1" in refused("compare", table(tmp_path), both)


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ({"last": [["Total", "140", "140"]]}, "line 42, since it is a row of totals"),
        ({"last": [["", "Accuracy:", "0.75"]]}, "line 42, since it is a row of totals"),
        ({"first": [["-", "(index)", "(index)"]]}, "line 2, since it is a row of units"),
        ({"above": [["My results"], []]}, "line 1, since it stands above the header"),
        ({"above": [["Run 3", "", ""]]}, "line 1, since it stands above the header"),
        ({"last": [["id", "target", "answer"]]}, "line 42, since it repeats the header"),
    ],
)
def test_a_row_that_is_no_prediction_is_left_out_and_said_to_be(rows, said, tmp_path, run):
    (row,) = run("compare", table(tmp_path, **rows))
    assert (row["count"], row["accuracy"]) == (40, ACCURACY)
    assert said in run.messages


def molecules(folder, header, labels):
    """Writes 120 molecules on 20 scaffolds, with labels that a function draws."""
    rng = random.Random(0)
    rings = [f"{'C' * tail}C1{'C' * ring}1" for ring in range(2, 22) for tail in range(6)]
    lines = [f"smiles,{header}", *(f"{ring},{labels(rng)}" for ring in rings)]
    (folder / "mine.csv").write_text("\n".join(lines))
    return f"--config.data.source={folder}/mine.csv"


@pytest.mark.slow
@pytest.mark.usefixtures("brief")
def test_molecules_with_missing_labels_get_the_score_of_eval(tmp_path, run):
    source = molecules(tmp_path, "a,b", lambda rng: ",".join(rng.choices(["0", "1", ""], k=2)))
    flags = [f"--config.{x}" for x in ("model.width=16", "model.levels=1", "train.steps=2")]
    results = run(*MOLECULES, source, *flags, f"--workdir={tmp_path}/run")
    with (tmp_path / "run/predictions.csv").open() as file:
        rows = [(row["target"], row["answer"]) for row in csv.DictReader(file)]
    assert any("?" in target for target, _ in rows)
    known = [[a == b for a, b in zip(*row, strict=True) if a != "?"] for row in rows]
    solved = [all(labels) for labels in known if labels]
    (row,) = run("compare", tmp_path / "run")
    assert row["accuracy"] == pytest.approx(sum(solved) / len(solved))
    assert row["roc_auc"] == pytest.approx(results["test"]["roc_auc"])


@pytest.mark.parametrize(("order", "area"), [("ab", 0.75), ("ba", 0.75), ("ac", None)])
def test_each_label_gets_its_own_probabilities_or_no_area(order, area, tmp_path, run):
    """The first label is ranked rightly in all four pairs, and the second in two."""
    odds = {"a": "0.9 0.8 0.2 0.1", "b": "0.1 0.7 0.9 0.3", "c": "0.9 0.1 0.2 0.8"}
    columns = ["w x y z", "10 11 00 01", "10 11 01 00", *map(odds.get, order)]
    rows = map(",".join, zip(*map(str.split, columns), strict=True))
    header = "Id,Target,Answer,P {},P {}".format(*order)
    (tmp_path / "a.csv").write_text("\n".join([header, *rows]))
    assert run("compare", tmp_path / "a.csv")[0].get("roc_auc") == area
    assert ("do not fit its answers" in run.messages) == (area is None)


def test_a_column_of_words_is_said_to_be_no_label(tmp_path, run):
    source = molecules(tmp_path, "toxic,remark", lambda rng: rng.choice(["1,", "0,", "0,to check"]))
    run("prepare", *MOLECULES, source)
    assert "The labels are toxic. Other columns are not used (1, such as remark)" in run.messages


@pytest.mark.slow
@pytest.mark.parametrize("header", ["activity", "activity,toxic", "class,toxic", "Active,p_np"])
def test_a_column_of_labels_is_one_under_any_name(header, tmp_path, run):
    def prepared(header):
        def labels(rng):
            return ",".join(rng.choices("01", k=header.count(",") + 1))

        about = run("prepare", *MOLECULES, molecules(tmp_path, header, labels))
        assert Dataset(Path(about["path"])).assets["labels"] == header.lower().split(",")
        return about["fingerprint"]

    assert prepared(header) == prepared(",".join("xy"[: header.count(",") + 1]))


def test_labels_that_are_real_numbers_are_said_to_need_regression(tmp_path, refused):
    header = "Compound ID,Minimum Degree,measured log solubility in mols per litre"  # As ESOL's.
    source = molecules(tmp_path, header, lambda rng: f"Amigdalin,2,{-rng.random():.2f}")
    assert "regression, which is not offered" in refused("prepare", *MOLECULES, source)
