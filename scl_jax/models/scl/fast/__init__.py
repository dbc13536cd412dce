"""Faster forms of the authors' network. Each has the plain form's weights, and its results."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn

from scl_jax.models.scl.encoder import PlainEncoder
from scl_jax.models.scl.fast.banded_encoder import BandedEncoder
from scl_jax.models.scl.fast.native_encoder import NativeEncoder


def _fused_encoder(*arguments: Any, **options: Any) -> nn.Module:
    """Pallas is slow to import, and only this form needs it."""
    from scl_jax.models.scl.fast.fused_encoder import FusedEncoder

    return FusedEncoder(*arguments, **options)


# The forms that take pixels. `PatchEncoder` takes a batch's distinct patches in their place.
ENCODERS: dict[str, Callable[..., nn.Module]] = {
    "plain": PlainEncoder,
    "banded": BandedEncoder,
    "native": NativeEncoder,
    "fused": _fused_encoder,
}
