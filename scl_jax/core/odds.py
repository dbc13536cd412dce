"""Probabilities on the host. Importing SciPy's would slow `solve`, and the reader has no JAX."""

import numpy as np
from jaxtyping import Float


def softmax(logits: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """Returns the probabilities along the last axis."""
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)
