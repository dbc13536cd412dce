"""CAN, its two ablations and the Transformer on SCAN, at one short budget.

    python benchmarks/scan_table.py SCAN runs/scan-table

SCAN is the folder or archive of the published files. Rerunning resumes.
"""

import sys
from pathlib import Path
from typing import Any

import scl_jax

STEPS = 1500  # About three epochs. The splits differ in size, so epochs would not be equal.

MODELS: dict[str, dict[str, Any]] = {
    "CAN": {},
    "CAN, no hierarchy": {"model.hierarchy": False},
    "CAN, no variational term": {"model.variational": False},
    "Transformer": {"model.transformer": True},
    "Transformer of CAN's size": {"model.transformer": True, "model.mlp_ratio": 2.35},
}
ROWS = [("simple", model) for model in MODELS] + [
    (split, model) for split in ("length", "addprim_jump") for model in ("CAN", "Transformer")
]


def main(source: str, folder: str, *chosen: str) -> None:
    """Trains the rows with the given numbers, or all, and prints them as Markdown."""
    for number, (split, model) in enumerate(ROWS):
        if chosen and str(number) not in chosen:
            continue
        settings = {"data.source": source, "data.subset": split, "train.steps": STEPS}
        settings |= MODELS[model] | {"seeds": (0,)}
        config = scl_jax.load_config("configs/can.py:scan", settings)
        results = scl_jax.train(config, Path(folder, str(number)))
        run = next(iter(results["seeds"].values()))
        cells = (
            f"{run['parameters']:,}",
            f"{100 * results['test_mean']:.1f}",
            f"{run['seconds'] / 60:.1f}",
        )
        print("|", " | ".join([split, model, *cells]), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
