"""The table of users' own optimisers."""

from collections.abc import Callable
from typing import Any

import optax

from scl_jax.core import user_code
from scl_jax.core.errors import UserError
from scl_jax.settings import OUR_OPTIMIZERS

OptimizerMaker = Callable[[optax.Schedule], optax.GradientTransformation]

OPTIMIZERS: dict[str, OptimizerMaker] = {}


def register_optimizer(name: str, make: OptimizerMaker) -> None:
    """Makes an Optax optimiser available as `train.optimizer`, and to a `Recipe`.

    Args:
      name: The name in configs and run folders.
      make: Takes the schedule of the learning rate, as `optax.lion` does. Gradients are clipped
        to `train.clip_norm` before they reach its optimiser. Any weight decay is its own affair.
    """
    if name in OUR_OPTIMIZERS:
        raise UserError(f"The optimiser {name} is built in. Give yours another name.")
    if not callable(make):
        raise UserError(
            f"The optimiser {name} must be a function of the learning rate, "
            "as in lambda rate: optax.lion(rate, b1=0.8)."
        )
    OPTIMIZERS[name] = make


def optimizer_code(name: str | None) -> dict[str, Any]:
    """Returns what a run records of a user's optimiser. For one of ours, that is nothing."""
    if name not in OPTIMIZERS:
        return {}
    return {"python": user_code.PYTHON, "digest": user_code.digest_of(OPTIMIZERS[name])}
