"""Choosing among Python objects. NumPy's own `choice` makes arrays of them, and is far slower."""

import bisect
import itertools
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

Option = TypeVar("Option")


def pick(
    rng: np.random.Generator, options: Sequence[Option], weights: Sequence[float] | None = None
) -> Option:
    """Returns one of the options."""
    if weights is None:
        return options[int(rng.random() * len(options))]
    totals = list(itertools.accumulate(weights))
    return options[bisect.bisect(totals, rng.random() * totals[-1])]


def shuffled(rng: np.random.Generator, options: Sequence[Option]) -> list[Option]:
    """Returns the options in a random order."""
    return [options[index] for index in rng.permutation(len(options))]
