"""One seed's training and its folder: the curves, the best weights so far, and the checkpoints."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import jax
import numpy as np

from scl_jax.core.errors import UserError
from scl_jax.models.protocols import PRETRAINED
from scl_jax.storage import checkpoints, run_files
from scl_jax.storage.checkpoints import Checkpoint, Progress
from scl_jax.storage.metrics import MetricsLog
from scl_jax.tasks.task import Metrics, Variables
from scl_jax.training.step import State

logger = logging.getLogger(__name__)


class Diverged(UserError):
    """A run's loss or weights are no longer finite."""


@dataclasses.dataclass
class Run:
    """A run in progress. A loop tells it of each new state with `record`, and calls `save`.

    Attributes:
      state: The latest state that it was told of. At first, it is the one to go on from.
      best: The variables that have validated best, or before any validation the latest saved.
      criterion: The entry of a validation report that decides which variables are best.
      refresh: Gives variables the BatchNorm statistics that belong to their parameters.
      log: The curves. Only the first host has them, and only a run that has them writes files.
      is_finished: A finished run takes no more steps, and its folder stays as it is.
    """

    seed: int
    folder: Path
    state: State
    best: Variables
    criterion: str
    refresh: Callable[[Variables], Variables]
    progress: Progress = dataclasses.field(default_factory=Progress)
    log: MetricsLog | None = None
    is_finished: bool = False
    _clock: float = dataclasses.field(default_factory=time.monotonic, init=False)

    @contextlib.contextmanager
    def resumed(self, replicate: Callable[[State], State]) -> Iterator[None]:
        """Moves a new run to its folder's newest checkpoint, if any, and holds its curves open."""
        is_first_host = jax.process_index() == 0
        checkpoint = checkpoints.restore(self._checkpoints, set_aside_damaged=is_first_host)
        if checkpoint:
            self._check_pretrained(checkpoint.best())
            self.state = replicate(checkpoint.state(like=self.state))
            self.best, self.progress = checkpoint.best(), checkpoint.progress
            self.progress.resumed_from_step = self.progress.step
        self.is_finished = run_files.read_results(self.folder) is not None
        if self.is_finished:
            logger.info("%s is already trained.", self.folder)
        elif checkpoint:
            logger.info("Resuming %s from step %d.", self.folder, self.progress.step)
        with contextlib.ExitStack() as stack:
            if is_first_host and not self.is_finished:
                self.log = MetricsLog(self.folder, self.progress.step)
                stack.callback(self.log.close)
            self._clock = time.monotonic()
            yield

    def record(
        self, state: State, train: Metrics | None = None, val: Metrics | None = None
    ) -> bool:
        """Takes a new state, and adds a row to the curves. Returns whether it is the best so far.

        Args:
          state: The state after the step.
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
        is_best = val is not None and self.keep_if_best(val)
        self.write_row(train, val)
        return is_best

    def save(self) -> None:
        """Writes a checkpoint of the latest state and the best variables."""
        if self.is_finished:
            return
        self._check_finite(self.state.variables)
        if not self.is_validated:
            self.best = self.weights()
        if self.log:
            with self._saving():
                self.log.sync()
                checkpoint = Checkpoint.of(self.state, self.best, self.progress)
                checkpoints.save(self._checkpoints, checkpoint)

    @property
    def is_validated(self) -> bool:
        """Whether any of its states has been validated."""
        return bool(self.progress.best_score)

    def weights(self) -> Variables:
        """Returns the state's variables as they are validated and kept, on the host."""
        self._check_finite(self.state.variables)
        if self.progress.step == 0:  # First weights keep the statistics that they came with.
            return jax.device_get(self.state.variables)
        refreshed = self.refresh(self.state.variables)
        self._check_finite(refreshed)
        return refreshed

    def keep_if_best(self, report: Metrics) -> bool:
        """Keeps the state's variables if this is the best report so far, and says whether it is."""
        score = report[self.criterion], -report.get("loss", 0.0)
        if not np.isfinite(score).all():
            raise self.diverged(self.progress.step)
        is_best = score > tuple(self.progress.best_score)
        if is_best:
            self.best = self.weights()
            self.progress.best_step, self.progress.best_score = self.progress.step, score
        return is_best

    def write_row(
        self, train: Metrics, val: Metrics | None = None, others: Mapping[str, float] | None = None
    ) -> None:
        """Adds a row to the curves."""
        row = {"step": self.progress.step, "seconds": round(self.progress.seconds, 2)}
        row |= {f"train/{key}": float(value) for key, value in train.items()}
        row |= {f"val/{key}": x for key, x in (val or {}).items() if isinstance(x, float)}
        if self.log:
            with self._saving():
                self.log.write(row | dict(others or {}))

    def check_unmoved(self, state: State) -> None:
        """Refuses a state that was trained on from a finished run's."""
        if int(state.step) != self.progress.step:
            raise UserError(
                f"{self.folder} finished at step {self.progress.step}, and stays as it is.\n"
                "To train it further, raise train.steps. To start again, use another folder."
            )

    def diverged(self, step: int) -> Diverged:
        """Returns the error with which training ends."""
        message = f"The loss of {self.folder} turned NaN or infinite at step {step}."
        if self.is_validated:
            message += f" The best checkpoint, of step {self.progress.best_step}, is intact."
        return Diverged(f"{message}\nTry a lower train.learning_rate, or train.precision=float32.")

    @property
    def _checkpoints(self) -> Path:
        return self.folder / run_files.CHECKPOINTS

    def _check_finite(self, variables: Variables) -> None:
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(jax.device_get(variables))):
            raise self.diverged(self.progress.step)

    def _check_pretrained(self, saved: Variables) -> None:
        then = jax.tree.leaves(saved.get(PRETRAINED))
        now = jax.tree.leaves(self.state.variables.get(PRETRAINED))
        if not all(np.allclose(old, new) for old, new in zip(then, now, strict=True)):
            raise UserError(
                f"The pretrained weights that {self.folder} started from have changed.\n"
                "Put them back to resume it, or use another --workdir."
            )

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise checkpoints.cannot_save(self.folder, self.progress.step, error) from error
