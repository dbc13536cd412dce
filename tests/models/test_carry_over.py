"""The parts with which `scl_objects` carries a rule from one attribute over to the others."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import scl_jax
from data_builders.raven import LAYOUTS
from data_builders.raven.layouts import draw
from data_builders.raven.scenes import Shape
from scl_jax.models.scl_objects import heads
from scl_jax.models.scl_objects.relations import Analogy
from scl_jax.models.scl_plus.relations import RowInvariants
from scl_jax.runtime import machine

KEY = jax.random.key(0)


@pytest.mark.slow
def test_each_measure_rises_in_even_steps_with_its_own_attribute():
    levels = np.array([(k % 10, k % 6, k % 5) for k in range(16)])
    scenes = [((Shape(0, kind + 1, size, color, 2),),) for color, size, kind in levels.tolist()]
    front_end = machine.jit(scl_jax.load("general").model.front_end, brief=True)
    found = heads.measure(front_end(draw(LAYOUTS[0], scenes)[None]).in_32_bits())
    for measure, level in zip(np.asarray(found)[:, :, 0, 0], levels.T, strict=True):
        slope, offset = np.polyfit(level, measure, 1)
        assert 0.8 < slope < 1.2
        assert abs(measure - slope * level - offset).max() < 0.25


def by_analogy(rows):
    """Takes the sets of three rows. The first candidate is the last set, and the others differ."""
    right = rows[-1]
    sets = np.array([*rows, *(right ^ (np.arange(9) == k) for k in range(7))])
    filled, members = jnp.float32(sets[..., None]), jnp.ones((1, 9, 1))
    return np.asarray(Analogy().init_with_output(KEY, filled, members)[0])[:, 0, 0]


@pytest.mark.parametrize("combine", [np.bitwise_or, np.bitwise_xor, lambda a, b: a & ~b])
def test_analogy_follows_any_rule_on_sets_without_training(combine):
    pairs = np.random.default_rng(1).random((3, 2, 9)) < 0.5
    scores = by_analogy([x for a, b in pairs for x in (a, b, combine(a, b))])
    assert scores[0] == 0
    assert scores[1:].max() < -1


def test_analogy_has_no_opinion_on_unrelated_sets():
    assert np.ptp(by_analogy(list(np.random.default_rng(1).random((9, 9)) < 0.5))) < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("anonymous", [True, False])
def test_an_anonymous_gate_cannot_tell_one_attribute_from_another(anonymous):
    values = np.random.default_rng(0).normal(size=(16, 1, 1)).astype(np.float32)
    features = jnp.concatenate([values, values + 3], axis=1)
    inputs = features, np.eye(2, dtype=np.float32), np.zeros((1, 2), np.float32)
    (scores, _), _ = RowInvariants(8, anonymous=anonymous).init_with_output(KEY, *inputs)
    assert np.allclose(scores[:, 0], scores[:, 1], atol=1e-4) == anonymous


@pytest.mark.slow
@pytest.mark.parametrize("relations", [16, 20])
def test_an_even_start_has_a_relation_in_each_cell_of_a_grid(relations):
    inputs = jnp.zeros((16, 1, 1)), np.ones((1, 1), np.float32), np.zeros((1, 1), np.float32)
    forms = RowInvariants(relations, even_start=True).init(KEY, *inputs)["params"]["forms"]
    assert np.histogram2d(*forms[:, :2].T, bins=4, range=[(-1, 1)] * 2)[0].min() == 1
