"""CAN's four datasets, from their files to `solve`."""

import collections
import csv
import gzip
import io
import json
import shutil
from pathlib import Path

import pytest
import reference_data

from data_builders.can import Scan, scan
from data_builders.can.corpora import without_docstring
from data_builders.can.molecules import canonical, scaffold_split
from scl_jax.core.errors import UserError
from scl_jax.core.vocabulary import Vocabulary
from scl_jax.data.dataset import Dataset
from scl_jax.files import archives
from scl_jax.files.tables import read_table

SMALL = [f"--config.model.{x}" for x in ("width=16", "levels=1", "primitives=4", "latent=2")]
SMALL += [f"--config.train.{x}" for x in ("batch_size=4", "optimizer=adamw", "warmup_steps=0")]
SMALL += ["--config.train.learning_rate=0.03", "--config.train.eval_every=999"]
SCAN = reference_data.FOLDER / "scan.tar.xz"
pytestmark = pytest.mark.usefixtures("brief")


def stored(path, split="all"):
    batches = Dataset(Path(path)).split(split).batches()
    return [
        (a.decode(), b.decode())
        for x in batches
        for a, b in zip(x["input"], x["output"], strict=True)
    ]


def test_the_grammar_gives_commands_worked_by_hand():
    commands = scan.commands()
    assert len(commands) == 20_910
    assert (
        commands["jump twice after turn opposite left"] == "I_TURN_LEFT I_TURN_LEFT I_JUMP I_JUMP"
    )


@reference_data.needed
def test_generated_scan_equals_the_published_lines_and_splits():
    files = {
        Path(x.name).stem: x.read().data.decode().splitlines()
        for x in archives.entries(SCAN, (".txt",))
    }
    assert {f"IN: {a} OUT: {b}" for a, b in scan.commands().items()} == set(files["tasks"])
    assert len(files["tasks"]) == 20_910
    for subset in ("length", "addprim_jump", "addprim_turn_left"):
        rows = list(Scan(subset=subset)._rows())
        for split, ours in (("train", ("train", "val")), ("test", ("test",))):
            lines = [f"IN: {row.input} OUT: {row.output}" for row in rows if row.split in ours]
            assert collections.Counter(lines) == collections.Counter(
                files[f"tasks_{split}_{subset}"]
            )
        assert not {row.input for row in rows if row.split == "val"} & {"jump", "turn left"}


@pytest.mark.slow
def test_scan_trains_from_files_and_answers_a_typed_command(tmp_path, run, refused):
    line = {a: f"IN: {a} OUT: {b}\r\n" for a, b in scan.commands().items()}
    tested = [line[command] for command in ("walk", "run", "jump", "walk left")]
    # "look" falls in the validation split, and the last has more than eight actions.
    lines = [*tested * 5, line["look"], line["run around left twice"]]
    (tmp_path / "tasks_train_mine.txt").write_text("\ufeff" + "".join(lines), newline="")
    (tmp_path / "tasks_test_mine.txt").write_text("".join(tested))
    flags = ("--config=configs/can.py", f"--config.data.source={tmp_path}", *SMALL)
    assert "Choose from: mine" in refused("prepare", *flags)
    flags += ("--config.data.subset=mine", "--config.data.max_output=8", "--config.train.steps=300")
    results = run(*flags, f"--workdir={tmp_path}/run")
    assert (results["test"]["accuracy"], results["test"]["count"]) == (1, 4)
    assert results["data"]["splits"] == {"train": 21, "val": 1, "test": 4}
    assert "1 train outputs" in run.messages
    model = "--model=" + run("export", f"--model={tmp_path}/run", f"--out={tmp_path}/w.st")["path"]
    assert run("solve", model, " Jump") == [{"input": " Jump", "answer": "I_JUMP"}]
    assert "'hop'" in refused("solve", model, "hop twice")
    prepared = run("prepare", *flags)["path"]
    for source in (tmp_path, prepared):  # The one output that was cut cannot be right.
        assert run("eval", model, f"--source={source}", "--split=train")["accuracy"] == 20 / 21
    for setting in ("subset=length", "max_input=5"):
        flags = (flags[0], f"--config.data.source={prepared}", f"--config.data.{setting}")
        assert f"data.{setting.partition('=')[0]} cannot change" in refused("prepare", *flags)


