"""Every command and snippet in the manual runs at a tiny size, and every link leads somewhere.

A page's blocks run in order, in this process and in an empty folder. A Python block that begins
with a comment such as `# mine.py` is saved under that name, for the commands after it. What
cannot run in a test is listed in `ONLY_CHECKED`, and any other unknown command fails.
"""

import argparse
import configparser
import contextlib
import functools
import importlib
import re
import shlex
import shutil
import socket
import tarfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from manual_pages import FENCE, NOT_CODE, blocks, file_name
from PIL import Image
from reference_data import ROOT

import run as run_script
import scl_jax
from data_builders.can import scan
from data_builders.figures.attributes import ATTRIBUTES
from data_builders.figures.rules import RULES
from data_builders.pgm.builder import Pgm
from data_builders.pgm.generator import PgmGenerator
from data_builders.raven.layouts import KNOWN
from scl_jax import api
from scl_jax.analysis import report
from scl_jax.cli.commands import COMMANDS
from scl_jax.cli.flags import parse
from scl_jax.config import settings_of
from scl_jax.data.registry import DATASETS
from scl_jax.experiments.catalogue import EXPERIMENTS
from scl_jax.inference.reasoners import REASONERS
from scl_jax.main import main
from scl_jax.models import MODELS
from scl_jax.training import trainer
from scl_jax.training.prediction import Predictor

PAGES = [
    str(path.relative_to(ROOT))
    for pattern in ("README.md", "CHANGELOG.md", "docs/*.md", "scl_jax/pretrained/*.md")
    for path in sorted(ROOT.glob(pattern))
]
OURS = re.compile(r"(?:scl-jax|python3? -m scl_jax\.main) ([^|;&<>$`*]+)")

PROBLEMS, SIDE = 20, 32  # The probes need four test problems of a layout.
# With one optimiser and schedule for all recipes, runs of one model can share their programs.
TINY_TRAINING = {"steps": 2, "epochs": None, "batch_size": 4, "eval_every": 2}
TINY_TRAINING |= {"optimizer": "adamw", "learning_rate": 1e-3, "warmup_steps": 0, "cooldown": 0.0}
TINY_MODELS = {"scl": {"relations": 1}, "can": {"levels": 1}}  # These take long to compile.


def commands(script):
    """Returns a shell block's commands, without comments."""
    lines = re.sub(r"(^|\s)#.*", "", script.replace("\\\n", ""), flags=re.M)
    return [command.strip() for command in re.split(r"\n|&&", lines) if command.strip()]


# Commands that cannot run here


def installs_what_we_declare(targets):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    extras = setup["options.extras_require"]
    for target in shlex.split(targets):
        if ours := re.fullmatch(r"\.(?:\[(.+)\])?", target):
            named = set(ours[1].split(",")) if ours[1] else set()
            assert named <= set(extras), "There is no such extra."
        else:
            assert target in re.findall(r"^[\w-]+", "\n".join(extras.values()), re.M)


def is_a_job_of_the_run_script(words):
    name, *flags = shlex.split(words)
    assert name in run_script.COMMANDS, "run.py has no such job."
    arguments = [*run_script.COMMANDS[name], *flags]
    if arguments[:2] == ["-m", "scl_jax.main"]:
        has_valid_settings(arguments[2:])


def is_the_run_scripts_environment(folder):
    assert ROOT.resolve() / folder == run_script.ENVIRONMENT


def has_flags_that_parse(name, flags):
    parse_args = argparse.ArgumentParser.parse_args

    class Parsed(Exception):
        pass

    def parse_and_stop(parser):
        parse_args(parser, shlex.split(flags))
        raise Parsed

    patch = mock.patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop)
    benchmark = importlib.import_module(name)
    with patch, pytest.raises(Parsed):
        benchmark.main()


def has_valid_settings(arguments):
    flags = parse(arguments, COMMANDS, None)
    settings_of(scl_jax.load_config(flags.config, flags.overrides))


