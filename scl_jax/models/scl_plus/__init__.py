"""Our successor to the authors' network. Read `windows.py`, `network.py`, then `relations.py`."""

from scl_jax.models.scl_plus.network import SCLPlus

__all__ = ["SCLPlus"]
