"""What a release stored opens in every later one. Never remake the files in tests/stored."""

import hashlib
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import flatten_dict

import scl_jax
from data_builders.pgm import drawing as pgm_drawing
from data_builders.pgm.generator import PgmGenerator
from data_builders.pgm.problem import to_indices
from data_builders.raven.generator import RavenGenerator
from data_builders.raven.layouts import LAYOUTS, draw
from scl_jax.core.panels import resize
from scl_jax.data.dataset import Dataset
from scl_jax.models import MODELS
from scl_jax.tasks.registry import task_for

STORED = Path(__file__).parents[1] / "stored" / "v1"
SAMPLES = ("", "pgm", "scan", "code", "molecules")  # The first is RAVEN's.
pytestmark = pytest.mark.usefixtures("brief")


def test_a_stored_dataset_holds_what_its_seed_still_generates():
    stored = Dataset(STORED / "dataset").split("all").read(np.arange(10))
    for number in range(10):
        problem = RavenGenerator().problem(LAYOUTS[6], number)
        for key, expected in problem.to_arrays().items():
            np.testing.assert_array_equal(stored[key][number], expected)
        panels = resize(draw(problem.layout, problem.scenes), 32)
        assert np.abs(panels - np.float64(stored["panels"][number])).mean() < 0.1


def test_stored_pgm_style_data_holds_what_its_seed_still_generates():
    stored = Dataset(STORED / "pgm/dataset").split("all").read(np.arange(10))
    for number in range(10):
        problem = PgmGenerator().problem(number)
        assert stored["target"][number] == problem.target
        np.testing.assert_array_equal(stored["triples"][number], to_indices(problem.triples))
        panels = resize(pgm_drawing.draw(problem.scenes), 32)
        assert np.abs(panels - np.float64(stored["panels"][number])).mean() < 0.1


@pytest.mark.parametrize("sample", SAMPLES)
def test_stored_models_give_the_scores_that_they_gave(sample, run):
    folder = STORED / sample
    then = json.loads((folder / "run/results.json").read_text())["test"]
    for model in ("run", "weights.safetensors"):
        report = run("eval", f"--model={folder / model}", f"--source={folder / 'dataset'}")
        assert report["loss"] == pytest.approx(then["loss"], rel=1e-3 if sample else 1e-2)
        assert all(report[key] == then[key] for key in then.keys() - {"loss"})


@pytest.mark.slow
@pytest.mark.parametrize("sample", SAMPLES)
def test_a_stored_run_resumes(sample, tmp_path):
    folder = shutil.copytree(STORED / sample / "run", tmp_path / "run")
    settings = json.loads((folder / "config.json").read_text())["config"]
    config = scl_jax.default_config()
    config.update(settings)
    config.data.source, config.train.steps = str(STORED / sample / "dataset"), 3
    results = scl_jax.train(config, folder)
    assert (results["resumed_from_step"], results["steps"]) == (2, 3)


def layout_of(name):
    """Returns a digest of the names and shapes of a puzzle model's weights."""
    side = MODELS[name].recipe.image_size
    batch = {"panels": np.zeros((1, 16, side, side), np.uint8), "target": np.zeros(1, np.int32)}
    variables = jax.eval_shape(task_for({"name": name}, {}).init, jax.random.key(0), batch)
    shapes = sorted((path, x.shape) for path, x in flatten_dict(variables, sep="/").items())
    return hashlib.sha256(json.dumps(shapes).encode()).hexdigest()[:16]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "then"), json.loads((STORED / "models.json").read_text()).items())
def test_models_too_large_to_keep_here_still_name_and_shape_their_weights_alike(name, then):
    assert layout_of(name) == then


def test_a_newer_format_is_refused(tmp_path, refused):
    copy = shutil.copytree(STORED, tmp_path / "copy")
    for path in (copy / "dataset/metadata.json", copy / "run/config.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    safetensors.numpy.save_file({}, copy / "new.safetensors", {"scl_jax": '{"format_version": 99}'})
    for model in ("iraven", copy / "run", copy / "new.safetensors"):
        assert "version 99, newer" in refused(
            "eval", f"--model={model}", f"--source={copy}/dataset"
        )
