"""The command line's flags."""

import argparse
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import scl_jax
from scl_jax.cli.examples import EXAMPLES
from scl_jax.cli.manual import settings_help
from scl_jax.core.errors import UserError
from scl_jax.pages.panel_names import CONTEXTS


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


_MODEL = {
    "help": "a run folder, a weights file, a .pth file, or a shipped name such as general",
    "required": True,
}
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
        "--format": {"choices": ("npz", "pictures"), "default": "npz", "help": "default: npz"},
        "--split": {"choices": _SPLITS, "default": "all", "help": "of the pictures (default: all)"},
    },
    "inspect": {
        "--source": {"help": "a folder, an archive or a prepared dataset; or else give --config"},
        "--out": _OUT | {"help": "an .html file, or a folder for index.html; never overwritten"},
    },
    "eval": _DATA | {"--predictions": {"help": "a CSV file to write, a row for each problem"}},
    "solve": {
        "--model": _MODEL | {"required": False, "default": "general"},
        "--plot": {"help": "an image file that shows what was found, and the answers"},
        "--explain": {"action": "store_true", "help": "name the rules, and the runner-up's fault"},
        "--context": {
            "choices": CONTEXTS,
            "help": "which files are the context, in a folder that has 1 to 8 and A to H",
        },
        "files": {"nargs": "+", "help": "pictures, folders or .npz files; or else texts"},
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


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help.")

    def format_help(self) -> str:
        """Adds what argparse would reflow: a command's examples, and for `train` the settings."""
        command = self.prog.partition(" ")[2]
        if command not in EXAMPLES:
            return (
                f"{super().format_help()}\nscl-jax COMMAND --help gives its flags and examples.\n"
            )
        lines = [f"  # {words}\n  scl-jax {line}" for words, line in EXAMPLES[command].items()]
        parts = [super().format_help().rstrip(), "\n".join(["examples:", *lines])]
        parts += [settings_help()] if command == "train" else []
        return "\n\n".join(parts) + "\n"


def parse(
    argv: list[str], commands: Mapping[str, Callable[..., Any]], description: str | None
) -> argparse.Namespace:
    """Returns the flags, with the `command`, and the `--config.*` ones as `overrides`."""
    parser = _Parser(prog="scl-jax", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=scl_jax.__version__)
    subparsers = parser.add_subparsers(dest="command")
    for name, function in commands.items():
        about = function.__doc__
        command = subparsers.add_parser(name, help=about, description=about, allow_abbrev=False)
        command.add_argument("--config", help="a config file, as in configs/raven.py:quick")
        command.add_argument("--json", action="store_true", help="print one JSON document")
        for flag, options in _FLAGS[name].items():
            command.add_argument(flag, **options)

    overrides, rest = {}, []
    while argv:
        word = argv.pop(0)
        if word.startswith("--config."):
            name, equals, value = word.removeprefix("--config.").partition("=")
            if not equals:
                value = argv.pop(0) if argv and not argv[0].startswith("--") else "True"
            overrides[name] = value
        else:
            rest.append(word)
    if rest[:1] == ["--json"] and rest[1:2] and rest[1] in commands:
        rest[:2] = rest[1::-1]
    if rest and rest[0].startswith("-") and rest[0] not in ("-h", "--help", "--version"):
        rest.insert(0, "train")
    flags = parser.parse_args(rest or ["train" if overrides else "--help"])
    flags.overrides = overrides
    return flags
