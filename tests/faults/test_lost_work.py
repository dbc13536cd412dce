"""No command replaces a user's file, leaves a cut one, or writes results that do not open."""

import logging
import os
import shutil
import signal

import pytest
from processes import limited
from tiny_runs import CONFIG, PUZZLE, train

EXPERIMENT = ("experiment", "table6", CONFIG, "--budget=tiny", "--only=Center")
EXPERIMENT += ("--config.data.image_size=8",)


def contents(folder):
    """Returns the files that have their final names."""
    files = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    visible = [name for name in files if not any(part.startswith(".") for part in name.parts)]
    return {str(name): files[name].read_bytes() for name in visible}


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("results.json", (CONFIG, "--config.seeds=0,1")),
        ("config.json", (CONFIG, "--config.seeds=0,1")),
        ("results.json", (CONFIG,)),
        ("table6.md", EXPERIMENT),
        ("table6.csv", EXPERIMENT),
        ("table6.tex", EXPERIMENT),
    ],
)
def test_a_users_file_in_the_work_folder_is_refused_before_any_work(
    name, command, tmp_path, refused
):
    (tmp_path / name).write_text('{"mine": 1}')
    assert str(tmp_path) in refused(*command, f"--workdir={tmp_path}")
    assert contents(tmp_path) == {name: b'{"mine": 1}'}


@pytest.mark.slow
def test_a_summary_is_replaced_until_its_user_edits_it(tmp_path, run, refused):
    for only in ("Center", "Center,2x2"):
        run(*EXPERIMENT, f"--only={only}", f"--workdir={tmp_path}")
    edited = (tmp_path / "table6.md").read_text() + "My own remark.\n"
    assert "2x2" in edited
    (tmp_path / "table6.md").write_text(edited)
    assert "table6.md" in refused(*EXPERIMENT, f"--workdir={tmp_path}")
    assert (tmp_path / "table6.md").read_text() == edited


def test_a_summary_without_its_checksum_is_left_until_it_is_moved_away(tmp_path, run, refused):
    command = (CONFIG, "--config.seeds=0,1", f"--workdir={tmp_path}")
    summary = run(*command)
    shutil.rmtree(tmp_path / ".summaries")
    assert "Move it away" in refused(*command)
    (tmp_path / "results.json").unlink()
    assert run(*command) == summary


ODD_NAMES = ["a[1]", "a*?", "back\\slash", "x.__lock", "é ü#%41&$(x)'\"", "line\nbreak", "n" * 255]
ODD_NAMES.append(os.fsdecode(b"latin-\xe9"))


@pytest.fixture
def unlogged():
    """A parallel worker of pytest cannot report a message that is not valid Unicode."""
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.slow
@pytest.mark.usefixtures("unlogged")
@pytest.mark.parametrize("name", ODD_NAMES, ids=lambda name: ascii(name[:12]))
def test_any_legal_name_serves_in_every_path(name, clean, tmp_path, run):
    odd = tmp_path / name
    source = shutil.copytree(clean, odd / "source")
    data = (f"--config.data.source={source}", f"--config.data.dir={odd}/data")
    flags = (CONFIG, *data, "--config.data.layouts=Center", f"--workdir={odd / name}")
    run(*flags, "--config.train.steps=4")
    results = run(*flags)
    assert results["resumed_from_step"] == 4
    (weights := odd / "weights").mkdir()
    run("export", CONFIG, f"--model={odd / name}", f"--out={weights / name}")
    for model in (odd / name, weights / name):
        report = run("eval", CONFIG, f"--model={model}", *flags[1:-1])
        assert report["loss"] == pytest.approx(results["test"]["loss"], 1e-4)
    (row,) = run("compare", odd / name, f"--out={odd}/comparison")
    assert row["accuracy"] == results["test"]["accuracy"]


@pytest.mark.slow
@pytest.mark.usefixtures("unlogged")
def test_texts_are_prepared_under_a_name_that_is_not_utf8(tmp_path, run):
    folder = tmp_path / os.fsdecode(b"latin-\xe9")
    about = run("prepare", "--config=configs/can.py:scan", f"--config.data.dir={folder}")
    assert sum(about["splits"].values()) == 20_910