# Why a command cannot run, its pattern, and the check that is given the pattern's groups.
ONLY_CHECKED = {
    "it downloads packages": (r"(?:\.venv/bin/)?pip install (.+)", installs_what_we_declare),
    "it installs the project": (r"python3? run\.py (.+)", is_a_job_of_the_run_script),
    "it changes the shell": (r"source (\S+)/bin/activate", is_the_run_scripts_environment),
    "it takes minutes, and needs PyTorch or JAX's CUDA build": (
        r"(?:JAX_PLATFORMS=cpu )?(?:\.venv/bin/)?python benchmarks/(train_speed|gpu_\w+)\.py(.*)",
        has_flags_that_parse,
    ),
    "it takes hours": (r"python benchmarks/(fit_reader)\.py(.*)", has_flags_that_parse),
}


# Commands that do run


def run_command(command):
    if ours := OURS.fullmatch(command):
        arguments = shlex.split(ours[1])
        if arguments[0] == "experiment" and "--dry-run" not in arguments:
            # A dry run checks the settings of every variant, and then one of them is trained.
            assert main([*arguments, "--dry-run"]) == 0, "The dry run failed."
            flags = parse(list(arguments), COMMANDS, None)
            arguments.append(f"--only={[*(flags.only or EXPERIMENTS[flags.name].variants)][-1]}")
        assert main(arguments) == 0, "The command failed."
        return
    for pattern, check in ONLY_CHECKED.values():
        if match := re.fullmatch(pattern, command):
            check(*match.groups())
            return
    raise AssertionError(f"This is neither a plain scl-jax command nor in ONLY_CHECKED: {command}")


def run_block(language, code, names):
    if code.startswith("#!/bin/bash\n#SBATCH"):
        return  # faults/test_slurm.py runs it.
    if language == "sh":
        for command in commands(code):
            print("$", command)  # A failure's output then ends with the command that failed.
            run_command(command)
    elif language == "python":
        if name := file_name(code):
            Path(name).write_text(code)
        exec(code, names)
    else:
        raise AssertionError(f"Mark the block as sh, python or one of {NOT_CODE}.")


def tiny_settings(config):
    """Checks the settings as a page gives them, and then shrinks them."""
    settings = settings_of(config)
    data = replace(settings.data, image_size=SIDE, workers=1, placement="stream")
    if "problems_per_layout" in DATASETS[data.name].settings and not data.source:
        data = replace(data, problems_per_layout=min(data.problems_per_layout or 10**9, PROBLEMS))
    model = settings.model | TINY_MODELS.get(settings.model["name"], {})
    return replace(settings, data=data, model=model, train=replace(settings.train, **TINY_TRAINING))


@pytest.fixture(scope="module")
def tiny(brief, tmp_path_factory):
    """Shrinks all that is prepared or trained, and builds each model's programs just once."""
    make_stepper, steppers, predictors = trainer.make_stepper, {}, {}
    few_commands = dict(list(scan.commands().items())[::101])  # Every word still occurs.

    def shared_stepper(config, devices, steps, epoch, assets, has_patches):
        key = repr((config.model, config.train.augment, assets))
        if key not in steppers:
            steppers[key] = make_stepper(config, devices, steps, epoch, assets, has_patches)
        return steppers[key]

    def shared_predictor(predict, *rest):
        return predictors.setdefault(predict, Predictor(predict, *rest))

    with pytest.MonkeyPatch.context() as patch:
        # Other tests must not find this small SCAN in the place of the whole.
        patch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.mktemp("datasets")))
        patch.setattr(scan, "commands", lambda: few_commands)
        patch.setattr(api, "settings_of", tiny_settings)
        patch.setattr(trainer, "make_stepper", shared_stepper)
        patch.setattr(trainer, "Predictor", shared_predictor)
        # `analyze` still builds its figures. test_analysis.py renders them, which is slow.
        patch.setattr(report, "save_figure", lambda figure, path: b"")
        yield


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    """An empty folder, no network, and registries that forget what a page adds to them."""
    monkeypatch.chdir(tmp_path)
    for owner, name in ((socket.socket, "connect"), (socket, "getaddrinfo")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("It used the network."))
    with contextlib.ExitStack() as stack:
        for registry in (MODELS, DATASETS, KNOWN, REASONERS, RULES, ATTRIBUTES):
            stack.enter_context(mock.patch.dict(registry))
        yield


