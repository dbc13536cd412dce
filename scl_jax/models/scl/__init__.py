"""The authors' network. `network.py` follows the paper, and the rest makes it fast."""

from scl_jax.models.scl.network import ENCODERS, SCL

__all__ = ["ENCODERS", "SCL"]
