"""One seed's training and its folder: the curves, the best weights so far, and the checkpoints."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import jax
import numpy as np

from scl_jax.core.errors import UserError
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
      refresh: Gives variables the BatchNorm statistics that belong to their parameters.
      began_trained: Whether it started from other weights, which are then validated as well.
      is_finished: A finished run takes no more steps, and its folder stays as it is.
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
    refresh: Callable[[Variables], Variables] = jax.device_get
    began_trained: bool = False
    is_finished: bool = False
    _weights: tuple[State, Variables] | None = dataclasses.field(default=None, init=False)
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
        if self.is_finished:
            self.check_unmoved(state)
            return False
        now, train = time.monotonic(), train or {}
        self.state, self.progress.step = state, int(state.step)
        self.progress.seconds += now - self._clock
        self._clock = now
        if "loss" in train:
            self.progress.loss = float(train["loss"])
        is_best = val is not None and self.weigh(val)
        self.write(train, val)
        return is_best

    def check_unmoved(self, state: State) -> None:
        """Refuses a state that was trained on from a finished run's."""
        if int(state.step) != self.progress.step:
            raise UserError(
                f"{self.folder} finished at step {self.progress.step}, and stays as it is.\n"
                "To train it further, raise train.steps. To start again, use another folder."
            )

    @property
    def must_validate_start(self) -> bool:
        """Whether it has yet to learn what its first weights score."""
        return self.began_trained and not self.progress.step and not self.progress.best_score

    def weigh(self, report: Metrics) -> bool:
        """Keeps the state's variables if this is the best report so far, and says whether it is."""
        progress, score = self.progress, (report[self.criterion], -report.get("loss", 0.0))
        if not np.isfinite(score).all():
            raise self.diverged(progress.step)
        if is_best := score > tuple(progress.best_score):
            self.best = self.weights()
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
        if self.is_finished:
            return
        self._check_finite(self.state.variables)
        if not self.progress.best_score:
            self.best = self.weights()
        if self.log:
            with self._saving():
                self.log.sync()
                checkpoint = Checkpoint.of(self.state, self.best, self.progress)
                checkpoints.save(self.folder / "checkpoints", checkpoint)

    def weights(self) -> Variables:
        """Returns the state's variables as they are validated and kept, on the host."""
        if self._weights is None or self._weights[0] is not self.state:
            self._check_finite(self.state.variables)
            refresh = self.refresh if self.progress.step else jax.device_get
            self._weights = self.state, refresh(self.state.variables)
            self._check_finite(self._weights[1])
        return self._weights[1]

    def diverged(self, step: int) -> Diverged:
        """Returns the error with which training ends."""
        best, is_validated = self.progress.best_step, bool(self.progress.best_score)
        kept = f" The best checkpoint, of step {best}, is intact." if is_validated else ""
        return Diverged(
            f"The loss of {self.folder} turned NaN or infinite at step {step}.{kept}\n"
            "Try a lower train.learning_rate, or train.precision=float32."
        )

    def _check_finite(self, variables: Variables) -> None:
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(jax.device_get(variables))):
            raise self.diverged(self.progress.step)

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise checkpoints.cannot_save(self.folder, self.progress.step, error) from error
