"""The task of picking the candidate that completes a matrix."""

import dataclasses
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Key, UInt8

from data_builders.raven.layouts import nameable
from scl_jax.core.errors import UserError
from scl_jax.core.examples import ABSENT
from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.core.panels import resize
from scl_jax.data import augment
from scl_jax.data.breakdowns import Group
from scl_jax.data.patches import NUMBERS
from scl_jax.data.registry import PIXEL_AUGMENTATIONS, find_dataset
from scl_jax.data.split import Batch, Split
from scl_jax.models.outputs import Outputs, as_outputs
from scl_jax.models.protocols import AdaptsOptimizer, HasFrontEnd
from scl_jax.models.registry import Loss, Measures
from scl_jax.runtime import machine
from scl_jax.tasks.task import Metrics, Variables

_INPUTS = ("panels", "descriptors", "objects", "meta_matrix", "mesh_lines", "patches", NUMBERS)
_KEYED = ("rules", "objects", "triples")  # They tell problems of one name apart, at any side.
_MEASURED = "measured/"  # Among the predictions, before the name of one of the user's metrics.
_TAKEN = ("loss", "accuracy", "count", "skipped", "criterion", "split", "data", "warnings")
_BATCH_SIZE = 32  # Of a solver.


@dataclasses.dataclass
class PuzzleTask:
    """A `Task` for any model that scores candidates."""

    model: nn.Module
    custom_loss: Loss | None = None
    augmentations: tuple[str, ...] = ()
    criterion: str = "accuracy"
    geometry: Geometry = STANDARD
    measures: Measures | None = None

    def solver(self, variables: Variables, image_size: int, brief: bool) -> "PuzzleSolver":
        return PuzzleSolver(self, variables, image_size, brief)

    def examples(self, split: Split) -> Split:
        return split

    def optimizer(
        self, make: Callable[[float], optax.GradientTransformation]
    ) -> optax.GradientTransformation:
        if isinstance(self.model, AdaptsOptimizer):
            return self.model.adapt_optimizer(make(1.0))
        return make(1.0)

    def preprocess(self, batch: Batch) -> Batch:
        moves_pixels = set(self.augmentations) & set(PIXEL_AUGMENTATIONS)
        if moves_pixels or not isinstance(self.model, HasFrontEnd):
            return batch
        labels = {key: x for key, x in batch.items() if key != "panels"}
        return labels | {"descriptors": self.model.front_end(batch["panels"])}

    def augment(self, key: Key[Array, ""], example: Batch) -> Batch:
        return augment.augment(self.augmentations, key, example, self.geometry)

    def init(self, key: Key[Array, ""], batch: Batch) -> Variables:
        inputs, method = _entry(batch)
        return self.model.init(key, inputs, train=False, method=method)

    def outputs(self, variables: Variables, batch: Batch) -> Outputs:
        """Runs the model for evaluation."""
        return as_outputs(self._result(variables, batch))

    def loss(
        self, variables: Variables, batch: Batch, key: Key[Array, ""], progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Metrics, Variables]]:
        inputs, method = _entry(batch)
        mutable = [name for name in variables if name != "params"]
        result, changed = self.model.apply(
            variables, inputs, train=True, method=method, mutable=mutable, rngs={"dropout": key}
        )
        outputs = as_outputs(result)
        metrics = {"accuracy": (outputs.scores.argmax(-1) == batch["target"]).mean()}
        metrics |= {name: x.mean() for name, x in self._measured(result, batch).items()}
        if self.custom_loss is None:
            return cross_entropy(outputs, batch), (metrics, changed)
        loss = self.custom_loss(_for_user(result), batch)
        if not isinstance(loss, Mapping):
            return loss, (metrics, changed)
        terms = {f"loss/{name}": jnp.mean(term) for name, term in loss.items()}
        return jnp.asarray(sum(terms.values())), (metrics | terms, changed)

    def predict(self, variables: Variables, batch: Batch) -> Batch:
        labels = {key: x for key, x in batch.items() if key not in _INPUTS}
        result = self._result(variables, batch)
        measured = {_MEASURED + name: x for name, x in self._measured(result, batch).items()}
        scores = as_outputs(result).scores
        return labels | measured | {"log_probabilities": jax.nn.log_softmax(scores)}

    def groups(self, predictions: Mapping[str, np.ndarray], split: Split) -> Iterable[Group]:
        breakdown = find_dataset(split.dataset).breakdown if split.dataset else None
        return breakdown(predictions) if breakdown else ()

    def report(self, predictions: Mapping[str, np.ndarray], split: Split) -> Metrics:
        scores, target = predictions["log_probabilities"], predictions["target"]
        correct = scores.argmax(-1) == target
        report: dict[str, Any] = _tally(correct)
        report["loss"] = -float(scores[np.arange(len(target)), target].mean(dtype=np.float64))
        for key in (key for key in predictions if key.startswith(_MEASURED)):
            report[key.removeprefix(_MEASURED)] = float(predictions[key].mean(dtype=np.float64))
        report |= {"by_layout": {}, "by_rule": {}}
        for table, name, chosen in self.groups(predictions, split):
            rows = report.setdefault(table, {})
            if chosen.any():
                rows[name] = _tally(correct[chosen])
        by_rule = report["by_rule"].items()
        if rows := {name: x for name, x in by_rule if name in split.withheld}:
            report["by_withheld_rule"] = rows
        return report

    def describe(self, example: Batch, prediction: Batch) -> dict[str, Any]:
        scores = prediction["log_probabilities"]
        layout = nameable().get(example.get("layout", ABSENT))
        target, answer = example["target"], scores.argmax()
        labels = b"".join(example[key].tobytes() for key in _KEYED if key in example)
        return {
            "layout": layout.name if layout else "",
            "target": target,
            "answer": answer,
            "correct": int(answer == target),
            **{f"p{k}": f"{p:.6g}" for k, p in enumerate(np.exp(scores))},
            "key": f"k{zlib.crc32(labels):08x}",
        }

    def _result(self, variables: Variables, batch: Batch) -> Any:
        inputs, method = _entry(batch)
        return self.model.apply(variables, inputs, train=False, method=method)

    def _measured(self, result: Any, batch: Batch) -> dict[str, Float[Array, " batch"]]:
        """Returns the user's own metrics."""
        measured = self.measures(_for_user(result), batch) if self.measures else {}
        for name, values in measured.items():
            if name in _TAKEN or name.startswith("by_"):
                raise UserError(f"A report has its own {name!r}. Give your metric another name.")
            if jnp.shape(values) != batch["target"].shape:
                raise UserError(
                    f"The metric {name!r} has the shape {jnp.shape(values)}. "
                    "Give one number for each problem, and not their mean."
                )
        return {name: jnp.asarray(values, jnp.float32) for name, values in measured.items()}


