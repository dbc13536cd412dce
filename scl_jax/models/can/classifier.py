"""CAN from tokens to binary labels."""

import flax.linen as nn
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Integer

from scl_jax.core.vocabulary import PAD
from scl_jax.models.can.levels import States
from scl_jax.models.can.network import Mask, Network, Terms, pooled
from scl_jax.models.can.sequences import Inputs

Labels = Integer[Array, "batch label"]  # 0 or 1, or -1 where it is missing.


class CANClassifier(Network):
    """The decoder has one learned query, and gives a logit for each label.

    Attributes:
      tokens: The size of the vocabulary, which comes from the data.
      labels: The number of labels, which also comes from the data.
    """

    width: int = 64
    levels: int = 2
    dropout: float = 0.1
    tokens: int | None = None
    labels: int | None = None

    def setup(self) -> None:
        super().setup()
        self.embed = nn.Embed(
            self.tokens or 0, self.width, embedding_init=nn.initializers.normal(1)
        )
        self.query = self.param("query", nn.initializers.normal(1), (1, 1, self.width))
        self.head = nn.Dense(self.labels or 0)

    def __call__(self, inputs: Inputs) -> Float[Array, "batch label"]:
        """Returns the logits, under the prior."""
        encoded = self.encode(self.embed(inputs), inputs != PAD, False)
        return self._logits(encoded, inputs != PAD, jnp.zeros((len(inputs), 1)), False)

    def terms(self, inputs: Inputs, targets: Labels) -> Terms:
        """Returns the objective's terms under the posterior. Missing labels count for nothing."""
        mask, is_known = inputs != PAD, targets >= 0
        encoded = self.encode(self.embed(inputs), mask, True)
        shift, kl = self.sample(pooled(encoded, mask), (2.0 * targets - 1) * is_known)
        logits = self._logits(encoded, mask, shift, True)
        nll = optax.sigmoid_binary_cross_entropy(logits, targets.clip(0)) * is_known
        correct = (((logits > 0) == targets) | ~is_known).all(1)
        return Terms(nll.sum(1), kl, correct.astype(jnp.float32))

    def _logits(
        self, encoded: States, mask: Mask, shift: Array, train: bool
    ) -> Float[Array, "batch label"]:
        h, _ = self.decode(self.query + shift[:, None], self.remember(encoded, mask), train)
        return self.head(h[:, 0])
