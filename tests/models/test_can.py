"""CAN's mathematics, and its invariances."""

import jax
import numpy as np
import pytest
import scipy.special
import scipy.stats

from scl_jax.config import load_config, resolve
from scl_jax.models.can import CAN, CANClassifier, CANRaven, sequences
from scl_jax.models.can.levels import PrimitiveAttention
from scl_jax.models.can.network import kl_from_prior
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.tasks import measures
from scl_jax.tasks.objective import beta
from scl_jax.training.stepper import make_stepper

INPUTS = np.array([[4, 5, 6, 0], [7, 4, 0, 0]], np.int32)
TARGETS = np.array([[5, 6, 7, 4, 2], [4, 4, 2, 0, 0]], np.int32)
SMALL = {"width": 8, "levels": 2, "primitives": 5, "heads": 2, "latent": 3}
pytestmark = pytest.mark.usefixtures("brief")


def weights(model, *arguments):
    """Random ones, with none at zero."""
    keys, rng = dict.fromkeys(("params", "dropout"), jax.random.key(0)), np.random.default_rng(1)
    shapes = jax.eval_shape(lambda *x: model.init(keys, *x, method="terms"), *arguments)
    return jax.tree.map(lambda x: np.float32(rng.normal(0, 0.6, x.shape)), shapes)


def test_primitive_attention_matches_numpy():
    rng = np.random.default_rng(0)
    x, e, q, k, v = (np.float32(rng.normal(size=(n, 4))) for n in (3, 6, 4, 4, 4))
    params = {"query": {"kernel": q}, "key": {"kernel": k}, "value": {"kernel": v}}
    expected = [
        sum(
            a * (e_k @ v)
            for a, e_k in zip(scipy.special.softmax(e @ k @ (x_i @ q) / 2), e, strict=True)
        )
        for x_i in x
    ]
    found = machine.jit(PrimitiveAttention().apply)({"params": params}, x, e)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_kl_term_matches_numerical_integration():
    means, spreads, z = (
        np.float32([0.5, -1, 0]),
        np.float32([0.3, 1, 2]),
        np.linspace(-20, 20, 40001),
    )
    q, p = scipy.stats.norm(means[:, None], spreads[:, None]), scipy.stats.norm()
    expected = (q.pdf(z) * (q.logpdf(z) - p.logpdf(z))).sum() * (z[1] - z[0])
    assert machine.jit(kl_from_prior)(means, 2 * np.log(spreads)) == pytest.approx(expected, 1e-5)


def test_beta_rises_and_then_holds():
    model = CAN(beta=0.5, anneal=0.2)
    found = [beta(model, jax.numpy.float32(x)) for x in (0, 0.1, 0.2, 1)]
    assert found == pytest.approx([0, 0.25, 0.5, 0.5])


@pytest.mark.slow
def test_decoding_is_causal_and_ignores_padding():
    model = CAN(**SMALL, tokens=9)
    variables, apply = weights(model, INPUTS, TARGETS), machine.jit(model.apply)
    logits, changed = apply(variables, INPUTS, TARGETS), TARGETS.copy()
    changed[:, 2] = 8
    later = apply(variables, INPUTS, changed)
    np.testing.assert_array_equal(later[:, :3], logits[:, :3])
    assert abs(later[:, 3] - logits[:, 3]).max(-1).min() > 1e-3
    padded = apply(variables, *(np.pad(x, ((0, 0), (0, 3))) for x in (INPUTS, TARGETS)))
    np.testing.assert_allclose(padded[:, :5], logits, atol=1e-4)


@pytest.mark.slow
def test_cached_decoding_picks_what_the_whole_pass_would():
    model = CAN(**SMALL, tokens=9)
    variables = weights(model, INPUTS, TARGETS)
    tokens = np.asarray(
        machine.jit(lambda v, x: sequences.greedy(model, v, x, 7))(variables, INPUTS)
    )
    best = 2 + machine.jit(model.apply)(variables, INPUTS, tokens)[..., 2:].argmax(-1)
    assert (tokens != 0).sum() > 7
    np.testing.assert_array_equal(best[tokens != 0], tokens[tokens != 0])


