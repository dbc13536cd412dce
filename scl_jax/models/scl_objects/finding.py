"""Runs the detector: from panels to a list of each one's objects."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Integer, Real

from scl_jax.models.scl_objects import polar
from scl_jax.models.scl_objects.detector import WIDE_RINGS, Detector, proposals

WORTH_A_LOOK = -2.0  # The least logit of a proposal.
# Two circles show one object if they are closer than this, by `mismatch`.
SAME_OBJECT = 0.6

Circles = Float[Array, "panel object 3"]  # With zeros where there is no object.
# Like `for_all`: it applies a function of a panel's and an object's index.
Mapper = Callable[[Callable[[Array, Array], Array], Bool[Array, "panel object"]], Array]


def for_all(
    function: Callable[[Array, Array], Array], wanted: Bool[Array, "panel object"]
) -> Float[Array, "panel object output"]:
    """Returns `function(panel, object)` where it is wanted, and zeros elsewhere."""
    panels, objects = map(jnp.arange, wanted.shape)
    results = jax.vmap(jax.vmap(function, (None, 0)), (0, None))(panels, objects)
    return jnp.where(wanted[..., None], results, 0)


def find(
    detector: Detector,
    variables: Any,
    panels: Real[Array, "panel side side"],
    ink: polar.Pyramids,
    each: Mapper = for_all,
) -> Circles:
    """Returns the objects of each panel, from the surest on."""
    proposed = proposals(jnp.asarray(detector.apply(variables, panels)))
    found = corrected(detector, variables, ink, proposed, each)
    return jax.vmap(_distinct)(found)


def corrected(
    detector: Detector,
    variables: Any,
    ink: polar.Pyramids,
    proposed: Float[Array, "panel proposal 4"],
    each: Mapper = for_all,
) -> Float[Array, "panel proposal 4"]:
    """Takes a second look at the likely proposals. The others become zeros."""

    def look(panel: Integer[Array, ""], index: Integer[Array, ""]) -> Any:
        proposal = proposed[panel, index]
        rings = polar.sample(ink, panel, proposal[1:], WIDE_RINGS)
        return detector.apply(variables, rings, proposal, method="correct")

    return each(look, proposed[..., 0] > WORTH_A_LOOK)


def mismatch(ours: Float[Array, "a 3"], theirs: Float[Array, "b 3"]) -> Float[Array, "a b"]:
    """Returns how far circles differ in centre and radius, relative to their mean radius."""
    distance = jnp.linalg.norm(ours[:, None] - theirs[None], axis=-1)
    both = (ours[:, None, 2] > 0) & (theirs[None, :, 2] > 0)
    return jnp.where(both, 2 * distance / (ours[:, None, 2] + theirs[None, :, 2]), jnp.inf)


def _distinct(found: Float[Array, "proposal 4"]) -> Float[Array, "object 3"]:
    """Drops what is no object, and each circle that repeats a surer one."""
    found = found[jnp.argsort(-found[:, 0])]
    logits, circles = found[:, 0], found[:, 1:]
    repeats = jnp.tril(mismatch(circles, circles) < SAME_OBJECT, -1).any(1)
    is_kept = (logits > 0) & ~repeats
    return (circles * is_kept[:, None])[jnp.argsort(~is_kept)]
