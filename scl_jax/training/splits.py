"""A run's data: the dataset's three splits, and the feeds that take them to the devices."""

import dataclasses
import functools
import logging
import math
from typing import Any

from scl_jax.core.errors import unknown
from scl_jax.core.examples import SPLITS
from scl_jax.data.dataset import build_dataset
from scl_jax.data.endless import EndlessOrder, endless_split
from scl_jax.data.feeds import Feed, curriculum
from scl_jax.data.split import Split, geometry_of
from scl_jax.data.training_sets import ALL_TRAINED_ON, LEFT_OUT, TrainingSet, training_sets, unseen
from scl_jax.data.traits import traits_in
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.settings import Settings
from scl_jax.storage.weights import Weights
from scl_jax.tasks.open_puzzles import OpenTask
from scl_jax.tasks.puzzles import PuzzleTask
from scl_jax.tasks.registry import gets_colour
from scl_jax.tasks.task import Metrics, Task

# The shares of a device's memory that the splits may take.
_MEMORY_SHARES = {"train": 0.4, "val": 0.14, "test": 0.05}

logger = logging.getLogger(__name__)


class Splits:
    """Prepares a run's dataset, and keeps training problems out of its validation and test.

    Args:
      config: The run's settings.
      start: The weights of `train.init_from`. Their training problems are kept out too.

    Attributes:
      colour: Whether the model gets its panels in RGB.
      by_name: The stored splits.
      about: What a run's record and its results say of the data.
      traits: What some of the training problems have, such as dark paper.
      remarks: For each split, the entries that its reports get on the problems left out.
    """

    def __init__(self, config: Settings, start: Weights | None) -> None:
        self._settings, self._start = config.data, start
        self.dataset = build_dataset(config.data)
        self.assets = self.dataset.assets
        self.about: dict[str, Any] = self.dataset.describe()
        if config.data.endless:
            self.about["source"] += ", with endless training problems"
        self.colour, side = gets_colour(config.model["name"], self.assets), config.data.image_size
        if self.assets.get("colour") and not self.colour:
            logger.info("%s sees no colour, so the panels are turned grey.", config.model["name"])
        self.by_name = {name: self.dataset.split(name, side, self.colour) for name in SPLITS}
        self.traits = traits_in(self.by_name["train"], geometry_of(self.assets).context)
        self.remarks: dict[str, Metrics] = {"train": {}}
        for name in ("val", "test"):
            self.by_name[name], self.remarks[name] = self._unseen(self.by_name[name])
        if config.train.share < 1:
            for name in ("train", "val"):
                whole = self.by_name[name]
                self.by_name[name] = whole.thinned(math.ceil(config.train.share * whole.count))

    @functools.cached_property
    def training_sets(self) -> list[TrainingSet]:
        """The run's own set, and those behind its first weights. This reads every problem."""
        return [TrainingSet.of(self.dataset, self._settings), *self._sets_of_start()]

    def _sets_of_start(self) -> list[TrainingSet]:
        return training_sets(self._start.card) if self._start else []

    def _unseen(self, split: Split) -> tuple[Split, Metrics]:
        """Returns a split without any training problems, and what its reports must say of that."""
        if self.dataset.metadata.get("duplicates", {}).get("between_splits") == 0:
            own = TrainingSet.of(self.dataset, self._settings, with_questions=False)
            sets = [own, *self._sets_of_start()]
        else:
            sets = self.training_sets
        new, _ = unseen(self.dataset, split, sets)
        if not new.count:  # It is so in a check that a model can learn a few problems by heart.
            return split, {ALL_TRAINED_ON: True}
        left_out = split.count - new.count
        if not left_out:
            return new, {}
        logger.warning(f"Left out {left_out:,} training problems from the split {split.name}.")
        return new, {LEFT_OUT: left_out}


class Feeds:
    """Gives each split's feed by its name. The first call for a split may load all of it.

    Args:
      config: The run's settings.
      splits: The stored examples.
      task: It turns them into what its model takes.
      devices: Where the batches go.
      views: For a model that takes patches, the augmentations that need patches of their own.

    Attributes:
      example: The shapes of a batch of one example.
    """

    def __init__(
        self,
        config: Settings,
        splits: Splits,
        task: Task,
        devices: Devices,
        views: tuple[str, ...] | None,
    ) -> None:
        self._config, self._devices, self._views = config, devices, views
        stored = dict(splits.by_name)
        if config.data.endless:
            stored["train"], self._layouts = endless_split(
                splits.dataset, config.data, splits.colour
            )
        if type(task) not in (PuzzleTask, OpenTask):  # Others may change the examples unseen.
            stored = {name: dataclasses.replace(x, identity="") for name, x in stored.items()}
        self._splits = {name: task.examples(split) for name, split in stored.items()}
        self._preprocess = machine.jit(task.preprocess)
        self._feeds: dict[str, Feed] = {}
        self.example = Feed(self._splits["test"], self._preprocess, devices).example

    def __call__(self, split: str) -> Feed:
        if split not in self._splits:
            raise unknown("split", split, self._splits)
        if split not in self._feeds:
            self._feeds[split] = self._training() if split == "train" else self._evaluation(split)
        return self._feeds[split]

    def _training(self) -> Feed:
        data, train = self._config.data, self._config.train
        if data.endless:
            feed = self._feed("train", "stream", self._views)
            feed.order = EndlessOrder.of(train, self._layouts)
        else:
            feed = self._feed("train", data.placement, self._views)
            feed.order = curriculum(train, feed) or feed.order
        return feed

    def _evaluation(self, split: str) -> Feed:
        takes_patches = self._views is not None
        placement = self._config.data.placement
        if split == "test":  # It is read once, so it is worth holding only as patches.
            placement = "auto" if takes_patches else "stream"
        return self._feed(split, placement, views=() if takes_patches else None)

    def _feed(self, split: str, placement: str, views: tuple[str, ...] | None) -> Feed:
        share, workers = _MEMORY_SHARES[split], self._config.data.workers
        examples = self._splits[split]
        return Feed(examples, self._preprocess, self._devices, placement, share, workers, views)
