"""A trained CAN as a function of a typed text."""

import logging
from typing import Any, cast

import jax
import numpy as np

from data_builders.errors import UserError
from scl_jax import machine
from scl_jax.can.tasks import LabelTask, SequenceTask
from scl_jax.solver import Solver
from scl_jax.weights import Weights

logger = logging.getLogger(__name__)


class TextSolver(Solver):
    """What `scl_jax.load` returns for a model of texts or molecules."""

    def __init__(self, weights: Weights, brief: bool = False) -> None:
        super().__init__(weights, brief)
        self._task = cast(SequenceTask | LabelTask, self.task)
        self.model = self._task.model
        self._answer = machine.jit(self._task.answer, brief)

    def __call__(self, text: str) -> dict[str, Any]:  # type: ignore[override]
        """Returns the `input`, and the `answer` or each label's `probabilities`."""
        if not isinstance(text, str):
            raise UserError(f"This model takes a text, not {type(text).__name__}.")
        batch = self._task.typed(text)
        if batch["inputs_cut"][0]:
            logger.warning("The model reads only the first %d tokens.", batch["inputs"].shape[1])
        if batch["with_unknown_tokens"][0]:
            logger.warning("%r has tokens that the model never saw.", text)
        prediction = jax.device_get(self._answer(self.variables, batch))
        return {"input": text} | self._task.shown({key: x[0] for key, x in prediction.items()})

    def outputs(self, panels: Any) -> Any:
        raise UserError("This model takes a text, not panels.")

    def example(self) -> dict[str, Any]:
        width = len(self.weights.assets["labels"]) or 1
        return {"inputs": np.ones((1, 1), np.int32), "targets": np.ones((1, width), np.int32)}