def test_the_switches_remove_what_they_name():
    def params(**settings):
        return weights(CAN(**SMALL, tokens=9, **settings), INPUTS, TARGETS)["params"]

    whole, baseline = params(), params(transformer=True)
    assert whole["primitives"].shape == (2, 2, 5, 8)
    assert params(hierarchy=False)["primitives"].shape == (2, 1, 5, 8)
    assert whole.keys() - params(variational=False).keys() == {"posterior", "inject"}
    assert whole.keys() - baseline.keys() == {"posterior", "inject", "primitives"}
    assert set(baseline["decoder_0"]) == {"own", "cross", "up", "down"}


@pytest.mark.slow
def test_an_alternating_step_leaves_the_other_half_unchanged():
    settings = {f"model.{key}": x for key, x in (SMALL | {"levels": 1}).items()}
    settings |= {"model.updates": "alternating", "train.optimizer": "adamw"}
    assets = {"vocabulary": {"kind": "words", "tokens": [""] * 9}, "data": "scan"}
    config = resolve(load_config("configs/can.py", settings))
    stepper, batch = (
        make_stepper(config, Devices(1), 10, assets=assets),
        {"inputs": INPUTS, "targets": TARGETS},
    )
    state = stepper.init(0, batch)
    for step in range(4):
        old = state.variables["params"]
        (state,), _ = stepper.on_batches([state], [batch])
        same = jax.tree.map(np.array_equal, old, state.variables["params"])
        moved = {name for name, tree in same.items() if not all(jax.tree.leaves(tree))}
        assert moved == ({"posterior"} if step % 2 else old.keys() - {"posterior"})


def test_a_missing_label_adds_nothing_to_the_loss():
    model, labels = (
        CANClassifier(**SMALL, variational=False, dropout=0.0, tokens=9, labels=2),
        np.int32([[1, -1], [-1, -1]]),
    )
    variables = weights(model, INPUTS, labels)
    terms = machine.jit(lambda *x: model.apply(*x, method="terms"))(variables, INPUTS, labels)
    logit = machine.jit(model.apply)(variables, INPUTS)[0, 0]
    np.testing.assert_allclose(terms.nll, [np.logaddexp(0, -logit), 0], atol=1e-5)


def test_the_raven_head_scores_each_candidate_alone_and_its_posterior_sees_no_index():
    model = CANRaven(**SMALL | {"levels": 1}, groups=2)
    x, target = np.random.default_rng(0).integers(0, 99, (1, 16, 2, 3), np.uint8), np.int32([3])
    variables, order = weights(model, x, target), np.array([3, 0, 7, 1, 6, 2, 5, 4])
    score = machine.jit(lambda v, x: model.apply(v, x, method="reason").scores)
    some = np.array([3, 3, 7, 1, 1, 1, 5, 0])
    np.testing.assert_allclose(
        score(variables, x[:, np.r_[:8, 8 + some]]), score(variables, x)[:, some], atol=1e-4
    )
    terms = machine.jit(
        lambda *x: model.apply(*x, method="terms", rngs={"dropout": jax.random.key(0)})
    )
    moved = terms(variables, x[:, np.r_[:8, 8 + order]], np.int32([0]))
    np.testing.assert_allclose(moved, terms(variables, x, target), atol=1e-4)


def test_the_measures_give_values_worked_by_hand():
    assert measures.exact_match(["a b", "a"], ["a b", "a b"]) == 0.5
    assert measures.bleu(["a b c d e"], ["a b c d f"]) == pytest.approx(
        (4 / 5 * 3 / 4 * 2 / 3 / 2) ** 0.25
    )
    assert measures.rouge_l(["the cat sat"], ["the old cat sat down"]) == pytest.approx(0.75)
    assert measures.roc_auc(np.array([3.0, 1, 1, 0, 9]), np.array([1, 1, 0, 0, -1])) == 3.5 / 4
    assert measures.roc_auc(np.array([3.0, 1]), np.array([1, -1])) is None
