"""The command line's flags, and the examples in its help."""

import argparse
import functools
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import scl_jax
from scl_jax.core.errors import UserError
from scl_jax.pages.panel_names import CONTEXTS


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


_MODEL = {
    "help": "a run folder, a weights file, a .pth file, or a shipped name such as general",
    "required": True,
}
_REASONER = {"help": "weights or a registered reasoner (default: chosen by the puzzle)"}
_OUT = {"help": "where to write; never overwritten", "required": True}
_SPLITS = ("train", "val", "test", "all")
_RUNS: dict[str, dict[str, Any]] = {
    "--index": {"type": int, "help": "train only this run, as a task of a job array"},
    "--dry-run": {"action": "store_true", "help": "list the runs, and train nothing"},
}
_DATA: dict[str, dict[str, Any]] = {
    "--model": _MODEL,
    "--source": {"help": "a folder or an archive (default: the data that the model learned from)"},
    "--split": {"choices": _SPLITS, "default": "test", "help": "default: %(default)s"},
}
_FLAGS: dict[str, dict[str, dict[str, Any]]] = {
    "train": {"--workdir": {"help": "the run folder (default: runs/CONFIG)"}},
    "prepare": {},
    "generate": {
        "--out": _OUT,
        "--format": {
            "choices": ("npz", "pictures", "svg", "pdf"),
            "default": "npz",
            "help": "svg and pdf are for figures (default: npz)",
        },
        "--split": {"choices": _SPLITS, "default": "all", "help": "but for npz (default: all)"},
    },
    "inspect": {
        "--source": {"help": "a folder, an archive or a prepared dataset; or else give --config"},
        "--out": _OUT | {"help": "an .html file, or a folder for index.html; never overwritten"},
    },
    "eval": _DATA | {"--predictions": {"help": "a CSV file to write, a row for each problem"}},
    "solve": {
        "--model": _REASONER,
        "--plot": {"help": "an image file that shows what was found, and the answers"},
        "--draw": {"help": "a new folder for a drawing of each missing panel, from its context"},
        "--explain": {"action": "store_true", "help": "name the rules, and the runner-up's fault"},
        "--context": {
            "choices": CONTEXTS,
            "help": "which files are the context, in a folder that has 1 to 8 and A to H",
        },
        "files": {"nargs": "+", "help": "pictures, folders or .npz files; or else texts"},
    },
    "serve": {
        "--port": {"type": int, "default": 7860, "help": "0 takes a free one (default: 7860)"},
        "--model": _REASONER,
    },
    "score": {
        "--model": _REASONER,
        "folder": {"help": "it has a folder for each test, with an items.npz"},
    },
    "export": {"--model": _MODEL, "--out": _OUT},
    "analyze": _DATA | {"--out": _OUT},
    "compare": {
        "--out": {"help": "a new folder for the tables and the plots"},
        "--plot": {"help": "an image file to draw the runs' curves in"},
        "--against": {"choices": ("step", "seconds"), "default": "step", "help": "of the curves"},
        "--names": {"type": _words, "default": (), "help": "one for each run or table, as a,b"},
        "--shared": {"action": "store_true", "help": "use only the problems that all of them have"},
        "--columns": {
            "default": "",
            "help": "the columns of tables of answers, as id=NAME,target=NAME,answer=NAME",
        },
        "--lenient": {"action": "store_true", "help": "count an unreadable answer as wrong"},
        "runs": {
            "nargs": "+",
            "help": "run folders, folders of seeds, sweeps or tables of answers; and any folder "
            "of pictures that the answers are to",
        },
    },
    "experiment": {
        "name": {
            "help": "table1 to table15 but table4, search, robustness, layouts, data-efficiency, "
            "a-i-raven or mesh"
        },
        "--workdir": {"default": "runs/experiments", "help": "default: %(default)s"},
        "--budget": {"default": "paper", "help": "paper (default), large, medium, small or tiny"},
        "--models": {"type": _words, "default": (), "help": "these in place of the table's own"},
        "--only": {"type": _words, "default": (), "help": "only these variants"},
        "--seconds": {"type": float, "help": "train every run for about this long"},
        **_RUNS,
    },
    "sweep": {
        "--workdir": {"help": "the folder for its runs (default: runs/CONFIG-sweep)"},
        "--grid": {
            "action": "append",
            "default": [],
            "metavar": "NAME=A,B",
            "help": "a setting's values, beside those of get_sweep(); it may be repeated",
        },
        **_RUNS,
    },
}

_RAVEN, _QUICK = "--config=configs/raven.py", "--config=configs/raven.py:quick"
_FEW = "--config.data.problems_per_layout=100"

