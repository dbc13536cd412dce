"""Trains `configs/raven.py:paper`, and shows what measuring BatchNorm's statistics afresh gives.

    python benchmarks/fresh_statistics.py runs/statistics train.epochs=4

Each validation is also made with the running averages of training, which is left out of the time.
Further arguments are settings.
"""

import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

import scl_jax
from scl_jax.training.runs import Run
from scl_jax.training.trainer import Trainer


def main(workdir: str, *settings: str) -> None:
    """Prints both accuracies at each validation, and then the share of the run's time."""
    if Path(workdir).exists():
        sys.exit(f"{workdir} exists. A resumed run would give wrong times.")
    validate, refreshing, comparing = Trainer.validate, [], []

    def timed(trainer: Trainer, run: Run, callbacks: Any) -> Any:
        started = time.monotonic()
        fresh = run.weights()  # The trainer remembers these statistics for its own validation.
        refreshing.append(time.monotonic() - started)
        old, new = (trainer.score(x)["accuracy"] for x in (run.state.variables, fresh))
        print(f"running averages {old:.1%}, fresh {new:.1%}, {refreshing[-1]:.2f} s", flush=True)
        comparing.append(time.monotonic() - started - refreshing[-1])
        return validate(trainer, run, callbacks)

    overrides = dict(setting.split("=", 1) for setting in settings)
    with mock.patch.object(Trainer, "validate", timed):
        results = scl_jax.train(scl_jax.load_config("configs/raven.py:paper", overrides), workdir)
    seconds = results["seconds"] - sum(comparing)
    print(f"{sum(refreshing):.1f} of {seconds:.0f} s, or {sum(refreshing) / seconds:.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
