"""CAN on sequences of tokens: to other tokens, or to binary labels."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Integer

from scl_jax.core.vocabulary import END, PAD, START
from scl_jax.models.can.levels import Memory, States
from scl_jax.models.can.network import Mask, Network, Terms, pooled

Inputs = Integer[Array, "batch input"]
Targets = Integer[Array, "batch output"]
Labels = Integer[Array, "batch label"]  # 0 or 1, or -1 where it is missing.

_UNIT_NORMAL = nn.initializers.normal(1)


class CAN(Network):
    """An encoder and a causal decoder. Sequences end in padding, and targets first in `END`.

    Attributes:
      tokens: The size of the vocabulary, which comes from the data.
    """

    tokens: int | None = None

    def setup(self) -> None:
        super().setup()
        self.embed = nn.Embed(self.tokens or 0, self.width, embedding_init=_UNIT_NORMAL)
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
        self.embed = nn.Embed(self.tokens or 0, self.width, embedding_init=_UNIT_NORMAL)
        self.query = self.param("query", _UNIT_NORMAL, (1, 1, self.width))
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


def greedy(model: CAN, variables: Any, inputs: Inputs, length: int) -> Targets:
    """Decodes in one compiled loop with cached keys and values, until every sequence has ended."""
    memories: Any = model.apply(variables, inputs, method="read")
    empty = jnp.zeros((len(inputs), model.heads, length, model.width // model.heads), model.dtype)
    caches = [Memory(empty, empty, jnp.zeros((len(inputs), length), bool))] * model.levels

    def is_open(carry: Any) -> Array:
        at, tokens, _ = carry
        return (at < length) & ~(tokens == END).any(1).all()

    def extend(carry: Any) -> Any:
        at, tokens, caches = carry
        last = jnp.where(at, tokens[:, at - 1], START)
        logits, caches = model.apply(variables, last, memories, caches, at, method="step")
        best = END + logits[:, END:].argmax(-1)  # The tokens before END are never written.
        has_ended = (tokens == END).any(1)
        return at + 1, tokens.at[:, at].set(jnp.where(has_ended, PAD, best)), caches

    start = jnp.int32(0), jnp.full((len(inputs), length), PAD), caches
    _, tokens, _ = jax.lax.while_loop(is_open, extend, start)
    return tokens
