"""`assorted` has fresh, labelled items of both sizes, and `scl_open` learns from it."""

import numpy as np
import pytest

import scl_jax
from data_builders.figures import FiguresGenerator, draw
from data_builders.figures.families import FAMILIES
from data_builders.figures.labels import labels_of, readings_of
from data_builders.figures.loose import LooseGenerator
from scl_jax.data.compaction import Descriptors
from scl_jax.tasks import open_puzzles


def config_of(**settings):
    sizes = {"data.problems_per_layout": 10, "data.workers": 1, "train.batch_size": 4}
    return scl_jax.load_config("configs/figures.py:open", sizes | settings)


@pytest.mark.parametrize("matrix", ["3x3", "2x2"])
def test_a_loose_items_rules_hold_and_its_candidates_differ(matrix):
    generator = LooseGenerator(matrix=matrix, candidates=6)
    for item in map(generator.item, range(40)):
        candidates = item.levels[item.geometry.context :]
        assert len(np.unique(candidates, axis=0)) == 6
        ruled = [k for k, x in enumerate(item.variables) if x.rule]
        assert ruled and all(
            readings_of(item, k) for k in ruled if item.variables[k].scale.kind != "nominal"
        )
        assert draw(item, 32).shape == (item.geometry.panels, 32, 32, 3)


def test_a_loose_item_has_nothing_that_is_withheld():
    generator = LooseGenerator(rules="-Union", families="-star")
    for item in map(generator.item, range(60)):
        assert "Union" not in [x.rule.name for x in item.variables if x.rule]
        values = [value for x in item.variables for value in x.values]
        assert "star" not in [getattr(value, "family", "") for value in values]


def test_the_label_families_has_only_outlines_that_a_panel_shows():
    generator, unshown = FiguresGenerator(matrix="2x2", candidates=4, rules="outline,1"), 0
    for item in map(generator.item, range(30)):
        looks = [item.look(k, x) for k in range(len(item.layers)) for x in item.levels.tolist()]
        if all(look.figure.family for look in looks):
            labelled = {
                x for x, is_it in zip(FAMILIES, labels_of(item)["families"], strict=True) if is_it
            }
            assert labelled == {look.figure.family for look in looks}
            unshown += labelled != frozenset().union(*(x.families for x in item.layers))
    assert unshown


def test_an_example_has_two_items_and_shares_none_with_figures():
    example = scl_jax.dataset(config_of())[0]
    assert (len(example["panels"]), len(example["small_panels"])) == (16, 9)
    assert example["holds"].any() and example["small_holds"].any()
    assert not np.array_equal(example["panels"], draw(FiguresGenerator().item(0)))


def test_descriptors_come_back_from_the_cache_only_for_their_own_split():
    form, batch = Descriptors(), {"target": np.arange(3), "found": (np.ones((3, 2), np.float16),)}
    data = form.apply([batch, batch], 6, most_bytes=1000)
    form.keep("one split", data)
    np.testing.assert_equal(form.recall("one split", batch), data)
    assert data["target"].tolist() == [0, 1, 2, 0, 1, 2]
    assert form.recall("another", batch) is None and form.apply([batch], 3, most_bytes=1) is None


@pytest.mark.slow
def test_a_run_learns_and_its_weights_take_another_matrix(tmp_path):
    config = config_of(**{"train.steps": 40, "train.warmup_steps": 5, "train.log_every": 5})
    config.train.optimizer = "adamw"
    results = scl_jax.train(config, tmp_path)
    assert results["final_loss"] < 3 and "accuracy_2x2" in results["test"]
    other = scl_jax.load_config("configs/figures.py:2x2", {"data.problems_per_layout": 20})
    report = scl_jax.evaluate(scl_jax.load(tmp_path), scl_jax.prepare(other))
    assert (report["count"], report["warnings"]) == (4, [])


def test_augmentations_are_refused():
    task = open_puzzles.OpenTask(scl_jax.models.SCLOpen(), augmentations=("mirror",))
    with pytest.raises(scl_jax.UserError, match=r"takes no train\.augment"):
        task.examples(None)
