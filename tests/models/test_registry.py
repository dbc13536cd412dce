"""What the table of models does with a user's module, and with a user's task."""

from unittest import mock

import flax.linen as nn
import numpy as np
import pytest
from tiny import Tiny
from tiny_runs import train

import scl_jax
from scl_jax.core.geometry import Geometry
from scl_jax.models import MODELS, register
from scl_jax.models.registry import build
from scl_jax.tasks.puzzles import PuzzleTask
from scl_jax.tasks.task import Task


@pytest.fixture(autouse=True)
def registry():
    with mock.patch.dict(MODELS):
        yield


def test_only_a_model_with_our_encoders_is_handed_one():
    class Mine(nn.Module):
        encoder: str = "resnet"

    register("mine", Mine)
    assert build({"name": "mine"}, encoder="banded").encoder == "resnet"
    assert MODELS["mine"].settings == {"encoder": "resnet"}
    assert build({"name": "scl"}, encoder="banded").encoder == "banded"
    assert "encoder" not in MODELS["scl"].settings


def test_only_a_model_with_a_geometry_takes_another():
    assert build({"name": "candidates_only"}, Geometry(2, 2, 4)).geometry.panels == 7
    with pytest.raises(scl_jax.UserError, match="not a 2 x 2 matrix"):
        build({"name": "scl_plus"}, Geometry(2, 2, 4))


def test_a_task_without_a_solver_trains_and_solves_puzzles(tmp_path):
    class Minimal:
        def __init__(self, model, assets, augmentations):
            inner = PuzzleTask(model)
            for name in ("criterion", *(name for name in vars(Task) if name[0] != "_")):
                setattr(self, name, getattr(inner, name))

    register("mine", Tiny, MODELS["tiny"].recipe, task=Minimal)
    train(tmp_path, model__name="mine")
    solver = scl_jax.load(tmp_path)
    assert isinstance(solver.task, Minimal)
    assert solver(np.zeros((3, 16, 8, 8), np.uint8)).sum(1) == pytest.approx([1, 1, 1])