class PuzzleSolver:
    """Scores any number of puzzles, of any side.

    Attributes:
      scores_alone: If set, it also takes any number of candidates.
    """

    def __init__(self, task: PuzzleTask, variables: Variables, side: int, brief: bool) -> None:
        self._panels, self._variables, self._side = task.geometry.panels, variables, side
        self._context, self.scores_alone = task.geometry.context, False
        self._apply = machine.jit(task.outputs, brief)

    def __call__(self, panels: Any) -> Float[np.ndarray, "*batch candidate"]:
        return softmax(np.asarray(self.outputs(panels).scores))

    def checked(self, panels: Any) -> UInt8[np.ndarray, "*batch panel height width"]:
        panels = np.asarray(panels)
        count = panels.shape[-3] if panels.ndim >= 3 else 0
        fits = count > self._context if self.scores_alone else count == self._panels
        if panels.dtype != np.uint8 or not fits or not panels.size:
            wanted = f"uint8 (..., {self._panels}, side, side)"
            wanted += ", or with another number of candidates" * self.scores_alone
            raise UserError(f"Panels must be {wanted}, not {panels.dtype} {panels.shape}.")
        return panels

    def outputs(self, panels: Any) -> Outputs:
        panels = self.checked(panels)
        if panels.shape[-3] != self._panels:
            return self._with_any_count(panels)
        flat = panels.reshape(-1, *panels.shape[-3:])
        parts = [self._outputs(flat[k : k + _BATCH_SIZE]) for k in range(0, len(flat), _BATCH_SIZE)]
        return jax.tree.map(
            lambda *x: np.concatenate(x)[: len(flat)].reshape(*panels.shape[:-3], *x[0].shape[1:]),
            *parts,
        )

    def _with_any_count(self, panels: UInt8[np.ndarray, "*batch panel height width"]) -> Outputs:
        """Shows the model its usual number of candidates at a time, and repeats the last."""
        axis, count, context = panels.ndim - 3, panels.shape[-3], self._context
        usual = self._panels - context
        orders = [np.r_[:context, k : k + usual] for k in range(context, count, usual)]
        parts = [self.outputs(panels.take(x, axis, mode="clip")) for x in orders]

        def joined(*arrays: np.ndarray) -> np.ndarray:
            """The first keeps any values of the context."""
            later = [x.take(range(-usual, 0), axis) for x in arrays[1:]]
            length = arrays[0].shape[axis] - self._panels + count
            return np.concatenate([arrays[0], *later], axis).take(range(length), axis)

        return jax.tree.map(joined, *parts)

    def example(self) -> Batch:
        panels = np.zeros((1, self._panels, self._side, self._side), np.uint8)
        return {"panels": panels, "target": np.zeros(1, np.int32)}

    def _outputs(self, panels: UInt8[np.ndarray, "batch panel height width"]) -> Outputs:
        size = 1 if len(panels) == 1 else _BATCH_SIZE  # Only two shapes are ever compiled.
        padded = np.resize(resize(panels, self._side), (size, self._panels, self._side, self._side))
        return jax.device_get(self._apply(self._variables, {"panels": padded}))


def softmax(scores: Float[np.ndarray, "*batch candidate"]) -> Float[np.ndarray, "*batch candidate"]:
    """Returns the probabilities of scores on the host."""
    odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def cross_entropy(outputs: Outputs, batch: Mapping[str, Array]) -> Float[Array, ""]:
    """The mean softmax cross-entropy of the right candidate."""
    return optax.softmax_cross_entropy_with_integer_labels(outputs.scores, batch["target"]).mean()


def _for_user(result: Any) -> Any:
    return result if isinstance(result, Mapping) else as_outputs(result)


def _entry(batch: Batch) -> tuple[Any, str | None]:
    if "patches" in batch:
        return batch["patches"], None
    return (batch["panels"], None) if "panels" in batch else (batch["descriptors"], "reason")


def _tally(correct: Bool[np.ndarray, " problem"]) -> dict[str, Any]:
    return {"accuracy": float(correct.mean()), "count": len(correct)}
