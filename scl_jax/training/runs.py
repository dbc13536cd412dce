"""One seed's training and its folder: the curves, the best weights so far, and the checkpoints."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import jax
import numpy as np

from data_builders.common.errors import UserError
from scl_jax.data.split import Batch
from scl_jax.storage import checkpoints
from scl_jax.storage.checkpoints import Checkpoint, Progress
from scl_jax.storage.metrics import MetricsLog
from scl_jax.tasks.task import Metrics, Variables
from scl_jax.training.steps import State


class Diverged(UserError):
    """A run's loss or weights are no longer finite."""


@dataclasses.dataclass
class Run:
    """A loop tells it of each new state with `record`. Only the first host has a `log`, and writes.

    Attributes:
      state: The latest that it was told of. At first, it is the one to start or resume from.
      best: The variables that have validated best, or before any validation the latest saved.
      criterion: The entry of a validation report that decides which are best.
    """

    seed: int
    folder: Path
    state: State
    best: Variables
    progress: Progress
    log: MetricsLog | None
    window: list[Metrics] = dataclasses.field(default_factory=list)  # Since the last row.
    batches: Iterator[Batch] | None = None
    criterion: str = "accuracy"
    _clock: float = dataclasses.field(default_factory=time.monotonic, init=False)

    def record(
        self, state: State, train: Metrics | None = None, val: Metrics | None = None
    ) -> bool:
        """Takes a new state, and adds a row to the curves. Returns whether it is the best so far.

        Args:
          state: After the step.
          train: Numbers to log, such as those of the step.
          val: The report on the validation split, for that state's variables.
        """
        now, train = time.monotonic(), train or {}
        self.state, self.progress.step = state, int(state.step)
        self.progress.seconds += now - self._clock
        self._clock = now
        if "loss" in train:
            self.progress.loss = float(train["loss"])
        is_best = val is not None and self.weigh(val)
        self.write(train, val)
        return is_best

    def weigh(self, report: Metrics) -> bool:
        """Keeps the state's variables if this is the best report so far, and says whether it is."""
        progress, score = self.progress, (report[self.criterion], -report.get("loss", 0.0))
        if not np.isfinite(score).all():
            raise self.diverged(progress.step)
        if is_best := score > tuple(progress.best_score):
            self.best = self.sound_variables()
            progress.best_step, progress.best_score = progress.step, score
        return is_best

    def write(
        self, train: Metrics, val: Metrics | None = None, others: Mapping[str, float] | None = None
    ) -> None:
        """Adds a row to the curves."""
        row = {"step": self.progress.step, "seconds": round(self.progress.seconds, 2)}
        row |= {f"train/{key}": float(value) for key, value in train.items()}
        row |= {f"val/{key}": x for key, x in (val or {}).items() if isinstance(x, float)}
        if self.log:
            with self._saving():
                self.log.write(row | dict(others or {}))

    def save(self) -> None:
        """Writes a checkpoint of the latest state and the best variables."""
        variables = self.sound_variables()
        if not self.progress.best_step:
            self.best = variables
        if self.log:
            with self._saving():
                self.log.sync()
                checkpoint = Checkpoint.of(self.state, self.best, self.progress)
                checkpoints.save(self.folder / "checkpoints", checkpoint)

    def sound_variables(self) -> Variables:
        """Returns the state's variables on the host. Refuses any that are not finite."""
        variables = jax.device_get(self.state.variables)
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(variables)):
            raise self.diverged(self.progress.step)
        return variables

    def diverged(self, step: int) -> Diverged:
        """Returns the error with which training ends."""
        best = self.progress.best_step
        kept = f" The best checkpoint, of step {best}, is intact." if best else ""
        return Diverged(
            f"The loss of {self.folder} turned NaN or infinite at step {step}.{kept}\n"
            "Try a lower train.learning_rate, or train.precision=float32."
        )

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise checkpoints.cannot_save(self.folder, self.progress.step, error) from error