def writer(name, finished, clean, out):
    """Returns a command that writes under `out`."""
    model = (CONFIG, f"--model={finished}")
    return {
        "export": ("export", *model, f"--out={out}/weights.safetensors"),
        "eval": ("eval", *model, f"--predictions={out}/predictions.csv"),
        "solve": ("solve", *model, clean / PUZZLE, f"--plot={out}/plot.png"),
        "analyze": ("analyze", *model, f"--out={out}/report"),
        "compare": ("compare", finished, f"--out={out}/comparison"),
        "curves": ("compare", finished, f"--plot={out}/curves.png"),
        "generate": ("generate", CONFIG, f"--out={out}/problems"),
    }[name]


WRITERS = ["export", "eval", "solve", "analyze", "compare", "curves", "generate"]


@pytest.mark.slow
@pytest.mark.parametrize("is_killed", [False, True], ids=["full disk", "kill"])
@pytest.mark.parametrize("name", WRITERS)
def test_a_write_that_breaks_off_leaves_no_file(name, is_killed, finished, clean, tmp_path, run):
    command = writer(name, finished, clean, tmp_path)
    status, messages = limited(*command, fsize=300, is_fatal=is_killed)
    assert status == (-signal.SIGXFSZ if is_killed else 2), messages
    assert "Traceback" not in messages
    assert contents(tmp_path) == {}
    if name != "analyze":  # It is slow, and fills its folder as the others do.
        run(*command)
        assert contents(tmp_path)
        assert not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize("is_killed", [False, True], ids=["full disk", "kill"])
def test_a_build_that_breaks_off_is_no_dataset(is_killed, tmp_path, run):
    command = ("prepare", CONFIG, f"--config.data.dir={tmp_path}")
    status, messages = limited(*command, fsize=300, is_fatal=is_killed)
    assert status == (-signal.SIGXFSZ if is_killed else 2), messages
    assert "Traceback" not in messages
    assert not list(tmp_path.rglob("1.0.0"))
    assert run(*command)["fingerprint"] == run("prepare", CONFIG)["fingerprint"]


@pytest.mark.slow
@pytest.mark.parametrize("is_killed", [False, True], ids=["full disk", "kill"])
def test_a_table_that_cannot_be_rewritten_stays_as_it_was(is_killed, tmp_path, run):
    command = (*EXPERIMENT, f"--workdir={tmp_path}")
    run(*command)
    before = contents(tmp_path)
    status, messages = limited(*command, fsize=200, is_fatal=is_killed)
    assert status == (-signal.SIGXFSZ if is_killed else 2), messages
    assert contents(tmp_path) == before
    run(*command)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["eval", "solve", "compare", "prepare", "train", "list", "help"])
def test_a_closed_pipe_ends_a_command_quietly(name, trained, clean, tmp_path):
    command = {
        "prepare": ("prepare", CONFIG, "--json"),
        "train": (CONFIG, f"--workdir={trained}"),
        "list": ("experiment", "table5", "--dry-run"),
        "help": ("--help",),
    }.get(name) or writer(name, trained, clean, tmp_path)
    status, messages = limited(*command, has_reader=False)
    assert status in (0, 128 + signal.SIGPIPE), messages
    assert "Traceback" not in messages
    assert "Broken pipe" not in messages


def stop(step, variables):
    raise KeyboardInterrupt


@pytest.mark.slow
def test_predictions_of_earlier_weights_go_when_a_run_trains_on(trained, refused):
    with pytest.raises(KeyboardInterrupt):
        train(trained, [stop], train__steps=40, train__checkpoint_every=1)
    assert not (trained / "predictions.csv").exists()
    assert "when it finishes" in refused("compare", trained)


@pytest.mark.slow
@pytest.mark.parametrize("meant", [15, 20])
def test_a_mistyped_length_can_be_put_right(meant, trained, run, refused):
    with pytest.raises(KeyboardInterrupt):
        train(trained, [stop], train__steps=20_000, train__checkpoint_every=1)
    flags = (CONFIG, f"--workdir={trained}")
    results = run(*flags, f"--config.train.steps={meant}")
    assert (results["resumed_from_step"], results["steps"]) == (15, meant)
    assert f"has reached step {meant}" in refused(*flags, "--config.train.steps=14")
