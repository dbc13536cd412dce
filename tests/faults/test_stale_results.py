"""A stored result is used again only if it is whole, and all that shaped it is unchanged."""

import json
import struct
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from reference_data import ROOT
from tensorboardX.proto.event_pb2 import Event
from tiny_runs import CONFIG, PUZZLE, TINY, train

from scl_jax.models import MODELS

SHIPPED = ROOT / "scl_jax/pretrained/iraven.safetensors"
MODEL = """
import flax.linen as nn

from scl_jax.models import MODELS
from scl_jax.config import from_preset
from scl_jax.models import Recipe, register

WHITE = 255


def flat(panels):
    return panels.reshape(len(panels), 16, -1) / WHITE


class Mine(nn.Module):
    dtype: str = "float32"

    @nn.compact
    def __call__(self, panels, train=False):
        return nn.Dense(1, dtype=self.dtype)(nn.relu(flat(panels)))[:, 8:, 0]


register("mine", Mine, Recipe(image_size=8, steps=2, batch_size=8))


def get_config():
    settings = {"model.name": "mine", "data.layouts": ("Center",), "data.problems_per_layout": 20}
    return from_preset({"": settings}, "")
"""


@pytest.fixture
def mine(tmp_path):
    """Writes the config file, with any edit, and returns its flag."""

    def mine(old="", new=""):
        assert old in MODEL
        (tmp_path / "mine.py").write_text(MODEL.replace(old, new))
        return f"--config={tmp_path}/mine.py"

    return mine


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [("nn.relu", "nn.tanh", "Mine"), ("/ WHITE", "* WHITE", "flat"), ("= 255", "= 127.5", "flat")],
)
def test_a_run_of_edited_code_is_refused(old, new, changed, mine, clean, tmp_path, run, refused):
    folder = tmp_path / "run"
    run(mine(), f"--workdir={folder}")
    assert f"The code of {changed}" in refused(mine(old, new), f"--workdir={folder}")
    run("solve", mine(old, new), f"--model={folder}", clean / PUZZLE)
    assert "has changed since" in run.messages


@pytest.mark.slow
def test_comments_and_another_process_change_nothing(mine, tmp_path, run):
    run(mine(), workdir := f"--workdir={tmp_path}/run")
    config = mine("def flat(panels):", '# A remark.\n\ndef flat(panels):\n    """Flattens."""\n')
    command = [sys.executable, "-m", "scl_jax.main", config, workdir]
    ended = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert "already trained" in ended.stderr


def test_an_edited_generator_builds_its_data_again(tmp_path, run):
    code = """
import numpy as np
from scl_jax.config import from_preset
from scl_jax.data import Geometry, generated, register_dataset

def problem(rng):
    return {"panels": np.full((16, 8, 8), 255), "target": int(rng.random() > RARE)}

register_dataset("rare", generated(problem, Geometry()))

def get_config():
    return from_preset({"": {"data.name": "rare", "data.problems_per_layout": 500}}, "")
"""
    fingerprints = set()
    for limit in ("0.98", "0.999"):  # The first ten problems are the same.
        (tmp_path / "rare.py").write_text(code.replace("RARE", limit))
        flags = (f"--config={tmp_path}/rare.py", "--config.data.image_size=8")
        fingerprints.add(run("prepare", *flags)["fingerprint"])
    assert len(fingerprints) == 2


@pytest.mark.slow
def test_an_experiment_in_another_precision_makes_new_runs(mine, tmp_path, run):
    command = ("experiment", "table6", mine(), "--budget=tiny", "--only=Center")
    for precision in ("float32", "bfloat16", "float32"):
        flags = (f"--config.train.precision={precision}", f"--workdir={tmp_path}/runs")
        (job,) = run(*command, *flags)["runs"]
        results = json.loads((tmp_path / "runs" / job["folder"] / "results.json").read_text())
        assert results["precision"] == precision
    assert "already trained" in run.messages


@pytest.mark.slow
def test_a_finished_run_does_not_pass_for_one_in_another_precision(mine, tmp_path, run, refused):
    run(*(flags := (mine(), f"--workdir={tmp_path}/run")))
    flags += ("--config.train.precision=bfloat16",)
    assert "train.precision=float32" in refused(*flags)
    assert run(*flags, "--config.train.steps=3")["precision"] == "float32 and bfloat16"


