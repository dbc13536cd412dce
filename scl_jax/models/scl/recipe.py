"""Our recipe for the authors' network. docs/reproduction.md gives the reason for each part."""

from typing import Any

# What does not depend on the run's length, or on its layouts.
SCL_METHOD: dict[str, Any] = {
    "model.start": "tiled",
    "model.joint_step": True,
    "train.optimizer": "soap",
    "train.learning_rate": 0.003,
    "train.warmup_steps": 50,
    "train.cooldown": 0.6,
    "train.weight_decay": 0.1,
    "train.decay_all": False,
    "train.clip_norm": 1.0,
    "train.augment": ("swap_rows", "half_turn", "mirror"),
}

SCL_RECIPE: dict[str, Any] = SCL_METHOD | {
    "data.image_size": 96,
    "train.batch_size": 128,
    "train.learning_rate": 0.004,
    "train.steps": 16_000,
    "train.first_layouts": ("Center",),
    "train.first_steps": 500,
    "train.repeat_layouts": ("2x2", "3x3", "O-IG"),
    "train.eval_every": 1000,
}
