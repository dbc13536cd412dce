"""Trains and runs the Scattering Compositional Learner. The default command is train.

Any setting can follow as --config.NAME=VALUE, as in --config.train.batch_size=64.
"""

# Each command imports what it needs, so that `solve` and `--help` start quickly.

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import scl_jax
from data_builders.errors import UserError, unknown
from scl_jax import tables
from scl_jax.messages import output_to_stderr, show_messages

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from scl_jax.data.dataset import Dataset

Result = tuple[Any, str]  # The JSON document, and the same as text.
_DEFAULT_CONFIG = "configs/raven.py"
_FEW_PUZZLES = 50


def train(flags: argparse.Namespace) -> Result:
    """Prepare the data, train or resume, and test the best-validated weights."""
    config = _config(flags)
    name = Path(flags.config).name.replace(".py", "").replace(":", "-")
    workdir = flags.workdir or f"runs/{name}"
    results = scl_jax.train(config, workdir)
    return results, f"{tables.training_summary(results)}\n\nThe run is in {workdir}"


def prepare(flags: argparse.Namespace) -> Result:
    """Build the TFDS dataset."""
    dataset = scl_jax.prepare(_config(flags))
    return {"path": str(dataset.path), **dataset.describe()}, str(dataset.path)


def generate(flags: argparse.Namespace) -> Result:
    """Write generated problems in the original file format."""
    from scl_jax.data.prepare import generate

    about = generate(_config(flags), flags.out)
    return about, f"Wrote {about['count']:,} problems ({about['source']}) to {about['path']}"


def evaluate(flags: argparse.Namespace) -> Result:
    """Score a model on a split."""
    predictions = _new_file(flags.predictions) if flags.predictions else None
    solver = _solver(flags)
    report = scl_jax.evaluate(solver, _dataset(flags, solver), flags.split, predictions)
    title = f"{flags.model} on {report['data']['source']}, split {flags.split}"
    return report, tables.accuracy_table(report, title, with_rules=True)


def solve(flags: argparse.Namespace) -> Result:
    """Answer puzzles: .npz files, or folders of 16 images."""
    from scl_jax.puzzle_files import read_puzzle

    plot = _new_file(flags.plot) if flags.plot else None
    puzzles = [read_puzzle(name) for name in flags.files]
    solver = _solver(flags, brief=len(puzzles) <= _FEW_PUZZLES)
    odds = [solver(panels) for panels in puzzles]
    if plot:
        from scl_jax.analysis.puzzle_plot import plot_puzzles

        figure = plot_puzzles(puzzles, odds, flags.files)
        if plot.suffix[1:].lower() not in (formats := figure.canvas.get_supported_filetypes()):
            raise unknown("--plot extension", plot.suffix[1:], formats)
        figure.savefig(plot, dpi=110)
    answers = [
        {"file": name, "answer": int(p.argmax()), "probabilities": p.tolist()}
        for name, p in zip(flags.files, odds, strict=True)
    ]
    lines = [f"{a['file']}: answer {a['answer']} ({max(a['probabilities']):.1%})" for a in answers]
    return answers, "\n".join(lines)


def export(flags: argparse.Namespace) -> Result:
    """Write a model as one safetensors file."""
    from scl_jax.weights import write_weights

    path = _new_file(flags.out)
    write_weights(_solver(flags).weights, path)
    return {"path": str(path)}, f"Wrote {path}"


_FLAGS: dict[str, dict[str, Any]] = {
    "--workdir": {"help": "the run folder (default: runs/CONFIG)"},
    "--model": {"help": "a run folder, a weights file, a .pth file, or iraven", "required": True},
    "--source": {"help": "a folder or an archive (default: the data that the model learned from)"},
    "--split": {"choices": ("train", "val", "test", "all"), "default": "test"},
    "--predictions": {"help": "a CSV file to write, with a row for each problem"},
    "--plot": {"help": "an image file to draw the puzzles and answers in"},
    "--out": {"help": "where to write; never overwritten", "required": True},
    "files": {"nargs": "+"},
}
_COMMANDS: dict[str, tuple[Callable[[argparse.Namespace], Result], tuple[str, ...]]] = {
    "train": (train, ("--workdir",)),
    "prepare": (prepare, ()),
    "generate": (generate, ("--out",)),
    "eval": (evaluate, ("--model", "--source", "--split", "--predictions")),
    "solve": (solve, ("--model", "--plot", "files")),
    "export": (export, ("--model", "--out")),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    try:
        flags = _parse(list(sys.argv[1:] if argv is None else argv))
        show_messages()
        with output_to_stderr():
            document, text = _COMMANDS[flags.command][0](flags)
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Stopped.", file=sys.stderr)
        return 128 + getattr(interrupt, "signal_number", 2)
    print(text, file=sys.stderr if flags.json else sys.stdout)
    if flags.json:
        print(json.dumps(document, indent=2))
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help.")


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="scl-jax", description=__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=scl_jax.__version__)
    commands = parser.add_subparsers(dest="command")
    for name, (function, names) in _COMMANDS.items():
        about = function.__doc__
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        command.add_argument("--config", help="a config file, as in configs/raven.py:quick")
        command.add_argument("--json", action="store_true", help="print one JSON document")
        for flag in names:
            is_optional = (name, flag) == ("solve", "--model")
            extra: dict[str, Any] = {"required": False, "default": "iraven"} if is_optional else {}
            command.add_argument(flag, **_FLAGS[flag] | extra)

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
    if rest[:1] == ["--json"] and rest[1:2] and rest[1] in _COMMANDS:
        rest[:2] = rest[1::-1]
    if rest and rest[0].startswith("-") and rest[0] not in ("-h", "--help", "--version"):
        rest.insert(0, "train")
    flags = parser.parse_args(rest or ["train" if overrides else "--help"])
    flags.overrides = overrides
    return flags


def _config(flags: argparse.Namespace) -> "ConfigDict":
    if not flags.config:
        raise UserError(f"{flags.command} needs a config, such as --config={_DEFAULT_CONFIG}.")
    return scl_jax.load_config(flags.config, flags.overrides)


def _solver(flags: argparse.Namespace, brief: bool = False) -> "scl_jax.Solver":
    for name in flags.overrides:
        if flags.command != "eval" or not name.startswith("data."):
            raise UserError(f"--config.{name} has no effect on {flags.command}.")
    if flags.config:
        scl_jax.load_config(flags.config)  # It may register the model.
    return scl_jax.load(flags.model, brief)


def _dataset(flags: argparse.Namespace, solver: "scl_jax.Solver") -> "Dataset":
    """Takes the data settings from the flags, else the config, else the model's training."""
    from scl_jax.config import default_config, override

    source = flags.source or flags.overrides.get("data.source")
    trained_on = solver.weights.card.get("config", {}).get("data")
    if flags.config:
        config = scl_jax.load_config(flags.config)
    elif source or trained_on:
        config = default_config()
        kept = {"name"} if source else set(config.data) - {"dir", "workers"}
        config.data.update({k: v for k, v in (trained_on or {}).items() if k in kept})
    else:
        raise UserError(f"{flags.model} does not say what it learned from. Pass --source.")
    config.data.image_size = solver.weights.image_size
    return scl_jax.prepare(
        override(config, flags.overrides | ({"data.source": source} if source else {}))
    )


def _new_file(name: str) -> Path:
    path = Path(name).expanduser()
    if path.exists():
        raise UserError(f"{path} exists, and is never overwritten. Remove it, or name another.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


if __name__ == "__main__":
    sys.exit(main())
