"""The TFDS builder for `assorted`, the mixture of generated items that `scl_open` learns from."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tensorflow_datasets as tfds

from data_builders.common.puzzles import PuzzleBuilder, Series, npz_files
from data_builders.common.shards import puzzle_features
from data_builders.figures import generator, loose
from data_builders.figures.drawing import SIDE, draw
from data_builders.figures.labels import rules_that_hold
from scl_jax.core.examples import Example
from scl_jax.core.geometry import STANDARD
from scl_jax.core.panels import converted

DESCRIPTION = """\
Generated matrix tests for training, in colour. Each example has a 3 x 3 item, and under `small_` \
a 2 x 2 item. `holds` says which rules are true of it, by attribute, rule and direction."""

PROBLEMS = 10_000

_FIRST_SEED = 2**40  # Far past the seeds that anybody gives `figures`, so that no item is in both.
_HELD_OUT = 40  # One example in so many is for validation, and another for the test.
_ASKEW = 0.25  # So many items are out of register.

Generators = Sequence[generator.FiguresGenerator]


class Assorted(PuzzleBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Items of `figures` with both kinds of wrong answers, and loose items, in turn.

    Args:
      seed: As for `FiguresGenerator`, and so are `rules` and `families`.
      image_size: The side of the stored panels.
      problems: The number of examples, in all the splits together.
      data_dir: As in TFDS.
      workers: The number of processes. 0 means every core that the work is worth.
      **tfds_options: Any `version` and `file_format`, which TFDS passes on.
    """

    SPAN, PER_WORKER = 500, 150

    def __init__(
        self,
        seed: int = 0,
        *,
        rules: Sequence[str] = (),
        families: Sequence[str] = (),
        image_size: int = SIDE,
        problems: int | None = None,
        data_dir: str | Path | None = None,
        workers: int = 0,
        **tfds_options: Any,
    ) -> None:
        chosen: dict[str, Any] = {"rules": rules, "families": families}
        plain = generator.FiguresGenerator(seed, **chosen)
        balanced, people, varied = _generators(seed, **chosen)
        large = balanced, varied, people, balanced, varied, people, varied
        balanced, people, varied = _generators(seed, matrix="2x2", candidates=6, **chosen)
        small = balanced, varied, people
        self.image_size = image_size
        about = plain.describe().replace("figures, 3 x 3, 8 candidates", "assorted figures")
        self.notice = {"data": about, "revision": loose.REVISION}
        example = functools.partial(_example, large, small, image_size)
        count = problems or PROBLEMS
        self.series = [Series(count, example, functools.partial(npz_files, example), _split_of)]
        identity = plain.identity | {"count": count, "loose": loose.REVISION}
        super().__init__(f"generated_{image_size}", identity, data_dir, workers, **tfds_options)

    def _info(self) -> tfds.core.DatasetInfo:
        labels = self.series[0].example(0)
        del labels["id"], labels["target"]
        info = self._described(DESCRIPTION, puzzle_features(labels))
        geometry = dataclasses.asdict(STANDARD)
        info.metadata["assets"] = {"data": self.name, "geometry": geometry, "colour": True}
        return info


def _generators(seed: int, **settings: Any) -> Generators:
    first = _FIRST_SEED + 3 * seed
    return (
        generator.FiguresGenerator(first, **settings),
        generator.FiguresGenerator(first + 1, distractors="people", **settings),
        loose.LooseGenerator(first + 2, **settings),
    )


def _split_of(number: int) -> str:
    return {1: "val", 2: "test"}.get(number % _HELD_OUT, "train")


def _out_of_register(rng: np.random.Generator, panels: np.ndarray) -> np.ndarray:
    """Now and then, shifts and scales each panel a little, as if it were cut from a page."""
    if rng.random() > _ASKEW:
        return panels
    strength, moved = rng.uniform(0.3, 1), []
    for panel in panels:
        zoom = 1 + strength * rng.uniform(-0.04, 0.04)
        shift = (1 - zoom) * SIDE / 2 + strength * rng.uniform(-2.5, 2.5, (2, 1))
        matrix = np.hstack([zoom * np.eye(2), shift])
        moved.append(cv2.warpAffine(panel, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE))
    return np.stack(moved)


def _example(large: Generators, small: Generators, side: int, number: int) -> Example:
    # The count of blocks moves the held-out numbers on through all the generators.
    turn = number + number // _HELD_OUT
    item, other = (x[turn % len(x)].item(number) for x in (large, small))
    rng = np.random.default_rng(number)
    return {
        "id": f"{number}_{_split_of(number)}.npz",
        "panels": converted(_out_of_register(rng, draw(item)), side),
        "target": item.target,
        "holds": rules_that_hold(item).astype(np.int8),
        "small_panels": converted(_out_of_register(rng, draw(other)), side),
        "small_target": np.array([other.target], np.int32),
        "small_holds": rules_that_hold(other).astype(np.int8),
    }
