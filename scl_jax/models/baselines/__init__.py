"""The paper's baselines and PredRNet, each with its authors' recipe."""

from collections.abc import Mapping
from dataclasses import replace

import jax
import optax
from jaxtyping import Array, Float

from scl_jax.models.baselines.copinet import CoPINet
from scl_jax.models.baselines.generic import CNNMLP, LSTM, CandidatesOnly, ResNet18, WildResNet
from scl_jax.models.baselines.mxgnet import MXGNet
from scl_jax.models.baselines.predrnet import PredRNet
from scl_jax.models.baselines.relation_networks import LEN, TwoStreamLEN, WReN
from scl_jax.models.baselines.sran import SRAN
from scl_jax.models.outputs import Outputs
from scl_jax.models.registry import FAST, Recipe, register


def binary_cross_entropy(outputs: Outputs, batch: Mapping[str, Array]) -> Float[Array, ""]:
    """One sigmoid for each candidate, averaged over all of them."""
    truth = jax.nn.one_hot(batch["target"], outputs.scores.shape[-1])
    return optax.sigmoid_binary_cross_entropy(outputs.scores, truth).mean()


_ADAM = Recipe(epochs=200.0, batch_size=32, optimizer="adam", learning_rate=1e-4, weight_decay=0.0)
_LEN = replace(_ADAM, image_size=160, epochs=50.0, optimizer="len_sgd", learning_rate=0.01)
_PREDRNET = replace(_ADAM, epochs=100.0, batch_size=128, learning_rate=1e-3, augment=("mirror",))
_MXGNET = replace(_ADAM, epochs=1000.0, batch_size=128, optimizer="radam", weight_decay=1e-8)

register("lstm", LSTM, _ADAM)
register("cnn_mlp", CNNMLP, _ADAM)
register("resnet18", ResNet18, replace(_ADAM, image_size=224))
register("wild_resnet", WildResNet, _ADAM)
register("wren", WReN, _ADAM)
register("len", LEN, replace(_LEN, weight_decay=5e-4))
register("t_len", TwoStreamLEN, replace(_LEN, weight_decay=5e-4))
register("mxgnet", MXGNet, replace(_MXGNET, augment=("shuffle_candidates",)))
register("copinet", CoPINet, replace(_ADAM, learning_rate=1e-3), binary_cross_entropy)
register("sran", SRAN, replace(_ADAM, image_size=224))
register("predrnet", PredRNet, replace(_PREDRNET, weight_decay=1e-5), binary_cross_entropy)
register(
    "candidates_only",
    CandidatesOnly,
    replace(FAST, epochs=6.0, optimizer="adamw", learning_rate=0.002, eval_every=None),
    sees_colour=True,
)
