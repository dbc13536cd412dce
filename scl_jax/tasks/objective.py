"""The negative evidence lower bound, and its two kinds of update."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Key

from scl_jax.data.split import Batch
from scl_jax.models.can.network import Network
from scl_jax.tasks.puzzles import PuzzleTask
from scl_jax.tasks.task import Metrics, Variables


class Objective:
    """The part of a `Task` that CAN's three uses share. `model.terms` takes `_pair(batch)`."""

    model: Any

    def init(self, key: Key[Array, ""], batch: Batch) -> Variables:
        keys = dict(zip(("params", "dropout"), jax.random.split(key), strict=True))
        return self.model.init(keys, *self._pair(batch), method="terms")

    def loss(
        self, variables: Variables, batch: Batch, key: Key[Array, ""], progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Metrics, Variables]]:
        """The mean over examples of NLL + β KL, with the NLL summed over an example's tokens."""
        options = {"method": "terms", "rngs": {"dropout": key}, "mutable": "intermediates"}
        terms, sown = self.model.apply(variables, *self._pair(batch), **options)
        weight = beta(self.model, progress)
        metrics = {"nll": terms.nll.mean(), "kl": terms.kl.mean(), "beta": weight}
        metrics["accuracy"] = terms.correct.mean()
        if usage := jax.tree.leaves(sown):  # The perplexity of a level's mean attention.
            entropy = jax.scipy.special.entr(jnp.stack(usage)).sum(1)
            metrics["primitives_used"] = jnp.exp(entropy).mean()
        return metrics["nll"] + weight * metrics["kl"], (metrics, {})

    def optimizer(
        self, make: Callable[[float], optax.GradientTransformation]
    ) -> optax.GradientTransformation:
        if self.model.updates == "joint":
            return make(1.0)
        # Two optimisers: under one, momentum and decay would still move the resting half.
        halves: Any = {
            turn: optax.conditionally_mask(make(0.5), lambda step, turn=turn: step % 2 == turn)
            for turn in (0, 1)
        }
        return optax.partition(halves, lambda params: {k: int(k == "posterior") for k in params})

    def _pair(self, batch: Batch) -> tuple[Array, Array]:
        return batch["inputs"], batch["targets"]


class RavenTask(Objective, PuzzleTask):
    """Puzzles, with the variational objective."""

    def _pair(self, batch: Batch) -> tuple[Array, Array]:
        if "panels" in batch:
            return self.model.front_end(batch["panels"]), batch["target"]
        return batch["descriptors"], batch["target"]


def beta(model: Network, progress: Float[Array, ""]) -> Float[Array, ""]:
    """Returns the KL's weight, when a share `progress` of the training is done."""
    return model.beta * jnp.where(progress < model.anneal, progress / max(model.anneal, 1e-9), 1)
