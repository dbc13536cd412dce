"""What the training loop needs to know about a kind of problem."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from jaxtyping import Array, Float, Key

from scl_jax.data.dataset import Batch

Variables = Mapping[str, Any]
Metrics = dict[str, Any]


class Task(Protocol):
    """A model with its loss, prediction and metrics. All but the last two run under `jit`.

    Attributes:
      criterion: The entry of a report that picks the best checkpoint. Higher is better.
    """

    criterion: str

    def preprocess(self, batch: Batch) -> Batch:
        """Does the work that needs no weights, so that it can be done once."""

    def augment(self, key: Key[Array, ""], example: Batch) -> Batch:
        """Changes one training example at random."""

    def init(self, key: Key[Array, ""], batch: Batch) -> Variables:
        """Returns new variables, with the trained ones under `params`."""

    def loss(
        self, variables: Variables, batch: Batch, key: Key[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Metrics, Variables]]:
        """Returns the mean loss, other means to log, and the collections that changed."""

    def predict(self, variables: Variables, batch: Batch) -> Batch:
        """Returns, for each example, the prediction and the labels that `report` needs."""

    def report(self, predictions: Mapping[str, np.ndarray]) -> Metrics:
        """Returns `count` and the task's measures, from the predictions for a split."""

    def describe(self, example: Batch, prediction: Batch) -> dict[str, Any]:
        """Returns one example's cells in a file of predictions."""
