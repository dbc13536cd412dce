"""What each part of `scl_objects` contributes, at one small budget.

    python benchmarks/objects_ablation.py runs/objects-ablation

Every row takes 1,500 steps on 2,100 generated I-RAVEN problems. It is scored on 700 validation
problems, and on 1,000 more in random layouts. Rerunning resumes.
"""

import sys
from pathlib import Path
from typing import Any

import scl_jax

_CONFIG = "configs/raven.py"
_MODEL = {"model.name": "scl_objects", "model.lines": False, "model.even_start": False}
_BUDGET = {"data.problems_per_layout": 500, "train.steps": 1500, "train.eval_every": 1500}
_RANDOM = {"data.layouts": ("Random",), "data.problems_per_layout": 5000}

ROWS: dict[str, dict[str, Any]] = {
    "scl_objects": {},
    "without parts": {"model.parts": False},
    "without relative size": {"model.relative_size": False},
    "without motion": {"model.motion": False},
    "without noise": {"model.noise": 0.0},
}


def main(folder: str, *chosen: str) -> None:
    """Trains the rows with the given numbers, or all, and prints them as Markdown."""
    random = scl_jax.prepare(scl_jax.load_config(_CONFIG, _MODEL | _RANDOM))
    for number, (name, settings) in enumerate(ROWS.items()):
        if chosen and str(number) not in chosen:
            continue
        run = Path(folder, str(number))
        seen = scl_jax.train(scl_jax.load_config(_CONFIG, _MODEL | _BUDGET | settings), run)["val"]
        unseen = scl_jax.evaluate(scl_jax.load(run), random, "val")
        scores = [seen, *(seen["by_layout"][key] for key in ("3x3", "L-R", "O-IG")), unseen]
        print(f"| {name} |", *(f"{100 * x['accuracy']:.1f} |" for x in scores), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
