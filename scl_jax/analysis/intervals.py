"""How sure an accuracy is."""

from collections.abc import Mapping
from typing import Any

import scipy.stats


def with_intervals(report: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a report with Wilson's 95% `interval` beside every accuracy."""
    count = report["count"]
    test = scipy.stats.binomtest(round(report["accuracy"] * count), count)
    tables = {
        key: {name: with_intervals(row) for name, row in table.items()}
        for key, table in report.items()
        if key.startswith("by_")
    }
    return {**report, **tables, "interval": list(map(float, test.proportion_ci(method="wilson")))}
