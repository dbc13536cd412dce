"""The networks, as ordinary Linen modules, and the table that names them."""

from dataclasses import replace

from scl_jax.models import baselines, can  # noqa: F401  Each registers its own models.
from scl_jax.models.outputs import Outputs
from scl_jax.models.registry import FAST, MODELS, Recipe, register, register_optimizer
from scl_jax.models.scattering import Scattering
from scl_jax.models.scl.network import SCL
from scl_jax.models.scl_objects.detector import Detector
from scl_jax.models.scl_objects.network import SCLObjects
from scl_jax.models.scl_open.network import SCLOpen
from scl_jax.models.scl_plus.network import SCLPlus
from scl_jax.models.scl_plus.pgm import SCLPlusPGM

__all__ = [
    "MODELS",
    "SCL",
    "Outputs",
    "Recipe",
    "SCLObjects",
    "SCLOpen",
    "SCLPlus",
    "SCLPlusPGM",
    "Scattering",
    "register",
    "register_optimizer",
]

register("scl", SCL, Recipe(image_size=160), scores_alone=True)
register("scl_plus", SCLPlus, replace(FAST, steps=10_000), scores_alone=True)
register("scl_plus_pgm", SCLPlusPGM, replace(FAST, epochs=6.0, eval_every=None), scores_alone=True)
register(
    "scl_objects",
    SCLObjects,
    replace(FAST, image_size=160, steps=10_000, most_epochs=80.0),
    scores_alone=True,
)
register(
    "scl_open",
    SCLOpen,
    replace(FAST, image_size=128, steps=6000, batch_size=16, weight_decay=0.05),
    scores_alone=True,
    sees_colour=True,
)
register(
    "detector",
    Detector,
    replace(FAST, image_size=160, steps=16_000, learning_rate=0.002, weight_decay=0.02),
    datasets=("detection", "puzzles"),
)
