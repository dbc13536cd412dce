"""CAN as a reasoning head for Raven's matrices."""

import flax.linen as nn
import jax.numpy as jnp
import optax
from einops import rearrange, repeat
from jaxtyping import Array, Float, Integer, UInt8

from scl_jax.core.geometry import CANDIDATES, CONTEXT, STANDARD
from scl_jax.models.can.network import Network, Terms
from scl_jax.models.outputs import Outputs, Panels
from scl_jax.models.registry import check_positive
from scl_jax.models.scl_plus import windows

Descriptors = UInt8[Array, "batch panel window descriptor"]
Features = Float[Array, "batch panel feature"]

_GROUP_SIZE = 2


class CANRaven(Network):
    """Scores each candidate alone, from the fixed front end of `scl_plus`.

    An MLP gives each panel groups of features. As in SCL, one head is shared by the groups: it
    reads a group's values in the cells as a sequence, and the groups' scores add up.

    Attributes:
      groups: The number of groups of features.
    """

    width: int = 32
    levels: int = 1
    primitives: int = 32
    groups: int = 8

    def __post_init__(self) -> None:
        check_positive(self, "groups")
        super().__post_init__()

    def setup(self) -> None:
        super().setup()
        self.attributes = [nn.Dense(96), nn.Dense(self.groups * _GROUP_SIZE)]
        self.embed = nn.Dense(self.width, False)
        shape = (2, STANDARD.rows, self.width)  # A vector for each row, and one for each column.
        self.places = self.param("places", nn.initializers.normal(1), shape)
        self.query = self.param("query", nn.initializers.normal(1), (1, 1, self.width))
        self.head = nn.Dense(1, False)

    def __call__(self, panels: Panels, train: bool = False) -> Outputs:
        """Takes grey values as stored, with white as 255: the context, then the candidates."""
        return self.reason(self.front_end(panels), train)

    @nn.nowrap
    def front_end(self, panels: Panels) -> Descriptors:
        """The fixed stage. It has no weights, so training computes it once for each panel."""
        return windows.describe(jnp.asarray(panels), windows.GRIDS)

    def reason(self, descriptors: Descriptors, train: bool = False) -> Outputs:
        """Returns the scores under the prior."""
        features = self._features(descriptors)
        encoded = self._read(features, train)
        return Outputs(self._scores(encoded, jnp.zeros((len(features), 1)), train), features)

    def terms(self, descriptors: Descriptors, targets: Integer[Array, " batch"]) -> Terms:
        """The posterior sees the right candidate's encoding, and never its index."""
        encoded = self._read(self._features(descriptors), True)
        each = encoded.mean((2, 3))
        shift, kl = self.sample(each.mean(1), each[jnp.arange(len(targets)), targets])
        scores = self._scores(encoded, shift, True)
        nll = optax.softmax_cross_entropy_with_integer_labels(scores, targets)
        return Terms(nll, kl, (scores.argmax(-1) == targets).astype(jnp.float32))

    def _features(self, descriptors: Descriptors) -> Features:
        x = descriptors.reshape(*descriptors.shape[:2], -1) / 100 - 0.3
        return self.attributes[1](nn.relu(self.attributes[0](x)))

    def _read(
        self, features: Features, train: bool
    ) -> Float[Array, "batch candidate group cell width"]:
        centred = features - features[:, :CONTEXT].mean(1, keepdims=True)
        z = centred / jnp.sqrt((centred[:, :CONTEXT] ** 2).mean(1, keepdims=True) + 0.1)
        matrices = z[:, STANDARD.completed()]
        x = rearrange(matrices, "b k cell (group d) -> (b k group) cell d", d=_GROUP_SIZE)
        # Each place scales the values its own way, so that attention can add and subtract them.
        by_row, by_column = self.places[0, :, None], self.places[1, None]
        places = (by_row + by_column).reshape(1, STANDARD.cells, -1) / 2**0.5
        h = self.encode(self.embed(x) * places, jnp.ones(x.shape[:2], bool), train)
        return h.reshape(len(z), CANDIDATES, self.groups, STANDARD.cells, -1)

    def _scores(self, encoded: Array, shift: Array, train: bool) -> Float[Array, "batch candidate"]:
        """One z serves all candidates, and enters before the decoder's nonlinearities."""
        h = encoded.reshape(-1, STANDARD.cells, self.width)
        query = self.query + repeat(shift, "b d -> (b n) 1 d", n=CANDIDATES * self.groups)
        h, _ = self.decode(query, self.remember(h, jnp.ones(h.shape[:2], bool)), train)
        return self.head(h).reshape(len(encoded), CANDIDATES, -1).sum(-1) * self.groups**-0.5
