"""How sure an accuracy is, given that other test problems might have been drawn."""

import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

import numpy as np
from jaxtyping import Float

_CONFIDENCE = 0.95
# Agresti and Min (2005) add half a problem of each outcome: won, lost, both right, both wrong.
_PSEUDO_GAPS, _PSEUDO_COUNT = (1, -1, 0, 0), 0.5


def wilson_interval(share: float, count: int, confidence: float = _CONFIDENCE) -> list[float]:
    """Returns Wilson's interval. For a mean of values between 0 and 1, it is on the safe side.

    SciPy's takes only a whole number of successes, and ours may be a mean over seeds or ties.
    """
    z = _quantile(confidence)
    middle = (share * count + z**2 / 2) / (count + z**2)
    half = z * math.sqrt(share * (1 - share) * count + z**2 / 4) / (count + z**2)
    return [max(middle - half, 0.0), min(middle + half, 1.0)]


def paired_interval(gaps: Float[np.ndarray, " problem"]) -> list[float]:
    """Returns the 95% interval of a difference in accuracy, given the gap on each problem."""
    values = np.append(gaps, _PSEUDO_GAPS)
    weights = np.append(np.ones(len(gaps)), np.full(len(_PSEUDO_GAPS), _PSEUDO_COUNT))
    mean = float(np.average(values, weights=weights))
    variance = np.average((values - mean) ** 2, weights=weights)
    half = _quantile(_CONFIDENCE) * math.sqrt(variance / weights.sum())
    return [max(mean - half, -1.0), min(mean + half, 1.0)]


def with_intervals(report: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a report with Wilson's 95% `interval` beside every accuracy."""
    tables = {
        key: {name: with_intervals(row) for name, row in table.items()}
        for key, table in report.items()
        if key.startswith("by_")
    }
    return {**report, **tables, "interval": wilson_interval(report["accuracy"], report["count"])}


def _quantile(confidence: float) -> float:
    return NormalDist().inv_cdf((1 + confidence) / 2)
