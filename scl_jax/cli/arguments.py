"""From the flags that several commands take to a model, or to a new file."""

import argparse
from pathlib import Path
from typing import Any

import scl_jax
from scl_jax.core.errors import UserError
from scl_jax.files.writing import check_absent, check_file_name

Result = tuple[Any, str]  # What a command returns: a JSON document, and the same as text.


def load_model(flags: argparse.Namespace, brief: bool = False) -> "scl_jax.Solver":
    """Loads the weights that `--model` names."""
    run_config(flags)
    return scl_jax.load(flags.model, brief)


def run_config(flags: argparse.Namespace) -> None:
    """Runs any `--config` file, which may register a model or a reasoner."""
    for name in flags.overrides:
        if flags.command not in ("eval", "analyze") or not name.startswith("data."):
            raise UserError(f"--config.{name} has no effect on {flags.command}.")
    if flags.config:
        scl_jax.load_config(flags.config)


def new_plot(name: str) -> Path:
    from scl_jax.files.figures import figure_format

    return new_file(name, f".{figure_format(name)}")


def new_file(name: str, suffix: str) -> Path:
    check_file_name(name, suffix)
    path = check_absent(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
