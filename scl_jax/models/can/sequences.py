"""CAN from tokens to tokens."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Integer

from scl_jax.core.vocabulary import END, PAD, START
from scl_jax.models.can.levels import Memory
from scl_jax.models.can.network import Network, Terms, pooled

Inputs = Integer[Array, "batch input"]
Targets = Integer[Array, "batch output"]


class CAN(Network):
    """An encoder and a causal decoder. Sequences end in padding, and targets first in `END`.

    Attributes:
      tokens: The size of the vocabulary, which comes from the data.
    """

    tokens: int | None = None

    def setup(self) -> None:
        super().setup()
        self.embed = nn.Embed(
            self.tokens or 0, self.width, embedding_init=nn.initializers.normal(1)
        )
        self.head = nn.Dense(self.tokens or 0, False, self.dtype)

    def __call__(self, inputs: Inputs, targets: Targets) -> Float[Array, "batch output token"]:
        """Returns each target token's logits given those before it, under the prior."""
        return self._logits(self.read(inputs), targets, jnp.zeros((1, 1)), False)

    def terms(self, inputs: Inputs, targets: Targets, train: bool = True) -> Terms:
        """Returns the objective's terms: in training under the posterior, else under the prior."""
        mask, is_real = inputs != PAD, targets != PAD
        encoded = self.encode(self.embed(inputs), mask, train)
        shift, kl = jnp.zeros((1, 1)), jnp.zeros(len(inputs))
        if train:
            shift, kl = self.sample(pooled(encoded, mask), pooled(self.embed(targets), is_real))
        logits = self._logits(self.remember(encoded, mask), targets, shift, train)
        nll = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
        correct = ((logits.argmax(-1) == targets) | ~is_real).all(1)
        return Terms((nll * is_real).sum(1), kl, correct.astype(jnp.float32))

    def read(self, inputs: Inputs) -> list[Memory]:
        """Encodes the inputs for prediction."""
        return self.remember(self.encode(self.embed(inputs), inputs != PAD, False), inputs != PAD)

    def step(
        self,
        last: Integer[Array, " batch"],
        memories: list[Memory],
        caches: list[Memory],
        at: Array,
    ) -> tuple[Float[Array, "batch token"], list[Memory]]:
        """Returns the logits of position `at`, given the token before it."""
        h, caches = self.decode(self.embed(last[:, None]), memories, False, caches, at)
        return self.head(h[:, 0]), caches

    def _logits(
        self, memories: list[Memory], targets: Targets, shift: Array, train: bool
    ) -> Float[Array, "batch output token"]:
        before = jnp.pad(targets[:, :-1], ((0, 0), (1, 0)), constant_values=START)
        h, _ = self.decode(self.embed(before) + shift[:, None], memories, train)
        return self.head(h).astype(jnp.float32)


def greedy(model: CAN, variables: Any, inputs: Inputs, length: int) -> Targets:
    """Decodes in one compiled loop with cached keys and values, until every sequence has ended."""
    memories: Any = model.apply(variables, inputs, method="read")
    empty = jnp.zeros((len(inputs), model.heads, length, model.width // model.heads), model.dtype)
    caches = [Memory(empty, empty, jnp.zeros((len(inputs), length), bool))] * model.levels

    def is_open(carry: Any) -> Array:
        return (carry[0] < length) & ~(carry[1] == END).any(1).all()

    def extend(carry: Any) -> Any:
        at, tokens, caches = carry
        last = jnp.where(at, tokens[:, at - 1], START)
        logits, caches = model.apply(variables, last, memories, caches, at, method="step")
        best = END + logits[:, END:].argmax(-1)
        return at + 1, tokens.at[:, at].set(jnp.where((tokens == END).any(1), PAD, best)), caches

    start = jnp.int32(0), jnp.full((len(inputs), length), PAD), caches
    return jax.lax.while_loop(is_open, extend, start)[1]
