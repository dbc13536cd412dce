"""Every array that the authors' code gave is reproduced, in each form of the encoder."""

import functools

import flax.linen as nn
import numpy as np
import pytest
import reference_data
import torch_twin
from scl_cases import FORMS, assert_trees_close, losses, training_pass

import scl_jax
from scl_jax.models import SCL
from scl_jax.runtime import machine
from scl_jax.storage.torch_checkpoint import to_variables

OFFICIAL = reference_data.FOLDER / "official-scl"
GRADIENT_TOLERANCE = 1.5e-2
LOSS_TOLERANCES = (1e-5, 1e-4, 2e-2, 2e-2)


def expected_tree(expected, prefix):
    return to_variables({k[len(prefix) :]: expected[k] for k in expected if k.startswith(prefix)})


def with_inner_arrays(model, variables, panels):
    """The attributes are read where they are used: the C kernels make them without a module."""
    inner = {}

    def record(method, args, kwargs, context):
        result = method(*args, **kwargs)
        if context.method_name == "__call__" and context.module.path == ("encoder",):
            inner["maps"] = result
        if context.method_name == "__call__" and context.module.path == ("feature_residual",):
            inner["attributes"] = args[0]
        return result

    with nn.intercept_methods(record):
        return model.apply(variables, panels), inner


@pytest.mark.slow
@reference_data.needed
@pytest.mark.parametrize("form", FORMS)
def test_the_authors_arrays_are_reproduced(form):
    expected = dict(np.load(OFFICIAL / "expected.npz"))
    variables = to_variables(np.load(OFFICIAL / "weights.npz"))
    model, panels, target = SCL(encoder=form), expected["panels"], expected["target"].astype("i4")
    outputs, inner = machine.jit(functools.partial(with_inner_arrays, model))(variables, panels)
    found = {
        "eval/conv": inner["maps"][0].reshape(16, 32, 10, 10),
        "eval/attributes": inner["attributes"],
        "eval/features": outputs.features,
        "eval/relations": outputs.relations,
    }
    assert_trees_close(found, {key: expected[key] for key in found}, 1e-5)
    np.testing.assert_allclose(outputs.scores, expected["eval/logits"], rtol=0, atol=1e-5)

    gradients, (scores, stats) = training_pass(model, variables, panels, target)
    np.testing.assert_allclose(scores, expected["train/logits"], rtol=0, atol=1e-5)
    assert_trees_close(stats, expected_tree(expected, "stats/")["batch_stats"], 1e-5)
    theirs = expected_tree(expected, "grad/")["params"]
    for name, block in theirs["encoder"].items():  # BatchNorm cancels a bias: theirs is noise.
        assert abs(block.pop("bias")).max() < 1e-4
        assert not gradients["encoder"][name].pop("bias").any()
    assert_trees_close(gradients, theirs, GRADIENT_TOLERANCE, floor=1e-6)

    found = losses({"machine.encoder": form}, variables, {"panels": panels, "target": target}, 4)
    print(form, "losses, against the authors':", found / expected["train/losses"] - 1)
    np.testing.assert_array_less(abs(found / expected["train/losses"] - 1), LOSS_TOLERANCES)


@pytest.mark.slow
@reference_data.needed
def test_the_tolerances_are_what_float32_allows():
    """Adam's first steps are the gradients' signs, so one rounding sends a run another way."""
    expected = dict(np.load(OFFICIAL / "expected.npz"))
    params = to_variables(np.load(OFFICIAL / "weights.npz"))["params"]
    exact, rounded = (
        list(torch_twin.train(model, expected["panels"], expected["target"], 4))
        for model in (torch_twin.network(params, 160, noise) for noise in (0, 2**-24))
    )
    theirs = torch_twin.in_torch_order(expected_tree(expected, "grad/")["params"])
    pairs = zip(theirs, exact[0][2], strict=True)
    error = max(abs(a - b).max() / abs(b).max() for a, b in pairs if abs(b).max() > 1e-5)
    exact, rounded = (np.array([step[0] for step in run]) for run in (exact, rounded))
    print(f"The authors' gradients are {error:.1e} from float64's.")
    print("Their losses, against float64's:", expected["train/losses"] / exact - 1)
    print("float64's, after one float32 rounding of the weights:", rounded / exact - 1)
    assert error > GRADIENT_TOLERANCE / 3
    assert abs(rounded / exact - 1).max() > LOSS_TOLERANCES[-1] / 4


@pytest.mark.slow
@reference_data.needed
@pytest.mark.parametrize("prefix", ["", "module."])
def test_the_authors_checkpoint_loads(prefix, tmp_path):
    torch = pytest.importorskip("torch")
    saved = torch.load(OFFICIAL / "checkpoint.pth", weights_only=True)
    saved["model"] = {prefix + key: value for key, value in saved["model"].items()}
    torch.save(saved, tmp_path / "best.PTH")
    expected = np.load(OFFICIAL / "expected.npz")
    scores = scl_jax.load(tmp_path / "best.PTH").outputs(expected["panels"][0]).scores
    np.testing.assert_allclose(scores, expected["eval/logits"][0], rtol=0, atol=1e-5)
