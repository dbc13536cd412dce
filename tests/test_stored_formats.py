"""What a release stored opens in every later one. Never remake the files in tests/stored."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import scl_jax
from data_builders.generate import RavenGenerator, draw
from data_builders.layouts import LAYOUTS
from data_builders.panels import resize
from scl_jax.data.dataset import Dataset

STORED = Path(__file__).with_name("stored") / "v1"


def test_a_stored_dataset_holds_what_its_seed_still_generates():
    stored = Dataset(STORED / "dataset").split("all").read(np.arange(10))
    for number in range(10):
        problem = RavenGenerator().problem(LAYOUTS[6], number)
        for key, expected in problem.to_arrays().items():
            np.testing.assert_array_equal(stored[key][number], expected)
        panels = resize(draw(problem.layout, problem.scenes), 32)
        assert np.abs(panels - np.float64(stored["panels"][number])).mean() < 0.1


@pytest.mark.parametrize("model", ["run", "weights.safetensors"])
def test_a_stored_model_gives_the_loss_that_it_gave(model, run):
    report = run("eval", f"--model={STORED / model}", f"--source={STORED / 'dataset'}")
    then = json.loads((STORED / "run/results.json").read_text())["test"]
    assert report["loss"] == pytest.approx(then["loss"], rel=1e-2)
    assert report["by_rule"] == then["by_rule"]


def test_a_stored_run_resumes(tmp_path):
    folder = shutil.copytree(STORED / "run", tmp_path / "run")
    settings = json.loads((folder / "config.json").read_text())["config"]
    config = scl_jax.default_config()
    config.update(settings)
    config.data.source, config.train.steps = str(STORED / "dataset"), 3
    results = scl_jax.train(config, folder)
    assert (results["resumed_from_step"], results["steps"]) == (2, 3)


def test_a_newer_format_is_refused(tmp_path, refused):
    copy = shutil.copytree(STORED, tmp_path / "copy")
    for path in (copy / "dataset/metadata.json", copy / "run/config.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    safetensors.numpy.save_file({}, copy / "new.safetensors", {"scl_jax": '{"format_version": 99}'})
    for model in ("iraven", copy / "run", copy / "new.safetensors"):
        assert "version 99, newer" in refused(
            "eval", f"--model={model}", f"--source={copy}/dataset"
        )
