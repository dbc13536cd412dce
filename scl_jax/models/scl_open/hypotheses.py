"""Composes every view with every attribute and every relation, and keeps those that fit best."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from scl_jax.core.geometry import Geometry
from scl_jax.models.scl_open import fitting, parts, relations
from scl_jax.models.scl_open.attributes import between, compare
from scl_jax.models.scl_open.fitting import Fits
from scl_jax.models.scl_open.pieces import Measures
from scl_jax.models.scl_open.relations import Relation
from scl_jax.models.scl_open.views import Totals, Views

DISTANCES = (
    *("count", "mass", "holes", "pixels", "spots"),  # These have a value in an empty panel too.
    *("size", "radius", "area", "box", "breadth", "place", "across", "down"),
    *("colour", "shade", "hue", "filling", "line", "hatching", "build", "sides", "roundness"),
    *("outline", "figure", "layout", "slopes"),
    *("posed_outline", "posed_figure", "posed_layout"),  # Unlike those above, they see a turn.
    *("posed_slopes", "posed_axis", "posed_length"),
)
CHANGES = (
    *("turn_outline", "turn_figure", "turn_layout", "turn_spots", "turn_slopes", "turn_axis"),
    *("turn_length", "turn_bearing", "turn_across", "turn_down"),
    *("mirror_outline", "mirror_figure", "mirror_layout"),
)
PARTS = ("parts", "rough_parts", "places")
FORMULAS = (*DISTANCES, *CHANGES, *PARTS)

_ALWAYS_KNOWN = 5


class Hypotheses(NamedTuple):
    """All that the network gets of one puzzle.

    Attributes:
      fits: Each array's first axes are view and hypothesis. Relations are numbered as in
        `all_relations`, and `attributes_of` has each hypothesis's attribute.
      about: What each view is like in the context.
      description: What the learned attributes get, by view and panel.
      is_there: Whether a view shows anything in a panel.
    """

    fits: Fits
    about: Any
    description: Any
    is_there: Any


def all_relations(geometry: Geometry) -> list[Relation]:
    """Returns those of distances, of changes, and of pixels."""
    return [
        *relations.relations_of(geometry),
        *relations.changes_of(geometry),
        *parts.relations_of(geometry),
    ]


def attributes_of(learned: int) -> np.ndarray:
    """Returns the attribute of each of a view's hypotheses. The learned follow the `FORMULAS`."""
    of_distance = fitting.KEPT + 1
    kept = [of_distance] * len(DISTANCES) + [fitting.KEPT] * len(CHANGES)
    kept += [parts.KEPT] * len(PARTS) + [of_distance] * learned
    return np.repeat(np.arange(len(kept)), kept)


def hypotheses_of(geometry: Geometry, views: Views) -> Hypotheses:
    """Scatters the formulas over the views of one puzzle."""
    with jax.default_matmul_precision("highest"):  # A GPU would round small distances away.
        hypotheses = jax.vmap(functools.partial(_of_view, geometry), in_axes=1)(views)
    return jax.tree.map(lambda x: x if x.dtype == bool else x.astype(jnp.float16), hypotheses)


def _of_view(geometry: Geometry, view: Views) -> Hypotheses:
    context, is_there = geometry.context, Totals(*view.totals.T).count > 0
    found = compare(view, context)
    distances = jnp.stack([found.distances[name] for name in DISTANCES])
    is_known = is_there[None] | (np.arange(len(DISTANCES)) < _ALWAYS_KNOWN)[:, None]
    amounts = jnp.stack([found.amounts.get(name, 0.0 * is_there) for name in DISTANCES])
    has_amounts = jnp.array([name in found.amounts for name in DISTANCES])
    fit = jax.vmap(functools.partial(fitting.fit_distances, geometry))
    of_distances = fit(distances, is_known, amounts, has_amounts)

    changes = jnp.stack([found.changes[name] for name in CHANGES])
    of_changes = jax.vmap(lambda x: fitting.fit_changes(geometry, x, is_there))(changes)
    pixels, spots = view.masks.swapaxes(0, 1)
    of_parts = jax.vmap(functools.partial(parts.fit, geometry))(
        jnp.stack([pixels, pixels, spots]), jnp.array([name == "rough_parts" for name in PARTS])
    )
    before = len(relations.relations_of(geometry))
    of_changes = of_changes._replace(relation=of_changes.relation + before)
    before += len(relations.changes_of(geometry))
    of_parts = of_parts._replace(relation=of_parts.relation + before)
    fits = fitting.joined(*map(_flat, (of_distances, of_changes, of_parts)))
    return Hypotheses(fits, _about(view, context), found.description, is_there)


def fit_learned(
    geometry: Geometry, values: Float[Array, "attribute panel feature"], is_there: Array
) -> Fits:
    """Tries the relations on the learned attributes of one view."""

    def fit(vectors: Array) -> Fits:
        distances = between(vectors, geometry.context)
        return fitting.fit_distances(
            geometry, distances, is_there, 0.0 * is_there, jnp.array(False)
        )

    return _flat(jax.vmap(fit)(values))


def _flat(fits: Fits) -> Fits:
    return Fits(*(rearrange(x, "attribute relation ... -> (attribute relation) ...") for x in fits))


def _about(view: Views, context: int) -> Float[Array, " feature"]:
    m, totals = Measures(*view.measures[:context].T), Totals(*view.totals[:context].T)
    is_there = totals.count > 0
    each = [jnp.log1p(totals.count), jnp.log1p(m.radius) - 2, jnp.log1p(m.line), 3 * totals.unlike]
    each += [jnp.log1p(totals.mass) / 2 - 2, jnp.log1p(m.holes), jnp.hypot(m.warm, m.cool)]
    means = jnp.stack(each) @ (is_there / jnp.maximum(is_there.sum(), 1))
    smallest = jnp.log1p(jnp.where(is_there, m.radius, 64).min()) - 2
    return jnp.concatenate([jnp.array([is_there.mean(), smallest]), means, view.origin[0]])
