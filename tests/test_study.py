"""The manual's study runs as it is written, in a shell and outside the checkout."""

import csv
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
from flax.traverse_util import flatten_dict
from manual_pages import file_name, study_blocks

from scl_jax.storage.weights import find_weights


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_the_study_ends_in_one_table_of_all_five(tmp_path):
    environment = {name: x for name, x in os.environ.items() if name != "PYTHONPATH"}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    for language, code in study_blocks():
        if language == "python":
            (tmp_path / file_name(code)).write_text(code)
        else:
            options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
            done = subprocess.run(["bash", "-ec", code], **options)
            assert done.returncode == 0, code + done.stderr

    assert "3,000 problems" in (tmp_path / "study.html").read_text()
    with (tmp_path / "tables/comparison.csv").open() as file:
        scores = {row["name"]: float(row["accuracy"]) for row in csv.DictReader(file)}
    assert list(scores) == ["Shipped", "Fine-tuned", "PyTorch", "Own loop", "Sweep"]
    assert scores["Fine-tuned"] > scores["Shipped"] + 0.03
    assert min(scores["Own loop"], scores["Sweep"]) > 0.18  # Chance is 0.125.

    shipped, tuned = (
        flatten_dict(find_weights(name).variables["params"])
        for name in ("iraven", tmp_path / "runs/tuned")
    )
    same = {path[0] for path in shipped if shipped[path].tobytes() == tuned[path].tobytes()}
    changed = {path[0] for path in shipped if shipped[path].tobytes() != tuned[path].tobytes()}
    assert "relation" in same - changed
    assert "attribute" in changed
