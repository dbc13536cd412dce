"""SRAN, first named HriNet, of Hu et al. 2021, "Stratified Rule-Aware Network"."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from scl_jax.models.baselines.parts import ROWS, Baseline, as_channels, joined
from scl_jax.models.outputs import TRANSPOSED, Panels

_PAIRS = np.array([(0, 1), *((given, 2 + k) for given in (0, 1) for k in range(8))])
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
    def __call__(self, panels: Panels, train: bool = False) -> Float[Array, "batch 8"]:
        images = jnp.asarray(panels)
        rows = np.stack([ROWS, TRANSPOSED[ROWS]][: 1 + self.columns])

        def merged(x: Any) -> Any:
            return x.reshape(*x.shape[:-2], -1)

        x = self.layers(merged(self.trunk(images[..., None], train)[:, rows]), [1536, 512])
        x = joined(x, self.trunk(as_channels(images[:, rows]), train))
        x = self.layers(merged(x[:, :, _BOTH_ORDERS]), [2048, 512]).sum(2)
        six = images[:, merged(rows[:, _BOTH_ORDERS])]
        x = self.layers(joined(x, self.trunk(as_channels(six), train).sum(2)), [1024, 512, 512])
        x = self.dense(nn.Dropout(0.5, deterministic=not train)(x), 512 + self.rule_bits)
        rules = x[..., :512].astype(jnp.float32)
        return (rules[:, :, :1] * rules[:, :, 1:]).sum(-1).reshape(len(x), -1, 8).sum(1)