def test_results_name_the_precision_that_ran(tmp_path, run):
    results = run(CONFIG, f"--workdir={tmp_path}", "--config.train.precision=bfloat16")
    assert results["precision"] == "float32"
    assert "cannot be set to bfloat16" in run.messages


def resaved(path, change=None, has_checksum=True, original=SHIPPED):
    """Writes weights again, after a function has changed their arrays."""
    with safetensors.safe_open(original, "numpy") as file:
        about = json.loads(file.metadata()["scl_jax"])
    if not has_checksum:  # As the first release wrote them.
        about.pop("sha256", None)
    arrays = {name: x.copy() for name, x in safetensors.numpy.load_file(original).items()}
    if change:
        change(arrays[min(arrays)].reshape(-1))
    safetensors.numpy.save_file(arrays, path, {"scl_jax": json.dumps(about)})
    return path


@pytest.mark.parametrize("has_checksum", [True, False])
def test_weights_with_a_nan_or_a_tail_of_zeros_are_refused(
    has_checksum, clean, tmp_path, run, refused
):
    path = resaved(tmp_path / "w.safetensors", has_checksum=has_checksum)
    command = ("solve", f"--model={path}", clean / PUZZLE)
    (shipped,) = run("solve", "--model=iraven", clean / PUZZLE)
    assert run(*command) == [shipped | {"model": str(path)}]
    for zeros in (1000, 4096):  # A part of the last array, and all of it.
        path.write_bytes(path.read_bytes()[:-zeros] + bytes(zeros))
        assert "w.safetensors is damaged" in refused(*command)
    resaved(path, lambda x: x.put(0, np.nan), has_checksum)
    assert "NaN" in refused(*command)


def test_an_array_that_was_zeros_from_the_start_is_no_damage(mine, clean, tmp_path, run):
    unused = '        self.param("unused", nn.initializers.zeros, (99,))\n'
    config = mine("        return nn.Dense", f"{unused}        return nn.Dense")
    run(config, f"--workdir={tmp_path}/run")
    run("export", config, f"--model={tmp_path}/run", f"--out={tmp_path}/new")
    old = resaved(tmp_path / "old", has_checksum=False, original=tmp_path / "new")
    assert old.read_bytes().endswith(bytes(4 * 99))
    answers = [
        run("solve", config, f"--model={tmp_path}/{x}", clean / PUZZLE) for x in ("old", "new")
    ]
    (of_old,), (of_new,) = answers
    assert of_old | {"model": None} == of_new | {"model": None}


def test_one_changed_weight_fails_the_checksum(clean, tmp_path, refused):
    path = resaved(tmp_path / "w.safetensors", lambda x: x.put(0, 0.5))
    assert "checksum" in refused("solve", f"--model={path}", clean / PUZZLE)


def test_tensorboards_events_keep_their_real_times(tmp_path):
    def dates():
        data, found = b"".join(map(Path.read_bytes, sorted(tmp_path.glob("events.out.*")))), {}
        while data:
            (length,) = struct.unpack_from("<Q", data)
            event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
            found |= {event.step: event.wall_time} if event.summary.value else {}
        return found

    start = time.time()
    train(tmp_path, train__steps=4)
    first, pause = dates(), time.time()
    train(tmp_path)
    assert start < first[2] < first[4] < pause < dates()[6] < dates()[12] < time.time()
    assert first.items() <= dates().items()


@pytest.mark.slow
@mock.patch.dict(MODELS)
def test_a_users_field_called_encoder_is_left_alone(tmp_path, run):
    code = Path(TINY).read_text().replace("tiny", "named").replace("Tiny", "Named")
    code = code.replace("    width: int = 8", '    encoder: str = "wide"\n    width: int = 8')
    code = code.replace("Dense(self.width,", 'Dense({"wide": 5, "thin": 2}[self.encoder],')
    (tmp_path / "named.py").write_text(code)
    flags = (f"--config={tmp_path}/named.py", "--config.train.steps=1")
    assert run(*flags, f"--workdir={tmp_path}/a")["parameters"] == 5 * (64 + 2)
    thin = run(*flags, "--config.model.encoder=thin", f"--workdir={tmp_path}/b")
    assert thin["parameters"] == 2 * (64 + 2)