def test_subwords_give_any_text_back():
    vocabulary = Vocabulary.fit("subwords", ["def f(x):\n    return x"] * 3, 400)
    text = "def g(é):\n\treturn  '☃'\n    x "
    assert vocabulary.decode(vocabulary.encode(text)) == text
    assert len(vocabulary.encode("return x")) == 2


def code_files(folder):
    for split in ("train", "valid", "test"):
        entries = [
            {
                "docstring": f"Add {k}.\n\nMore.",
                "code": f'def f(x):\n    """Add {k}.\n\nMore."""\n    return x + {k}',
            }
            for k in range(3)
        ]
        entries.append({"docstring": "Add é " * 20, "code": "def g(x):\n    return x + 1"})
        text = "".join(json.dumps(entry) + "\n" for entry in entries)
        (folder / f"python_{split}_0.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    return "Add 0.", "def f(x):\n    return x + 0"


def summary_files(folder):
    for split in ("train", "validation", "test"):
        with (folder / f"{split}.csv").open("w", newline="") as file:
            rows = [
                [k, f'Team {k} won,\n"easily".', f"Team {k} won .\nFans cheer ."] for k in range(3)
            ]
            csv.writer(file).writerows(
                [["id", "article", "highlights"], *rows, [3, "Long é " * 20, "Team won ."]]
            )
    return 'Team 0 won,\n"easily".', "Team 0 won .\nFans cheer ."


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "write", "measure"),
    [("code", code_files, "bleu"), ("summaries", summary_files, "rouge_l")],
)
def test_long_texts_are_read_learned_measured_and_counted(preset, write, measure, tmp_path, run):
    (folder := tmp_path / "data").mkdir()
    first, source = write(folder), shutil.make_archive(folder, "gztar", folder)
    flags = (f"--config=configs/can.py:{preset}", f"--config.data.source={source}", *SMALL)
    flags += ("--config.data.max_input=12", "--config.data.max_output=16")
    assert stored(run("prepare", *flags)["path"])[0] == first
    results = run(*flags, "--config.train.steps=150", f"--workdir={tmp_path}/run")
    assert results["test"][measure] > 0.7
    assert results["test"]["inputs_cut"] == results["data"]["too_long"]["train inputs"] == 1


@pytest.mark.parametrize(
    "docstring", ['"""Say "x".\n    """', "r'''Say \"x\".'''", "'Say \"x\".'", '"Say \\"x\\"."']
)
def test_a_docstring_goes_and_the_code_stays(docstring):
    head, body = (
        "def f(x: str) -> str:  # A comment.\n",
        '    if x:\n        """Kept."""\n    return x',
    )
    assert without_docstring(f"{head}    {docstring}\n{body}", 'Say "x".') == head + body


