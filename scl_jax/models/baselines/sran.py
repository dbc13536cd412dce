"""SRAN, first named HriNet, of Hu et al. 2021, "Stratified Rule-Aware Network"."""

import itertools
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from scl_jax.core.geometry import CANDIDATES
from scl_jax.models.baselines.parts import (
    COLUMNS,
    GIVEN_ROWS,
    ROWS,
    Baseline,
    Scores,
    as_channels,
    joined,
)
from scl_jax.models.outputs import Panels

# Pairs of `ROWS`: the two given ones, and then each of those with each completed last row.
_PAIRS = np.array([(0, 1), *itertools.product(range(GIVEN_ROWS), range(GIVEN_ROWS, len(ROWS)))])
_BOTH_ORDERS = np.stack([_PAIRS, _PAIRS[:, ::-1]])


class SRAN(Baseline):
    """Embeds the rule of a pair of rows with three ResNets: on panels, on rows and on pairs.

    Attributes:
      columns: True also scores the transposed matrix, as the authors do for PGM.
      rule_bits: The number of outputs for rule labels, which go unused.
    """

    columns: bool = False
    rule_bits: int = 9

    @nn.compact
    def __call__(self, panels: Panels, train: bool = False) -> Scores:
        images = jnp.asarray(panels)
        rows = np.stack([ROWS, COLUMNS] if self.columns else [ROWS])

        of_cells = self.trunk(images[..., None], train)
        x = self.layers(_merged(of_cells[:, rows]), [1536, 512])

        of_rows = self.trunk(as_channels(images[:, rows]), train)
        x = self.layers(_merged(joined(x, of_rows)[:, :, _BOTH_ORDERS]), [2048, 512]).sum(2)

        pairs = images[:, _merged(rows[:, _BOTH_ORDERS])]
        of_pairs = self.trunk(as_channels(pairs), train).sum(2)
        x = self.layers(joined(x, of_pairs), [1024, 512, 512])
        x = self.dense(nn.Dropout(0.5, deterministic=not train)(x), 512 + self.rule_bits)

        # A candidate scores by how like the given rows' rule the rules of its own pairs are.
        rules = x[..., :512].astype(jnp.float32)
        likeness = (rules[:, :, :1] * rules[:, :, 1:]).sum(-1)
        return likeness.reshape(len(x), -1, CANDIDATES).sum(1)


def _merged(x: Any) -> Any:
    """Joins an array's last two axes."""
    return x.reshape(*x.shape[:-2], -1)