# By command: what an example does, and its arguments.
_EXAMPLES = {
    "train": {
        "Train on one layout, in minutes.": f"train {_QUICK} --workdir=runs/quick",
        "Fine-tune shipped weights, and keep their relation module as it is.": (
            f"train {_RAVEN} --config.train.init_from=iraven --config.train.freeze=relation"
        ),
    },
    "prepare": {
        "Build a dataset from files.": f"prepare {_RAVEN} --config.data.source=RAVEN-10000.zip",
    },
    "generate": {
        "Write 700 problems as RAVEN's files.": f"generate {_RAVEN} {_FEW} --out=puzzles",
        "Write their test split as pictures.": (
            f"generate {_RAVEN} {_FEW} --format=pictures --split=test --out=pictures"
        ),
        "Print a test for people, with its key.": (
            "generate --config=configs/figures.py:booklet --format=pdf --out=test.pdf"
        ),
    },
    "inspect": {
        "Look at your own files.": "inspect --source=RAVEN-10000.zip --out=raven.html",
        "Look at generated problems.": f"inspect {_RAVEN} {_FEW} --out=generated.html",
    },
    "eval": {
        "Score shipped weights on your files.": "eval --model=iraven --source=RAVEN-10000.zip",
    },
    "solve": {
        "Answer a picture, and say why.": "solve puzzle.png --explain",
        "Draw its missing panel. It needs no candidates.": "solve puzzle.png --draw=drawings",
    },
    "serve": {"Offer the page at http://127.0.0.1:8000.": "serve --port=8000"},
    "score": {"Set a model beside people.": "score tests-for-people --model=open"},
    "export": {"Turn a run into one file.": "export --model=runs/quick --out=quick.safetensors"},
    "analyze": {"See what a run has learned.": "analyze --model=runs/quick --out=report"},
    "compare": {
        "Write tables and plots for a paper.": "compare runs/a runs/b --names=A,B --out=tables",
        "Score a language model's letters.": "compare pictures answers.csv",
    },
    "experiment": {
        "List the runs of one of the paper's tables.": "experiment table9 --dry-run",
        "Train them, at a size that suits a CPU.": "experiment table9 --budget=small",
    },
    "sweep": {
        "Try four combinations, and choose on validation.": (
            f"sweep {_QUICK} --grid train.learning_rate=0.002,0.006 --grid model.width=32,96"
        ),
    },
}


class _Parser(argparse.ArgumentParser):
    """Raises a `UserError` for a mistake, and ends its help with text that it does not reflow."""

    def __init__(self, closing: Callable[[], str], **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self._closing = closing

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help.")

    def format_help(self) -> str:
        return f"{super().format_help()}\n{self._closing()}\n"


def parse(
    argv: list[str], commands: Mapping[str, Callable[..., Any]], description: str | None
) -> argparse.Namespace:
    """Returns the flags, with the `command`, and the `--config.*` ones as `overrides`."""
    overrides, words = _split_overrides(argv)
    parser = _Parser(
        lambda: "scl-jax COMMAND --help gives its flags and examples.",
        prog="scl-jax",
        description=description,
    )
    parser.add_argument("--version", action="version", version=scl_jax.__version__)
    subparsers = parser.add_subparsers(dest="command")
    for name, function in commands.items():
        about, closing = function.__doc__, functools.partial(_closing_help, name, words)
        command = subparsers.add_parser(name, help=about, description=about, closing=closing)
        command.add_argument("--config", help="a config file, as in configs/raven.py:quick")
        command.add_argument("--json", action="store_true", help="print one JSON document")
        for flag, options in _FLAGS[name].items():
            command.add_argument(flag, **options)

    if not words:
        words = ["train"] if overrides else ["--help"]
    elif words[0] == "--json" and len(words) > 1 and words[1] in commands:
        words = [words[1], "--json", *words[2:]]
    elif words[0].startswith("-") and words[0] not in ("-h", "--help", "--version"):
        words = ["train", *words]
    flags = parser.parse_args(words)
    flags.overrides = overrides
    return flags


def _split_overrides(argv: list[str]) -> tuple[dict[str, str], list[str]]:
    """Returns the values of the `--config.*` flags by name, and all the other words."""
    overrides, others, remaining = {}, [], list(argv)
    while remaining:
        word = remaining.pop(0)
        if not word.startswith("--config."):
            others.append(word)
            continue
        name, equals, value = word.removeprefix("--config.").partition("=")
        if equals:
            overrides[name] = value
        elif remaining and not remaining[0].startswith("--"):
            overrides[name] = remaining.pop(0)
        else:
            overrides[name] = "True"
    return overrides, others


def _closing_help(command: str, words: list[str]) -> str:
    """Returns a command's examples, and for `train` the settings."""
    lines = ["examples:"]
    for purpose, arguments in _EXAMPLES[command].items():
        lines += [f"  # {purpose}", f"  scl-jax {arguments}"]
    if command == "train":
        from scl_jax.cli.manual import settings_help  # It imports the models, and so JAX.

        # A config file may register datasets and models, and it may come after --help.
        finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        finder.add_argument("--config", nargs="?")
        flags, _ = finder.parse_known_args(words)
        if flags.config:
            scl_jax.load_config(flags.config)
        lines += ["", settings_help()]
    return "\n".join(lines)
