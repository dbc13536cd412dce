"""Trains the model of `tiny.py`, and reads what the run leaves behind."""

import json
from pathlib import Path

import scl_jax
from scl_jax.storage import checkpoints

TINY = str(Path(__file__).with_name("tiny.py"))
CONFIG = f"--config={TINY}"
PUZZLE = "center_single/RAVEN_8_test.npz"  # One of the fixture `clean`, in the tiny layout.


def train(folder, callbacks=(), **settings):
    overrides = {name.replace("__", "."): value for name, value in settings.items()}
    return scl_jax.train(scl_jax.load_config(TINY, overrides), folder, callbacks)


def arrays(folder):
    return checkpoints.restore(folder / "checkpoints").arrays


def rows(folder):
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return [{k: x for k, x in json.loads(line).items() if k != "seconds"} for line in lines]