@pytest.mark.parametrize(
    "text",
    [
        'a,b\n"x\ny",2\n',
        '\ufeffA;B\r\n"x\r\ny";2\r\n',
        '\n,\na , b\n\n"x\ny", 2\n,\n',
        'a\tb\r"x\ry"\t2',
    ],
)
def test_a_table_reads_alike_however_it_was_saved(text):
    rows = [row for _, row in read_table(io.BytesIO(text.encode()), "t.csv", ("a", "b"))]
    assert rows == [{"a": "x\ny", "b": "2"}]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"A title\nb,c\n", "no column 'a'"),
        (b"a,b\n1,2\n3\n", "line 3: 1 cells, not 2"),
        (b'a,b\n1,"2\n3,4\n', "line 2: a quotation mark"),
        (b"a,b,A\n", "'a' twice"),
        ("a,b\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(data, cause):
    with pytest.raises(UserError, match=cause):
        list(read_table(io.BytesIO(data), "t.csv", ("a", "b")))


@pytest.mark.parametrize("above", ["sep=;", "Exported on Monday"])
def test_a_line_above_the_header_is_named_as_the_cause(above):
    data = f"\n{above}\nname,label,smiles\nethanol,1,CCO\n".encode()
    with pytest.raises(UserError, match=f"header, which is line 2: '{above}'"):
        list(read_table(io.BytesIO(data), "t.csv", ()))


def test_spelling_is_canonical_and_a_scaffold_stays_in_one_split():
    assert canonical("C1=CC=CC=C1O") == canonical("Oc1ccccc1")
    molecules = [f"{'C' * k}c1ccccc1" for k in range(8)] + ["C1CC1", "C1CCC1"]
    assert scaffold_split(molecules) == ["train"] * 8 + ["test", "val"]


@pytest.mark.slow
def test_molecules_train_with_missing_labels_and_bad_smiles_are_counted(tmp_path, run, refused):
    rows = [
        f"m;{tip}{'C' * tail}C1{'C' * ring}1;{int(tip == 'Br')};{'' if tail else 1}\n"
        for ring in range(2, 12)
        for tail in range(2)
        for tip in ("Br", "N")
    ]
    table = tmp_path / "mine.csv"
    table.write_text("Name;SMILES;Bromine;Rare\n" + "".join(rows) + "m;C(;1;1\n")
    flags = ("--config=configs/can.py:molecules", f"--config.data.source={table}", *SMALL)
    flags += ("--config.data.max_input=20", "--config.train.steps=150")
    results = run(*flags, f"--workdir={tmp_path}/run")
    assert "Skipped 1 bad" in run.messages
    assert results["data"]["splits"] == {"train": 32, "val": 4, "test": 4}
    by_label = {"bromine": {"roc_auc": 1, "count": 4}, "rare": {"roc_auc": None, "count": 2}}
    assert results["test"]["by_label"] == by_label
    a, b = run("solve", f"--model={tmp_path}/run", "BrC1CC1", "C1CC1Br")
    assert a["probabilities"] == b["probabilities"]
    assert a["probabilities"]["bromine"] > 0.5
    assert "cannot read" in refused("solve", f"--model={tmp_path}/run", "C(")
    table.write_text("smiles,weight\nCC,30.1\n")
    assert "line 2: weight is '30.1'" in refused("prepare", *flags)


@pytest.mark.slow
@reference_data.needed
def test_bace_has_one_label_among_its_descriptors(run, refused):
    source = f"--config.data.source={reference_data.FOLDER}/moleculenet.tar.xz"
    flags = ("prepare", "--config=configs/can.py:molecules", source)
    assert "bbbp, bace, clintox" in refused(*flags)
    about = run(*flags, "--config.data.subset=BACE")
    assert about["splits"] == {"train": 1210, "val": 151, "test": 152}
    assert {label for _, label in stored(about["path"])} == {"0", "1"}


@pytest.mark.slow
def test_the_raven_head_trains_through_its_name(tmp_path, run, refused):
    flags = (
        "--config.model.name=can_raven",
        "--config.data.image_size=16",
        "--config.train.steps=2",
    )
    flags += ("--config=configs/raven.py:quick", "--config.data.problems_per_layout=10", *SMALL)
    loss = run(*flags, f"--workdir={tmp_path}")["test"]["loss"]
    assert run("eval", f"--model={tmp_path}")["loss"] == pytest.approx(loss, 1e-4)
    assert json.loads((tmp_path / "metrics.jsonl").read_text())["train/kl"] > 0
    assert "is for scan" in refused(*flags, "--config.model.name=can", f"--workdir={tmp_path}/b")
