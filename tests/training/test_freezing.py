"""`train.freeze` leaves parts as they are, bit for bit, and trains the rest."""

import itertools

import flax.linen as nn
import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from tiny_runs import TINY, train

import scl_jax
from scl_jax.core.errors import UserError
from scl_jax.training.finetuning import Frozen

pytestmark = pytest.mark.usefixtures("brief")
SMALL = {"data.layouts": ("Center",), "data.problems_per_layout": 10, "train.batch_size": 4}


def unchanged_and_changed(config, steps=2):
    trainer = scl_jax.make_trainer(config)
    state = trainer.init()
    # Adding an update of zero would turn a negative zero into a positive one.
    state = state.replace(variables=jax.tree.map(lambda x: x * (2 * (x != 0) - 1), state.variables))
    before = flatten_dict(jax.device_get(state.variables), sep="/")
    for batch in itertools.islice(trainer.batches(state), steps):
        state, _ = trainer.step(state, batch)
    after = flatten_dict(jax.device_get(state.variables), sep="/")
    same = {name for name in before if before[name].tobytes() == after[name].tobytes()}
    return same, before.keys() - same


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        *({"train.optimizer": name} for name in ("adamw", "adam", "soap", "len_sgd")),
        {"train.micro_batches": 2, "train.precision": "float16"},
        {"machine.parallel": "pmap"},
    ],
    ids=str,
)
def test_a_frozen_part_keeps_its_bits_and_its_statistics(settings):
    config = scl_jax.load_config(TINY, settings | {"train.freeze": "BatchNorm_0"})
    same, changed = unchanged_and_changed(config)
    assert changed == {"params/Dense_0/kernel"}
    assert {name.split("/")[0] for name in same} == {"params", "batch_stats"}


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["native", "plain"])
def test_parts_of_scl_can_be_frozen_in_its_fast_form_too(encoder):
    settings = SMALL | {"model.name": "scl", "model.relations": 1, "data.image_size": 32}
    settings |= {"machine.encoder": encoder, "train.freeze": "encoder,attributes,scorer.dense_0"}
    same, changed = unchanged_and_changed(scl_jax.load_config("configs/raven.py", settings))
    frozen = ("encoder/", "attributes/", "scorer/dense_0/")
    assert not [name for name in changed if name.partition("/")[2].startswith(frozen)]
    assert "batch_stats/encoder/blocks_0/mean" in same
    assert {"params/objects/dense_0/kernel", "params/scorer/dense_1/kernel"} <= changed


def test_a_frozen_part_runs_as_in_evaluation_and_gets_no_gradient():
    class Part(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return nn.Dropout(0.5)(nn.BatchNorm(not train)(x), deterministic=not train)

    class Whole(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return nn.Dense(1, name="partner")(Part(name="part")(x, train)).sum()

    x, model = np.arange(8.0).reshape(4, 2), Whole()
    variables = model.init(jax.random.key(0), x, False)

    def loss(variables):
        return model.apply(variables, x, True, rngs={"dropout": jax.random.key(1)}, mutable=True)[0]

    value, gradients = jax.value_and_grad(Frozen(("part",)).within(loss))(variables)
    assert value == pytest.approx(model.apply(variables, x, False))
    assert value != pytest.approx(loss(variables))
    assert not any(x.any() for x in jax.tree.leaves(gradients["params"]["part"]))
    assert gradients["params"]["partner"]["kernel"].all()


def test_a_run_counts_what_is_frozen_and_resumes_only_so(tmp_path):
    assert train(tmp_path, train__freeze="Dense_0")["frozen_parameters"] == 64 * 8
    with pytest.raises(UserError, match=r"was made with train\.freeze"):
        train(tmp_path)


@pytest.mark.parametrize(
    ("parts", "cause"), [("Dense", "Did you mean 'Dense_0'"), ("Dense_0,BatchNorm_0", "every part")]
)
def test_a_wrong_part_is_refused_and_can_be_put_right_in_the_same_folder(parts, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        train(tmp_path, train__freeze=parts)
    assert train(tmp_path, train__freeze="Dense_0")["steps"] == 12
