"""The networks, as ordinary Linen modules, and the table that names them."""

from dataclasses import replace

from scl_jax.models import baselines
from scl_jax.models.candidates_only import CandidatesOnly
from scl_jax.models.outputs import Outputs
from scl_jax.models.registry import MODELS, Recipe, register
from scl_jax.models.scattering import Scattering
from scl_jax.models.scl import SCL
from scl_jax.models.scl_plus import SCLPlus
from scl_jax.models.scl_plus_pgm import SCLPlusPGM

__all__ = [
    "MODELS",
    "SCL",
    "Outputs",
    "Recipe",
    "SCLPlus",
    "SCLPlusPGM",
    "Scattering",
    "baselines",
    "register",
]

_OURS = Recipe(
    batch_size=32,
    optimizer="soap",
    learning_rate=0.004,
    weight_decay=0.1,
    decay_all=False,
    warmup_steps=50,
    cooldown=1.0,
    clip_norm=1.0,
    eval_every=1000,
    precision="float32",
)

register("scl", SCL, Recipe(image_size=160))
register("scl_plus", SCLPlus, replace(_OURS, steps=10_000))
register("scl_plus_pgm", SCLPlusPGM, replace(_OURS, epochs=6.0, eval_every=None))
register(
    "candidates_only",
    CandidatesOnly,
    replace(_OURS, epochs=6.0, optimizer="adamw", learning_rate=0.002, eval_every=None),
)
