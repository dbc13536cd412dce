"""What each change from the authors' recipe to ours contributes, at one small budget.

    python benchmarks/ablation.py runs/ablation

Every row sees 32,000 problems, drawn from 4,200 generated training problems in all seven
layouts at side 80, and is scored on 1,400 validation problems. Rerunning resumes.
"""

import sys
from pathlib import Path
from typing import Any

import scl_jax
from scl_jax.models import MODELS

VIEWS = 32_000
_OPTIMISER = ("batch_size", "optimizer", "learning_rate", "weight_decay", "decay_all")
_SCHEDULE = ("warmup_steps", "cooldown", "clip_norm")
_OUR_RECIPE = {
    f"train.{name}": getattr(MODELS["scl_plus"].recipe, name) for name in _OPTIMISER + _SCHEDULE
}
_BARE = {"model.set_rules": False, "model.motion": False}
_MLP = _BARE | {"model.relation": "mlp"}

ROWS: dict[str, dict[str, Any]] = {
    "scl": {"model.name": "scl", "train.batch_size": 128},
    "scl + our optimiser and schedule": {"model.name": "scl"} | _OUR_RECIPE,
    "+ windows, pooling, summed scores": _MLP | {"model.descriptor": "pixels"},
    "+ ring descriptors": _MLP,
    "+ row invariants": _BARE,
    "+ set rules": {"model.motion": False},
    "+ motion = scl_plus": {},
    "scl_plus on the windows' pixels": {"model.descriptor": "pixels"},
    "scl_plus, windows off the slots": {"model.window_shift": 0.125},
    "scl_plus with AdamW": {"train.optimizer": "adamw"},
}


def main(folder: str, *chosen: str) -> None:
    """Trains the rows with the given numbers, or all, and prints them as Markdown."""
    for number, (name, settings) in enumerate(ROWS.items()):
        if chosen and str(number) not in chosen:
            continue
        steps = VIEWS // (_OUR_RECIPE | settings)["train.batch_size"]
        budget = {"train.steps": steps, "train.eval_every": steps, "data.image_size": 80}
        budget["data.problems_per_layout"] = 1000
        config = scl_jax.load_config("configs/raven.py", settings | budget)
        results = scl_jax.train(config, Path(folder, str(number)))
        layouts = results["val"]["by_layout"]
        scores = [results["val"], *(layouts[key] for key in ("Center", "3x3", "O-IG"))]
        print(f"| {name} |", *(f"{100 * x['accuracy']:.1f} |" for x in scores), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
