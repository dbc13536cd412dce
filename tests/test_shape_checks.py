"""The suite checks shape annotations."""

import jaxtyping
import numpy as np
import pytest

from scl_jax.core.ink import ink_mask


def test_an_array_with_an_axis_too_many_is_refused():
    with pytest.raises(jaxtyping.TypeCheckError, match="height width"):
        ink_mask(np.zeros((2, 8, 8), np.uint8), 255)
