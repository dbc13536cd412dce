"""`compare` never scores the key as a model, and guesses at no column, count or reply."""

import csv
import json

import pytest

KEY = "CAFHBDEG"
MODEL = "CAFAAAAA"
ACCURACY = 3 / 8
IDS = [f"center_single/RAVEN_{k}_test.npz" for k in range(8)]


def write(path, **columns):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([list(columns), *(row.values() for row in rows)])
    return path


def numbers(letters, first=0):
    return [ord(letter) - ord("A") + first for letter in letters]


@pytest.fixture
def pictures(tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    names = [f"{k}.png" for k in range(8)]
    write(folder / "metadata.jsonl", file_name=names, id=IDS, answer=KEY)
    return folder


@pytest.fixture(params=[".csv", ".jsonl"])
def log(request, tmp_path):
    return tmp_path / f"log{request.param}"


@pytest.mark.parametrize("column", ["pred", "output", "model_answer", "gpt-4o"])
def test_a_key_under_answer_is_not_scored(column, pictures, log, run, refused):
    write(log, id=IDS, answer=KEY, **{column: MODEL})
    error = refused("compare", pictures, log)
    assert f"['id', 'answer', '{column}']" in error
    assert "--columns=answer=NAME" in error
    assert run("compare", pictures, log, f"--columns=answer={column}")[0]["accuracy"] == ACCURACY
    assert (
        run("compare", log, f"--columns=target=answer,answer={column}")[0]["accuracy"] == ACCURACY
    )


@pytest.mark.parametrize(
    "columns",
    [
        {"answer": KEY[:7] + "A", "gpt-4o": MODEL},
        {"answer": [*KEY[:7], ""], "mine": numbers(MODEL)},
        {"answer": KEY, "layout": ["Center"] * 8},
        {"answer": numbers(KEY, 1), "prediction": numbers(MODEL, 1)},
        {"response": KEY, "gpt-4o": MODEL},
        {"prediction": KEY, "reply": MODEL},
    ],
)
def test_a_key_is_not_scored_in_any_other_guise(columns, pictures, log, refused):
    assert "--columns=" in refused("compare", pictures, write(log, id=IDS, **columns), "--lenient")


def test_a_response_is_scored_beside_a_target_and_its_copy(log, run):
    write(log, id=IDS, target=KEY, answer=KEY, response=[f"Answer: {x}" for x in MODEL])
    assert run("compare", log)[0]["accuracy"] == ACCURACY


def test_a_perfect_model_is_scored_where_nothing_else_can_be_meant(pictures, log, run):
    assert run("compare", pictures, write(log, id=IDS, answer=KEY))[0]["accuracy"] == 1
    ours = write(log, id=IDS, target=numbers(KEY), answer=numbers(KEY), correct="1" * 8, p0="0" * 8)
    assert run("compare", ours)[0]["accuracy"] == 1


def test_each_table_takes_the_named_columns_that_it_has(pictures, tmp_path, run):
    tables = [
        write(tmp_path / "a.csv", id=IDS, answer=KEY, pred=MODEL),
        write(tmp_path / "b.csv", id=IDS, answer=KEY, output=MODEL),
        write(tmp_path / "c.csv", id=IDS, answer=MODEL),
    ]
    rows = run("compare", pictures, *tables, "--columns=target=answer,answer=pred,answer=Output")
    assert [row["accuracy"] for row in rows] == [ACCURACY] * 3


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("answer=perd", "has ['id', 'answer', 'pred']"),
        ("model=pred", "takes id=NAME"),
        ("target=answer,answer=answer", "in two roles"),
        ("answer=pred", "no column 'target'"),
    ],
)
def test_columns_that_cannot_be_meant_are_refused(flag, cause, log, refused):
    write(log, id=IDS, answer=KEY, pred=MODEL)
    assert cause in refused("compare", log, f"--columns={flag}")


def test_a_header_of_unknown_names_is_refused_with_the_flag(log, run, refused):
    write(log, image=IDS, gt=KEY, mine=MODEL)
    assert "--columns=" in refused("compare", log)
    assert (
        run("compare", log, "--columns=id=image,target=gt,answer=mine")[0]["accuracy"] == ACCURACY
    )


@pytest.mark.parametrize("count", [8, 3])
def test_targets_from_one_are_refused_beside_letters(count, log, tmp_path, refused):
    targets = {"id": IDS[:count], "target": numbers(KEY[:count], 1)}
    assert "count from 1" in refused("compare", write(log, **targets, answer=MODEL[:count]))
    both = write(tmp_path / "both.csv", **targets, answer=numbers(MODEL[:count], 1))
    letters = write(log, id=IDS[:count], answer=MODEL[:count])
    assert "count from 1" in refused("compare", both, letters)


