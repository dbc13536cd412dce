"""The authors' network. `network.py` follows the paper, and `fast/` has its faster forms."""

from scl_jax.models.scl.network import SCL

__all__ = ["SCL"]
