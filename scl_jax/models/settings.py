"""Checks of a module's settings, in the words of the command line."""

from collections.abc import Sequence

import flax.linen as nn

from scl_jax.core.errors import UserError, unknown


def check_positive(module: nn.Module, *names: str) -> None:
    """Refuses a size below 1."""
    for name in names:
        if getattr(module, name) < 1:
            raise UserError(f"model.{name} must be above 0, not {getattr(module, name)}.")


def check_choices(module: nn.Module, **choices: Sequence[str]) -> None:
    """Refuses a value that is not among a setting's choices."""
    for name, known in choices.items():
        if getattr(module, name) not in known:
            raise unknown(f"model.{name}", getattr(module, name), known)
