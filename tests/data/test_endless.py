"""`data.endless` gives new problems at every step, none of them held out, and resumes exactly."""

from unittest import mock

import numpy as np
import pytest
from tiny_runs import CONFIG, TINY, arrays, train

import scl_jax
from data_builders.raven import check
from data_builders.raven.problem import Problem
from data_builders.raven.scenes import ATTRIBUTES, RULES
from scl_jax.data import Geometry, generated, register_dataset
from scl_jax.data.registry import DATASETS

pytestmark = pytest.mark.usefixtures("brief")


def batches(**settings):
    overrides = {name.replace("__", "."): value for name, value in settings.items()}
    trainer = scl_jax.make_trainer(scl_jax.load_config(TINY, overrides | {"data.endless": True}))
    found = list(trainer.batches(trainer.init()))
    return {key: np.concatenate([batch[key] for batch in found]) for key in found[0]}


def test_no_problem_comes_twice_and_each_is_sound_and_like_a_stored_one():
    found, stored = batches(), scl_jax.prepare(scl_jax.load_config(TINY)).split("train")
    assert len({x.tobytes() for x in found["objects"]}) == 12 * 8 > stored.count
    assert set(found["layout"]) == {0, 1}
    like = stored.read(np.arange(1))
    assert {k: (x.dtype, x.shape[1:]) for k, x in found.items()} == {
        k: (x.dtype, x.shape[1:]) for k, x in like.items() if k != "id"
    }
    for row in range(12 * 8):
        assert check(Problem.from_arrays({key: x[row] for key, x in found.items()})).is_sound


@pytest.mark.slow
def test_the_seed_decides_the_problems_and_the_workers_do_not():
    alone = batches(data__workers=1)
    np.testing.assert_equal(batches(data__workers=2), alone)
    assert not np.array_equal(batches(seed=1)["objects"], alone["objects"])


@pytest.mark.slow
def test_a_run_resumes_exactly_and_has_the_usual_test_set(tmp_path):
    whole = train(tmp_path / "whole", data__endless=True)

    def stop(step, _):
        if step == 8:
            raise KeyboardInterrupt
        return {}

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "parts", [stop], data__endless=True)
    assert train(tmp_path / "parts", data__endless=True)["resumed_from_step"] == 4
    np.testing.assert_equal(arrays(tmp_path / "parts"), arrays(tmp_path / "whole"))
    assert whole["data"]["fingerprint"] == train(tmp_path / "usual")["data"]["fingerprint"]
    assert "endless" in whole["data"]["source"]


def test_what_is_kept_from_training_stays_out():
    found = batches(data__held_out="color,Progression", data__mask_context=True)
    of_color = set(found["rules"][:, 0, ATTRIBUTES.index("color")])
    assert of_color == set(range(len(RULES))) - {RULES.index("Progression")}
    assert (found["panels"][:, :8] == 255).all()
    assert (found["panels"][:, 8:] < 255).any(axis=(1, 2, 3)).all()


def test_layouts_can_come_first():
    layouts = batches(train__first_layouts="2x2", train__first_steps=6)["layout"]
    assert (set(layouts[: 6 * 8]), set(layouts[6 * 8 :])) == ({1}, {0, 1})


def few_problems(kinds):
    """Each has one of so many greys in its context, and two candidates in either order."""

    def problem(rng):
        greys = np.array([2 + rng.integers(kinds), *rng.permutation([0, 255])], np.uint8)
        return {"panels": np.tile(greys[:, None, None], (1, 4, 4)), "target": greys[1:].argmax()}

    register_dataset("few", generated(problem, Geometry(1, 2, 2)))
    settings = {"data.name": "few", "data.problems_per_layout": 100, "data.image_size": 4}
    return scl_jax.load_config("configs/raven.py", settings)


def greys_in(problems):
    return {int(example["panels"][0, 0, 0]) for example in problems}


@mock.patch.dict(DATASETS)
def test_a_problem_that_equals_a_held_out_one_is_replaced():
    config = few_problems(kinds=40)
    held_out = greys_in(scl_jax.dataset(config, "val")) | greys_in(scl_jax.dataset(config, "test"))
    assert greys_in(scl_jax.dataset(config, "train")) & held_out  # So it does happen.
    endless = scl_jax.dataset(config, "train", endless=True)
    seen = set().union(*(greys_in(endless.epoch(number)) for number in range(5)))
    assert seen == set(range(2, 42)) - held_out

    with pytest.raises(scl_jax.UserError, match="finds no new problem"):
        scl_jax.dataset(few_problems(kinds=2), "train", endless=True)[0]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("data.source=somewhere", "for generated data"),
        ("data.placement=device", "Unset data.placement"),
        ("train.share=0.5", "Unset train.share"),
    ],
)
def test_settings_that_cannot_go_with_it_are_refused(setting, cause, tmp_path, refused):
    flags = CONFIG, "--config.data.endless=True", f"--workdir={tmp_path}"
    assert cause in refused(*flags, f"--config.{setting}")
