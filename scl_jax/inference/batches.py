"""Answers many files. One that cannot be read costs only its own answer."""

import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import threadpoolctl

from scl_jax.core.errors import UserError
from scl_jax.core.workers import parallel_map, worker_count
from scl_jax.inference.answering import Answer, answer
from scl_jax.inference.examination import Examiner
from scl_jax.pages.puzzle_files import try_to_open

logger = logging.getLogger(__name__)

_PICTURES_FOR_A_WORKER = 10  # Fewer take less time to read than it takes to start.
_AHEAD = 60  # So many can be read while the model compiles.


class Failure(NamedTuple):
    """A file that got no answer."""

    file: str
    error: str

    def to_json(self) -> dict[str, Any]:
        """Returns its row of `solve --json`."""
        return self._asdict()


def answer_files(
    examiner: Examiner, names: Sequence[str], is_explained: bool = False, context: str | None = None
) -> Iterator[Answer | Failure]:
    """Yields a result for each file, in order, and logs each failure."""
    pictures = sum(not name.lower().endswith(".npz") for name in names)
    workers = worker_count(0, pictures // _PICTURES_FOR_A_WORKER)
    puzzles = parallel_map(
        functools.partial(try_to_open, wanted=examiner.wanted, context=context),
        names,
        workers,
        ahead=_AHEAD // workers + 2,
    )
    # Between our small products, idle threads of BLAS would spin on the workers' cores.
    with threadpoolctl.threadpool_limits(1, "blas"):
        for name, puzzle in zip(names, puzzles, strict=True):
            try:
                if isinstance(puzzle, str):
                    raise UserError(puzzle)
                yield answer(examiner, puzzle, name, is_explained)
            except UserError as error:
                logger.error("Error: %s", error)
                yield Failure(name, str(error))
