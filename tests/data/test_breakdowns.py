"""The groups by which accuracy is reported."""

import numpy as np

from scl_jax.data.breakdowns import raven_groups


def test_an_attribute_that_cannot_vary_has_no_rule_and_a_strange_layout_is_unknown():
    rules = np.full((3, 2, 5), -1)
    rules[:, 0] = 0  # Constant, on every attribute of the first component.
    labels = {"layout": np.array([1, 5, 99]), "rules": rules}  # 2x2, O-IC, and neither.
    groups = {name: chosen.tolist() for _, name, chosen in raven_groups(labels)}
    assert groups["color/Constant"] == groups["number/Constant"] == [True, False, True]
    assert groups["size/Constant"] == [True, True, True]
    assert groups["unknown"] == [False, False, True]
