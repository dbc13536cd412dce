"""The task of finding the circle around each object of a drawing."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from einops import rearrange
from jaxtyping import Array, Float, Key

from data_builders.drawings.tracing import traced_circles
from scl_jax.data.split import Batch, Rows, Split
from scl_jax.models.scl_objects import polar
from scl_jax.models.scl_objects.detector import (
    BANDS,
    CELLS,
    SAME_OBJECT,
    WORTH_A_LOOK,
    Detector,
    cell_centres,
    corrected,
    find,
    mismatch,
    proposals,
)
from scl_jax.tasks.task import Metrics, Variables

# A target's peak is a Gaussian. Its spread is a share of the radius, or at least of a cell.
_SPREAD_IN_RADII, _SPREAD_IN_CELLS = 0.2, 0.7
_WEIGHTS = {"maps": 0.3, "proposals": 2.0, "verdicts": 1.0, "corrections": 4.0}
_JITTER = 0.04  # In radii. It is added to proposals, so that corrections meet worse ones.
_FOUND = 0.25  # The largest `mismatch` of an object that counts as found.

Circles = Float[Array, "object 3"]


@dataclasses.dataclass
class DetectionTask:
    """A `Task` for a `Detector`. Its accuracy is the share of drawings with no mistake at all."""

    model: Detector
    criterion: str = "accuracy"

    def examples(self, split: Split) -> Split:
        """A puzzle has no circles, so it gives one of its panels, with traced ones."""

        def read(rows: Rows) -> Batch:
            batch = split.read(rows)
            if "circles" in batch:
                return batch
            panels = batch["panels"][np.arange(len(rows)), rows % batch["panels"].shape[1]]
            circles = np.stack([traced_circles(panel) for panel in panels])
            return {"id": batch["id"], "panels": panels[:, None], "circles": circles}

        return dataclasses.replace(split, read=read, is_portable=False)

    def optimizer(
        self, make: Callable[[float], optax.GradientTransformation]
    ) -> optax.GradientTransformation:
        return make(1.0)

    def preprocess(self, batch: Batch) -> Batch:
        return batch

    def augment(self, key: Key[Array, ""], example: Batch) -> Batch:
        """Takes one of the eight symmetries of a square."""
        flip_rows, flip_columns, transpose = jax.random.bernoulli(key, shape=(3,))
        panels = example["panels"]
        row, column, radius = example["circles"].T
        panels = jnp.where(flip_rows, panels[:, ::-1], panels)
        panels = jnp.where(flip_columns, panels[:, :, ::-1], panels)
        row = jnp.where(flip_rows, 1 - row, row)
        column = jnp.where(flip_columns, 1 - column, column)
        circles = jnp.stack([row, column, radius], axis=1)
        return {
            "panels": jnp.where(transpose, panels.mT, panels),
            "circles": jnp.where(transpose, circles[:, (1, 0, 2)], circles),
        }

    def init(self, key: Key[Array, ""], batch: Batch) -> Variables:
        return self.model.new_variables(key)

    def loss(
        self, variables: Variables, batch: Batch, key: Key[Array, ""], progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Metrics, Variables]]:
        panels, truth = polar.at_own_side(batch["panels"][:, 0]), batch["circles"]
        maps = jnp.asarray(self.model.apply(variables, panels))
        proposed = proposals(jax.lax.stop_gradient(maps))
        jitter = _JITTER * proposed[..., 3:] * jax.random.normal(key, proposed[..., 1:].shape)
        proposed = proposed.at[..., 1:].add(jitter)
        found = corrected(self.model, variables, polar.pyramids(panels), proposed)
        parts = jax.vmap(_map_losses)(maps, truth) | jax.vmap(_later_losses)(proposed, found, truth)
        parts = {name: losses.mean() for name, losses in parts.items()}
        return jnp.stack([_WEIGHTS[name] * x for name, x in parts.items()]).sum(), (parts, {})

    def predict(self, variables: Variables, batch: Batch) -> Batch:
        panels, truth = polar.at_own_side(batch["panels"][:, 0]), batch["circles"]
        found = find(self.model, variables, panels, polar.pyramids(panels))
        distances = jax.vmap(mismatch)(truth, found)
        is_hit = distances.min(2) < _FOUND
        return {
            "objects": (truth[..., 2] > 0).sum(1),
            "found": is_hit.sum(1),
            "invented": (found[..., 2] > 0).sum(1) - is_hit.sum(1),
            "error": jnp.where(is_hit, distances.min(2), 0).sum(1),
        }

    def report(self, predictions: Mapping[str, np.ndarray], split: Split) -> Metrics:
        objects, found, invented = (predictions[x] for x in ("objects", "found", "invented"))
        hits = max(found.sum(), 1)
        return {
            "accuracy": float(np.mean((found == objects) & (invented == 0))),
            "count": len(objects),
            "recall": float(found.sum() / max(objects.sum(), 1)),
            "precision": float(found.sum() / (hits + invented.sum())),
            "error": float(predictions["error"].sum() / hits),
        }

    def describe(self, example: Batch, prediction: Batch) -> dict[str, Any]:
        return {name: prediction[name] for name in ("objects", "found", "invented")}


def _map_losses(maps: Float[Array, "band row column 4"], truth: Circles) -> Metrics:
    """Each map should peak at its band's objects, and cells near a peak should see its circle."""
    offsets = cell_centres()[None] - rearrange(truth[:, :2], "object x -> object x 1 1")
    spread = jnp.maximum(_SPREAD_IN_RADII * truth[:, 2], _SPREAD_IN_CELLS / CELLS)
    peaks = jnp.exp(-(offsets**2).sum(1) / (2 * rearrange(spread, "object -> object 1 1") ** 2))
    in_band = (truth[None, :, 2] > BANDS[:, :1]) & (truth[None, :, 2] < BANDS[:, 1:2])
    peaks = rearrange(in_band, "band object -> band object 1 1") * peaks[None]
    heat, owner = peaks.max(1), peaks.argmax(1)

    # Less the target's own entropy, which no network can remove.
    entropy = jax.scipy.special.entr(heat) + jax.scipy.special.entr(1 - heat)
    surprise = optax.sigmoid_binary_cross_entropy(maps[..., 0], heat) - entropy
    shares = peaks**2 / ((peaks**2).sum((2, 3), keepdims=True) + 1e-6)
    errors = _error(maps[..., 1:], truth[owner])
    return {"maps": surprise.sum(), "proposals": (shares.max(1) * errors).sum()}


def _later_losses(
    proposed: Float[Array, "proposal 4"], found: Float[Array, "proposal 4"], truth: Circles
) -> Metrics:
    distances = mismatch(proposed[:, 1:], truth)
    is_object, is_seen = distances.min(1) < SAME_OBJECT, proposed[:, 0] > WORTH_A_LOOK
    surprise = optax.sigmoid_binary_cross_entropy(found[:, 0], is_object)
    errors = _error(found[:, 1:], truth[distances.argmin(1)])
    return {
        "verdicts": (is_seen * surprise).sum(),
        "corrections": (is_seen * is_object * errors).sum(),
    }


def _error(circles: Float[Array, "*shape 3"], truth: Float[Array, "*shape 3"]) -> Array:
    """The absolute errors of row, column and radius, in radii."""
    return abs(circles - truth).sum(-1) / jnp.maximum(truth[..., 2], 1 / polar.SIDE)
