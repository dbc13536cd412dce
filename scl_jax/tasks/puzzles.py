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
from jaxtyping import Array, Bool, Float, Key

from data_builders.raven.layouts import nameable
from scl_jax.core.errors import UserError
from scl_jax.core.examples import ABSENT
from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.data import augment
from scl_jax.data.patches import NUMBERS
from scl_jax.data.registry import PIXEL_AUGMENTATIONS, Group, find_dataset
from scl_jax.data.split import Batch, Split
from scl_jax.models.outputs import Outputs, as_outputs
from scl_jax.models.protocols import AdaptsOptimizer, HasFrontEnd
from scl_jax.models.registry import Loss, Measures
from scl_jax.tasks.task import Metrics, Variables

_INPUTS = ("panels", "descriptors", "objects", "meta_matrix", "mesh_lines", "patches", NUMBERS)
_KEYED = ("rules", "objects", "triples")  # They tell problems of one name apart, at any side.
_MEASURED = "measured/"  # Among the predictions, before the name of one of the user's metrics.
_TAKEN = ("loss", "accuracy", "count", "skipped", "criterion", "split", "data", "warnings")


@dataclasses.dataclass
class PuzzleTask:
    """A `Task` for any model that scores candidates."""

    model: nn.Module
    custom_loss: Loss | None = None
    augmentations: tuple[str, ...] = ()
    criterion: str = "accuracy"
    geometry: Geometry = STANDARD
    measures: Measures | None = None
    panel_labels: tuple[str, ...] = ()

    def examples(self, split: Split) -> Split:
        return split

    def on_host(self, batch: Batch) -> Batch:
        """Does to one batch what `examples` does to a split."""
        return batch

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
        return augment.augment(self.augmentations, key, example, self.geometry, self.panel_labels)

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
        for key, values in predictions.items():
            if key.startswith(_MEASURED):
                report[key.removeprefix(_MEASURED)] = float(values.mean(dtype=np.float64))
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


def cross_entropy(outputs: Outputs, batch: Mapping[str, Any]) -> Float[Array, ""]:
    """The mean softmax cross-entropy of the right candidate."""
    return optax.softmax_cross_entropy_with_integer_labels(outputs.scores, batch["target"]).mean()


def _for_user(result: Any) -> Any:
    return result if isinstance(result, Mapping) else as_outputs(result)


def _entry(batch: Batch) -> tuple[Any, str | None]:
    """Returns the model's input, and the method that takes it, if that is not `__call__`."""
    if "patches" in batch:
        return batch["patches"], None
    if "panels" in batch:
        return batch["panels"], None
    return batch["descriptors"], "reason"


def _tally(correct: Bool[np.ndarray, " problem"]) -> dict[str, Any]:
    return {"accuracy": float(correct.mean()), "count": len(correct)}
