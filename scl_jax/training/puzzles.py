"""The task of picking one candidate out of eight."""

import dataclasses
import itertools
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Key

from data_builders import pgm_problem as pgm
from data_builders.layouts import LAYOUTS
from data_builders.problem import ABSENT, ATTRIBUTES, RULES
from scl_jax.data import augment
from scl_jax.data.dataset import Batch, Split
from scl_jax.models.outputs import Outputs, as_outputs
from scl_jax.models.registry import Loss
from scl_jax.training.task import Metrics, Variables

_INPUTS = ("panels", "descriptors", "objects", "meta_matrix")
_KEYED = ("rules", "objects", "triples")  # They tell problems of one name apart, at any side.
Group = tuple[str, str, Bool[np.ndarray, " problem"]]


@dataclasses.dataclass
class PuzzleTask:
    """A `Task` for any model that scores candidates.

    A model may have a fixed `front_end`, which is then applied to the data just once, and
    a method `reason` that takes its output. It may also wrap the optimiser, in `adapt_optimizer`.
    """

    model: nn.Module
    custom_loss: Loss | None = None
    augmentations: tuple[str, ...] = ()
    criterion: str = "accuracy"

    def examples(self, split: Split) -> Split:
        return split

    def optimizer(
        self, make: Callable[[float], optax.GradientTransformation]
    ) -> optax.GradientTransformation:
        adapt = getattr(self.model, "adapt_optimizer", None)
        return adapt(make(1.0)) if adapt else make(1.0)

    def preprocess(self, batch: Batch) -> Batch:
        front_end = getattr(self.model, "front_end", None)
        if front_end is None or set(self.augmentations) & set(augment.PIXEL_AUGMENTATIONS):
            return batch
        labels = {key: x for key, x in batch.items() if key != "panels"}
        return labels | {"descriptors": front_end(batch["panels"])}

    def augment(self, key: Key[Array, ""], example: Batch) -> Batch:
        return augment.augment(self.augmentations, key, example)

    def init(self, key: Key[Array, ""], batch: Batch) -> Variables:
        inputs, method = _entry(batch)
        return self.model.init(key, inputs, train=False, method=method)

    def outputs(self, variables: Variables, batch: Batch) -> Outputs:
        """Runs the model for evaluation."""
        inputs, method = _entry(batch)
        return as_outputs(self.model.apply(variables, inputs, train=False, method=method))

    def loss(
        self, variables: Variables, batch: Batch, key: Key[Array, ""], progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Metrics, Variables]]:
        inputs, method = _entry(batch)
        mutable = [name for name in variables if name != "params"]
        result, changed = self.model.apply(
            variables, inputs, train=True, method=method, mutable=mutable, rngs={"dropout": key}
        )
        outputs = as_outputs(result)
        loss = (self.custom_loss or cross_entropy)(outputs, batch)
        return loss, ({"accuracy": (outputs.scores.argmax(-1) == batch["target"]).mean()}, changed)

    def predict(self, variables: Variables, batch: Batch) -> Batch:
        labels = {key: x for key, x in batch.items() if key not in _INPUTS}
        return labels | {"log_probabilities": jax.nn.log_softmax(self.outputs(variables, batch)[0])}

    def report(self, predictions: Mapping[str, np.ndarray], split: Split) -> Metrics:
        scores, target = predictions["log_probabilities"], predictions["target"]
        correct = scores.argmax(-1) == target
        report: dict[str, Any] = _tally(correct)
        report["loss"] = -float(scores[np.arange(len(target)), target].mean(dtype=np.float64))
        report |= {"by_layout": {}, "by_rule": {}}
        groups = _pgm_groups if "triples" in predictions else _raven_groups
        for table, name, chosen in groups(predictions):
            rows = report.setdefault(table, {})
            if chosen.any():
                rows[name] = _tally(correct[chosen])
        return report

    def describe(self, example: Batch, prediction: Batch) -> dict[str, Any]:
        scores, layout = prediction["log_probabilities"], example.get("layout", ABSENT)
        target, answer = example["target"], scores.argmax()
        labels = b"".join(example[key].tobytes() for key in _KEYED if key in example)
        return {
            "layout": "" if layout == ABSENT else LAYOUTS[layout].name,
            "target": target,
            "answer": answer,
            "correct": int(answer == target),
            **{f"p{k}": f"{p:.6g}" for k, p in enumerate(np.exp(scores))},
            "key": f"k{zlib.crc32(labels):08x}",
        }


def cross_entropy(outputs: Outputs, batch: Mapping[str, Array]) -> Float[Array, ""]:
    """The mean softmax cross-entropy of the right candidate."""
    return optax.softmax_cross_entropy_with_integer_labels(outputs.scores, batch["target"]).mean()


def _entry(batch: Batch) -> tuple[Array, str | None]:
    return (batch["panels"], None) if "panels" in batch else (batch["descriptors"], "reason")


def _tally(correct: Bool[np.ndarray, " problem"]) -> dict[str, Any]:
    return {"accuracy": float(correct.mean()), "count": len(correct)}


def _raven_groups(labels: Mapping[str, np.ndarray]) -> Iterator[Group]:
    rules = labels["rules"].copy()
    for index, layout in enumerate(LAYOUTS):
        chosen = labels["layout"] == index
        yield "by_layout", layout.name, chosen
        for row, component in enumerate(layout.components):
            for column, attribute in enumerate(ATTRIBUTES):
                if len(component.levels(attribute)) == 1:  # It cannot vary, so it has no rule.
                    rules[chosen, row, column] = ABSENT
    yield "by_layout", "unknown", labels["layout"] == ABSENT
    for column, attribute in enumerate(ATTRIBUTES):
        for index, rule in enumerate(RULES):
            yield "by_rule", f"{attribute}/{rule}", (rules[:, :, column] == index).any(axis=1)


def _pgm_groups(labels: Mapping[str, np.ndarray]) -> Iterator[Group]:
    """A problem counts in the group of each of its triples."""
    triples = labels["triples"]
    kinds = {"object": pgm.OBJECTS, "attribute": pgm.ATTRIBUTES, "relation": pgm.RELATIONS}
    for column, (kind, names) in enumerate(kinds.items()):
        for index, name in enumerate(names):
            yield f"by_{kind}", name, (triples[..., column] == index).any(axis=1)
    counts = (triples[..., 0] != ABSENT).sum(axis=1)
    for count in range(pgm.MAX_TRIPLES + 1):
        name = f"{count} triple{'s' * (count > 1)}" if count else "unknown"
        yield "by_triples", name, counts == count
    for triple in itertools.product(*kinds.values()):
        indices = pgm.to_indices([pgm.Triple(*triple)])[0]
        yield "by_rule", "/".join(triple), (triples == indices).all(axis=2).any(axis=1)
