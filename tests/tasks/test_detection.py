"""The detector's task: its augmentation keeps the labels true, and its loss teaches."""

import jax
import numpy as np
import pytest
from tiny_runs import rows

import scl_jax
from data_builders.drawings.generator import drawing
from data_builders.drawings.tracing import traced_circles
from scl_jax.models.scl_objects.detector import Detector
from scl_jax.runtime import machine
from scl_jax.storage.weights import find_weights
from scl_jax.tasks.detection import DetectionTask

TASK = DetectionTask(Detector())


@pytest.fixture(scope="module")
def batch():
    return {key: np.stack([drawing(777, k)[key] for k in range(32)]) for key in drawing(0, 0)}


def test_the_circles_turn_with_the_drawing():
    panel = np.full((160, 160), 255, np.uint8)
    panel[10:30, 50:70] = 0
    example = jax.device_put({"panels": panel[None], "circles": traced_circles(panel)})
    found = jax.vmap(TASK.augment, (0, None))(jax.random.split(jax.random.key(0), 64), example)
    assert len(np.unique(found["panels"], axis=0)) == 8
    for panels, circles in zip(*map(np.array, (found["panels"], found["circles"])), strict=True):
        np.testing.assert_allclose(traced_circles(panels[0])[0], circles[0], atol=1e-4)


@pytest.mark.slow
def test_the_shipped_detector_scores_well_and_only_on_the_true_circles(batch, brief):
    variables = find_weights("detector").variables
    wrong = batch | {"circles": np.roll(batch["circles"], 1, axis=0)}
    predict, loss = machine.jit(TASK.predict), machine.jit(TASK.loss)
    right, shuffled = (TASK.report(predict(variables, x), None) for x in (batch, wrong))
    assert min(right["recall"], right["precision"]) > 0.95
    assert max(shuffled["recall"], shuffled["precision"], shuffled["accuracy"]) < 0.1
    low, high = (loss(variables, x, jax.random.key(0), 0.0)[0] for x in (batch, wrong))
    assert low < high / 10


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["", ":traced"])
def test_a_short_run_lowers_the_loss(preset, tmp_path):
    settings = {"data.problems_per_layout": 20, "train.batch_size": 6, "train.steps": 160}
    settings |= {"train.warmup_steps": 0, "train.cooldown": 0.0, "train.log_every": 20}
    scl_jax.train(scl_jax.load_config(f"configs/detector.py{preset}", settings), tmp_path)
    first, *_, last = (row["train/maps"] for row in rows(tmp_path))
    assert last < 0.8 * first
