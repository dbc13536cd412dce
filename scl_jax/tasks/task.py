"""What the training loop needs to know about a kind of problem."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np
import optax
from jaxtyping import Array, Float, Key

from scl_jax.data.registry import Group
from scl_jax.data.split import Batch, Split

Variables = Mapping[str, Any]
Metrics = dict[str, Any]
# Called at each validation with the step and the variables. Its numbers are logged.
Callback = Callable[[int, Variables], Mapping[str, float]]


@runtime_checkable
class Task(Protocol):
    """A model with its loss, prediction and metrics. `preprocess` to `predict` are compiled.

    Attributes:
      criterion: The entry of a report that picks the best checkpoint. Higher is better.
    """

    criterion: str

    def examples(self, split: Split) -> Split:
        """Does on the host what turns stored examples into arrays."""

    def optimizer(
        self, make: Callable[[float], optax.GradientTransformation]
    ) -> optax.GradientTransformation:
        """Returns the optimiser. `make` gives one that acts on a share of the steps."""

    def preprocess(self, batch: Batch) -> Batch:
        """Does the work that needs no weights, so that it can be done once."""

    def augment(self, key: Key[Array, ""], example: Batch) -> Batch:
        """Changes one training example at random."""

    def init(self, key: Key[Array, ""], batch: Batch) -> Variables:
        """Returns new variables, with the trained ones under `params`."""

    def loss(
        self, variables: Variables, batch: Batch, key: Key[Array, ""], progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Metrics, Variables]]:
        """Returns the mean loss, other means to log, and the collections that changed.

        `progress` is the share of the run that is done.
        """

    def predict(self, variables: Variables, batch: Batch) -> Batch:
        """Returns, for each example, the prediction and the labels that `report` needs."""

    def report(self, predictions: Mapping[str, np.ndarray], split: Split) -> Metrics:
        """Returns `count` and the task's measures, from the predictions for a split."""

    def describe(self, example: Batch, prediction: Batch) -> dict[str, Any]:
        """Returns one example's cells in a file of predictions."""


@runtime_checkable
class BreaksDown(Protocol):
    """A task whose reports have groups of examples. A file of predictions then names them."""

    def groups(self, predictions: Mapping[str, np.ndarray], split: Split) -> Iterable[Group]:
        """Yields each group's table, its name and its examples."""


@runtime_checkable
class AnswersTexts(Protocol):
    """A task whose questions are texts, so that a `Solver` can answer one that was typed."""

    def typed(self, text: str) -> Batch:
        """Returns one text as a batch, and warns of what the model cannot read in it."""

    def answer(self, variables: Variables, batch: Batch) -> Batch:
        """Predicts from the inputs alone."""

    def shown(self, prediction: Batch) -> dict[str, Any]:
        """Returns one prediction in words."""

    def blank_batch(self) -> Batch:
        """Returns a batch from which `init` can tell the shapes of the variables."""