def test_answers_from_one_are_refused_beside_letters(log, refused):
    write(log, id=IDS[2:], target=KEY[2:], answer=[8, 1, 1, 1, 1, 1])
    assert "answers in" in refused("compare", log)


@pytest.mark.parametrize("form", ["Option {}", "({}) a square", "Answer: {}"])
def test_a_target_is_read_as_an_answer_is(form, log, run):
    write(log, id=IDS, target=map(form.format, KEY), answer=MODEL)
    assert run("compare", log)[0]["accuracy"] == ACCURACY


def test_targets_that_name_no_candidate_are_refused(log, refused):
    write(log, id=IDS, target=[f"{k}.png" for k in numbers(KEY)], answer=MODEL)
    assert "'2.png' names no candidate" in refused("compare", log)


def test_targets_that_differ_from_the_pictures_are_refused(pictures, log, refused):
    write(log, id=IDS, target=MODEL, answer=MODEL)
    assert "different test sets" in refused("compare", pictures, log)


@pytest.mark.parametrize(
    "reply",
    [
        "<think>Maybe the answer is B. No.</think> C",
        "If the answer is A, the row repeats. So I choose C.",
        *("C. The triangle", "Answer: (C) the small pentagon", "Answer: c", r"\( \text{C} \)"),
        *("**Final Answer**\nC", "The best option is C.", "Perhaps the answer is B.\nAnswer: C"),
    ],
)
def test_a_reply_is_read_by_its_last_plain_statement(reply, log, run):
    assert run("compare", write(log, id="x", target="C", reply=[reply]))[0]["accuracy"] == 1


def test_a_denial_is_no_answer(log, refused):
    write(log, id="x", target="B", reply=["I do not think the answer is B."])
    assert "does not name one candidate" in refused("compare", log)


@pytest.mark.parametrize("cell", ["I cannot tell.", "-1"])
@pytest.mark.parametrize("read", [4, 1, 0])
def test_any_share_of_unread_replies_counts_as_wrong(cell, read, pictures, log, run):
    write(log, id=IDS, reply=[*KEY[:read], *[cell] * (8 - read)])
    assert run("compare", pictures, log, "--lenient")[0]["accuracy"] == read / 8
    assert f"{8 - read} problems have no answer" in run.messages


def test_a_group_is_one_however_it_is_typed(log, run):
    layouts = ["center", "Center.", "ＣＥＮＴＥＲ", "center_single"] * 2
    write(log, id=IDS, target=KEY, answer=MODEL, layout=layouts, by_level=["Easy", "easy"] * 4)
    (row,) = run("compare", log)
    assert {name: x["count"] for name, x in row["by_layout"].items()} == {"Center": 8}
    assert list(row["by_level"]) == ["Easy"]


@pytest.mark.parametrize("entry", [str, lambda x: {"response": x}, lambda x: {"response": [x]}])
def test_a_json_object_is_keyed_by_id(entry, pictures, tmp_path, run):
    (path := tmp_path / "a.json").write_text(
        json.dumps(dict(zip(IDS, map(entry, MODEL), strict=True)))
    )
    assert run("compare", pictures, path)[0]["accuracy"] == ACCURACY


def test_json_loses_no_entry_to_another_of_its_name(pictures, tmp_path, refused):
    (path := tmp_path / "a.json").write_text('{"0.png": "A", "0.png": "C"}')
    assert "one key twice" in refused("compare", pictures, path)
    path.write_text('[{"id": "0.png", "Prediction": "A", "prediction": "C"}]')
    assert "--columns=" in refused("compare", pictures, path)


def test_ids_are_found_or_named(pictures, log, run, refused):
    assert run("compare", pictures, write(log, data_id=IDS, reply=MODEL))[0]["accuracy"] == ACCURACY
    write(log, id=range(8), image=IDS[::-1], reply=MODEL[::-1])
    assert "--columns=id=NAME" in refused("compare", pictures, log)
    assert run("compare", pictures, log, "--columns=id=image")[0]["accuracy"] == ACCURACY


def test_the_row_order_pairs_only_if_asked_and_if_the_rows_are_all_there(
    pictures, log, run, refused
):
    flag = "--columns=id=row-order"
    assert flag in refused("compare", pictures, write(log, reply=MODEL))
    shuffled = write(log.with_stem("shuffled"), id=IDS[::-1], reply=MODEL[::-1])
    rows = run("compare", pictures, log, shuffled, flag)
    assert [row["accuracy"] for row in rows] == [ACCURACY] * 2
    assert "7 rows for 8 problems" in refused(
        "compare", pictures, write(log, reply=MODEL[1:]), flag
    )
    assert run("compare", write(log, target=KEY, reply=MODEL), flag)[0]["accuracy"] == ACCURACY
