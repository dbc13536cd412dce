"""The task of `scl_open`: to pick the candidate, to know when none fits, and to name the rules."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from einops import einsum
from jaxtyping import Array, Float, Key

from scl_jax.core.errors import UserError
from scl_jax.core.geometry import Geometry
from scl_jax.data.split import Batch, Rows, Split
from scl_jax.models.outputs import Outputs
from scl_jax.models.scl_open import hypotheses, views
from scl_jax.models.scl_open.network import RULES, Weighing, rule_of
from scl_jax.models.scl_open.relations import DIRECTIONS
from scl_jax.models.scl_open.views import Views, find_views
from scl_jax.tasks.puzzles import PuzzleTask
from scl_jax.tasks.task import Metrics, Variables

SMALL = Geometry(2, 2, 6)  # That of the second item in each example of `assorted`.

_SHARES = {"": 1.0, "small_": 0.5}  # Of each item's loss, by the prefix of its arrays.
_FOR_NONE, _FOR_NAMES = 0.3, 0.04  # Beside the answer's cross-entropy.
_EFFORT = 30  # Finding views takes about so many times as long as reading them would.
_NEVER = -1e4


class OpenTask(PuzzleTask):
    """A `PuzzleTask` whose examples have `Views`, which the host finds, in place of panels."""

    model: Any

    def examples(self, split: Split) -> Split:
        if self.augmentations:
            raise UserError("scl_open takes no train.augment: it finds a problem's views once.")
        return dataclasses.replace(
            split,
            read=functools.partial(_read_views, split.read, self.geometry),
            effort=_EFFORT * split.effort,
            identity=f"{_front_end_digest()} of {split.identity}" if split.identity else "",
        )

    def on_host(self, batch: Batch) -> Batch:
        return _with_views(batch, self.geometry)

    def preprocess(self, batch: Batch) -> Batch:
        batch = dict(batch)
        for prefix in _SHARES:
            if f"{prefix}views/masks" in batch:
                found = Views(*(batch.pop(f"{prefix}views/{name}") for name in Views._fields))
                batch[f"{prefix}descriptors"] = self._model_for(prefix).front_end(found)
        return batch

    def init(self, key: Key[Array, ""], batch: Batch) -> Variables:
        return super().init(key, self.preprocess(batch))

    def weigh(self, variables: Variables, batch: Batch, prefix: str = "") -> Weighing:
        """Runs the model on a batch that has views, or that is preprocessed."""
        found = self.preprocess(batch)[f"{prefix}descriptors"]
        return self._model_for(prefix).apply(variables, found, method="reason")

    def outputs(self, variables: Variables, batch: Batch) -> Outputs:
        return Outputs(self.weigh(variables, batch).scores)

    def loss(
        self, variables: Variables, batch: Batch, key: Key[Array, ""], progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Metrics, Variables]]:
        total, metrics = jnp.float32(0), {}
        for prefix, share in _SHARES.items():
            if f"{prefix}target" not in batch:
                continue
            weighing, target = (
                self.weigh(variables, batch, prefix),
                batch[f"{prefix}target"].ravel(),
            )
            losses = _answer_losses(weighing, target)
            if f"{prefix}holds" in batch:
                geometry = self._model_for(prefix).geometry
                losses += _FOR_NAMES * _naming_losses(weighing, batch[f"{prefix}holds"], geometry)
            total += share * losses.mean()
            metrics[f"{prefix}accuracy"] = (weighing.scores.argmax(-1) == target).mean()
        return total, (metrics, {})

    def predict(self, variables: Variables, batch: Batch) -> Batch:
        labels = {key: x for key, x in batch.items() if not key.endswith(("descriptors", "holds"))}
        if "small_target" in batch:
            answers = self.weigh(variables, batch, "small_").scores.argmax(-1)
            labels["measured/accuracy_2x2"] = 1.0 * (answers == batch["small_target"].ravel())
        return labels | {
            "log_probabilities": jax.nn.log_softmax(self.outputs(variables, batch).scores)
        }

    def _model_for(self, prefix: str) -> Any:
        return self.model.clone(geometry=SMALL) if prefix else self.model


def _read_views(read: Callable[[Rows], Batch], geometry: Geometry, rows: Rows) -> Batch:
    return _with_views(read(rows), geometry)


def _with_views(batch: Batch, geometry: Geometry) -> Batch:
    batch = dict(batch)
    for prefix, context in (("", geometry.context), ("small_", SMALL.context)):
        found = [find_views(panels, context) for panels in batch.pop(f"{prefix}panels", ())]
        for name, arrays in zip(Views._fields, zip(*found, strict=True), strict=False):
            batch[f"{prefix}views/{name}"] = np.stack(arrays)
    return batch


@functools.cache
def _front_end_digest() -> str:
    """Descriptors are kept between runs, but never beyond a change to the code that made them."""
    files = sorted(Path(views.__file__).parent.glob("*.py"))
    code = b"".join(file.read_bytes() for file in files if file.name != "network.py")
    return hashlib.sha256(code).hexdigest()


def _answer_losses(weighing: Weighing, target: Array) -> Float[Array, " batch"]:
    """The right candidate must beat the others. Without it, `none` must beat them."""
    is_right = jax.nn.one_hot(target, weighing.scores.shape[-1]) > 0
    right = (is_right * weighing.scores).sum(axis=-1)
    others = jax.nn.logsumexp(jnp.where(is_right, _NEVER, weighing.scores), axis=-1)
    of_none = jax.nn.softplus(weighing.none - right) + jax.nn.softplus(others - weighing.none)
    return jax.nn.softplus(others - right) + _FOR_NONE * of_none


def _naming_losses(weighing: Weighing, holds: Array, geometry: Geometry) -> Float[Array, " batch"]:
    """A rule that holds must be claimed in some view, and any other in none.

    No label says which view is which layer. The squared odds let the best claim stand for all.
    """
    relations = hypotheses.all_relations(geometry)
    groups = np.zeros((len(relations), len(RULES), len(DIRECTIONS)), np.float32)
    for number, (rule, direction) in enumerate(map(rule_of, relations)):
        if rule:
            groups[number, RULES.index(rule), DIRECTIONS.index(direction)] = 1
    group = jnp.asarray(groups.reshape(len(relations), -1))[weighing.relation]
    odds = einsum(
        jnp.exp(2 * weighing.topics.clip(-20, 15)), group, "b v h topic, b v h g -> b topic g"
    )
    claims = jnp.log(odds + 1e-8) / 2
    return optax.sigmoid_binary_cross_entropy(claims, holds.reshape(claims.shape)).sum(axis=(1, 2))
