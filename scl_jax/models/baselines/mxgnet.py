"""MXGNet, of Wang et al. 2020, "Abstract Diagrammatic Reasoning with Multiplex Graph Networks"."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import rearrange, repeat
from jaxtyping import Array, Float

from scl_jax.core.geometry import CANDIDATES
from scl_jax.models.baselines.parts import COLUMNS, ROWS, WHITE, Baseline, Scores, joined
from scl_jax.models.layers import MLP, fan_in_uniform
from scl_jax.models.outputs import Panels
from scl_jax.models.scattering import Scattering

_LINES = np.stack([ROWS, COLUMNS])
_EDGE_GROUPS, _GROUP_OUTPUTS = 6, 8
_VALUES_PER_GATE = 8


class MXGNet(Baseline):
    """Joins the places of a line's first two panels to those of its third, in a graph.

    This is the authors' network for PGM, without its head for auxiliary labels. Their code
    takes BatchNorm's statistics separately for each line. Here they cover all lines, as the
    running ones do.
    """

    @nn.compact
    def __call__(self, panels: Panels, train: bool = False) -> Scores:
        ink = 1 - jnp.asarray(panels)[..., None] / WHITE
        maps = self.entry(ink, train, width=32, size=5)
        maps = self.block(self.block(maps, 32, 1, train), 32, 2, train)
        graph = self._graph(self._nodes(maps, train)[:, _LINES], train)
        lines = self._line_codes(maps[:, _LINES], graph, train)

        x = rearrange(lines, "batch way line h w c -> batch way h w (line c)")
        # The authors pad this 1x1 convolution, so the map grows by a border.
        x = jnp.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1), (0, 0)))
        x = self.norm(self.conv(x, 128, size=1), train)
        x = self.block(self.block(x, 128, 1, train), 128, 1, train)
        x = nn.relu(self.norm(self.dense(x.mean((-3, -2)), 256), train))
        return self.score(x.sum(1), train, outputs=CANDIDATES)

    @nn.nowrap
    def _nodes(
        self, maps: Float[Array, "batch panel height width 32"], train: bool
    ) -> Float[Array, "batch panel node features"]:
        """Each place of a coarser map is a node, tagged with where it is."""
        init = fan_in_uniform(4 * 4 * maps.shape[-1])
        # The second pixel of padding is read only where the map's side is odd.
        conv = nn.Conv(
            32, (4, 4), 2, [(1, 2)] * 2, dtype=self.dtype, kernel_init=init, bias_init=init
        )
        nodes = rearrange(nn.relu(self.norm(conv(maps), train)), "b p h w c -> b p (h w) c")
        return joined(nodes, jnp.eye(nodes.shape[2], dtype=nodes.dtype))

    @nn.nowrap
    def _graph(
        self, nodes: Float[Array, "*line 3 node features"], train: bool
    ) -> Float[Array, "*line node 64"]:
        """Gathers, at each node of the third panel, its edges to the first and to the second."""
        edges = joined(nodes[..., :2, :, None, :], nodes[..., 2:, None, :, :])
        edges = nn.relu(self.norm(self.dense(edges, 192), train))
        group = MLP((_GROUP_OUTPUTS,), self.dtype, parent=None)
        edges = nn.relu(self.norm(Scattering(group, _EDGE_GROUPS, shared=False)(edges), train))
        x = joined(edges.sum(-3), edges.mean(-3), edges.max(-3))
        gates = nn.sigmoid(self.dense(x, x.shape[-1] // _VALUES_PER_GATE))
        x *= repeat(gates, "... gate -> ... (gate value)", value=_VALUES_PER_GATE)
        x = rearrange(x, "... panel node c -> ... node (panel c)")
        return nn.relu(self.norm(self.dense(x, 64), train))

    @nn.nowrap
    def _line_codes(
        self,
        maps: Float[Array, "*line 3 height width 32"],
        graph: Float[Array, "*line node 64"],
        train: bool,
    ) -> Float[Array, "*line rows columns 64"]:
        x = rearrange(maps, "... panel h w c -> ... h w (panel c)")
        x = self.block(self.norm(self.conv(x, 48), train), 48, 2, train)
        x = joined(x, graph.reshape(*x.shape[:-1], -1))
        return self.block(self.block(x, 64, 1, train), 64, 1, train)