def supply_the_readers_files(code, clean):
    """Makes a stand-in for each file of the reader's own that the code names."""

    def pgm_archive(name):
        Pgm(PgmGenerator(), problems=10, workers=1).write_files("neutral")
        with tarfile.open(name, "w:gz") as archive:
            archive.add("neutral")

    def finished_run(name):
        scl_jax.train(scl_jax.load_config("configs/raven.py:quick"), name)

    def coloured_panels(name):
        Path(name).mkdir()
        for index, colour in enumerate(["red", "red", "blue", "red", "green", "blue", "yellow"]):
            Image.new("RGB", (48, 48), colour).save(f"{name}/{index}.png")

    def from_the_checkout(name):
        Path(name).parent.mkdir()
        shutil.copy(ROOT / name, name)

    stand_ins = {
        "docs/puzzle.png": from_the_checkout,
        "puzzle.npz": functools.partial(shutil.copy, clean / "center_single/RAVEN_8_test.npz"),
        "RAVEN-10000.zip": lambda name: shutil.make_archive(Path(name).stem, "zip", clean),
        "neutral.tar.gz": pgm_archive,
        "seven-panels": coloured_panels,
        "runs/a": finished_run,
        "runs/b": functools.partial(shutil.copytree, "runs/a"),
        "theirs.csv": functools.partial(shutil.copy, "runs/a/predictions.csv"),
    }
    for name in stand_ins:
        if re.search(rf"(?<![\w/]){re.escape(name)}\b", code):
            stand_ins[name](name)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_a_pages_commands_and_snippets_run(page, tiny, sandbox, clean):
    supply_the_readers_files("\n".join(code for _, code in blocks(page)), clean)
    names = {"__name__": "__main__"}
    for language, code in blocks(page):
        run_block(language, code, names)


@pytest.mark.parametrize(
    ("language", "code", "cause"),
    [
        ("bash", "scl-jax prepare --config=configs/raven.py", "Mark the block"),
        ("sh", "make data", "neither a plain"),
        ("sh", "scl-jax prepare --config=configs/raven.py | tail", "neither a plain"),
        ("sh", "scl-jax --config=configs/raven.py --config.train.stepz=1", "command failed"),
        ("sh", "scl-jax experiment table9 --only=3,80", "dry run failed"),
        ("sh", 'pip install . && pip install ".[plots]"', "no such extra"),
        ("sh", "python3 run.py train", "no such job"),
    ],
)
def test_a_wrong_block_is_caught(language, code, cause, sandbox):
    with pytest.raises(AssertionError, match=cause):
        run_block(language, code, {})


def test_a_benchmarks_wrong_flag_is_caught(capsys):
    with pytest.raises(SystemExit):
        run_block("sh", "python benchmarks/gpu_report.py --fast", {})
    assert "unrecognized arguments: --fast" in capsys.readouterr().err


def test_each_python_snippet_of_the_readme_runs_with_no_names_given(monkeypatch):
    monkeypatch.chdir(ROOT)
    snippets = [code for language, code in blocks("README.md") if language == "python"]
    assert snippets
    for code in snippets:
        exec(code, {})


def test_the_readme_shows_what_its_first_command_prints(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    (_, _, command), (_, _, shown), *_ = FENCE.findall((ROOT / "README.md").read_text())
    assert main(shlex.split(OURS.search(command)[1])) == 0
    printed, probability = capsys.readouterr().out, re.compile(r"[\d.]+(?=%)")
    assert probability.sub("", printed) == probability.sub("", shown)
    # Each version of OpenCV cuts the panels out a little differently.
    assert abs(float(probability.search(printed)[0]) - float(probability.search(shown)[0])) < 2


# Links


def prose(path):
    return FENCE.sub("", path.read_text())


def anchors(path):
    """Returns the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ +(.*?) *$", prose(path), re.M)
    slugs = [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{x}-{n}" if (n := slugs[:k].count(x)) else x for k, x in enumerate(slugs)}


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_links_lead_to_files_and_headings(page):
    path, broken = ROOT / page, []
    assert not re.search("```|~~~", prose(path)), "A block is not closed, or is inside a quote."
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", prose(path)):
        file, _, anchor = link.partition("#")
        target = path.parent / file if file else path
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page_and_every_picture_is_shown():
    readme = (ROOT / "README.md").read_text()
    assert [x.name for x in ROOT.glob("docs/*.md") if f"(docs/{x.name})" not in readme] == []
    text = "".join((ROOT / page).read_text() for page in PAGES)
    shown = {Path(link).name for link in re.findall(r"!\[[^]]*\]\(([^)]+)", text)}
    assert {path.name for path in ROOT.glob("docs/*.png")} == shown
