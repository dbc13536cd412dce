"""`score`: how a model does on tests that were made for people, beside people and a blind guess."""

import dataclasses
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Integer, UInt8
from scipy.stats import spearmanr
from tqdm.auto import tqdm

from scl_jax.analysis.shortcuts import expected_scores
from scl_jax.core import limits
from scl_jax.core.errors import UserError, first_line
from scl_jax.core.geometry import Geometry
from scl_jax.core.panels import converted
from scl_jax.core.puzzle import Puzzle
from scl_jax.files.npz import FAULTS
from scl_jax.files.paths import local_path
from scl_jax.inference.answering import Reasoners, ask

FILE = "items.npz"

_MATRICES = {3: (2, 2), 8: (3, 3)}  # By the number of context panels.
_FEWEST_TO_RANK = 3


@dataclasses.dataclass(frozen=True)
class ItemSet:
    """The items of one test. `human` is the share of people who solve each, or NaN."""

    name: str
    geometry: Geometry
    panels: UInt8[np.ndarray, "item panel side side *rgb"]
    target: Integer[np.ndarray, " item"]
    human: Float[np.ndarray, " item"]

    def puzzles(self) -> Iterator[Puzzle]:
        """Yields each item as `solve` takes it."""
        for number, panels in enumerate(self.panels):
            forms = converted(panels, colour=True), converted(panels, colour=False)
            yield Puzzle(f"Item {number} of {self.name}", self.geometry, *forms)


def find_sets(folder: str | os.PathLike[str]) -> list[Path]:
    """Returns the file of each set in a folder."""
    path = local_path(folder)
    files = sorted(path.rglob(FILE)) if path.is_dir() else []
    if not files:
        raise UserError(f"{folder} is no folder with an {FILE} in it, or in a folder below it.")
    return files


def read_set(path: Path, name: str) -> ItemSet:
    """Reads one set. Nothing is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        limits.check_bytes(path, size, limits.ITEM_SET_BYTES)
        with np.load(path) as file:
            arrays = {x: file[x] for x in ("context", "candidates", "target", "human") if x in file}
    except FAULTS as error:
        raise UserError(f"Cannot read {path} ({first_line(error)}).") from error
    try:
        return _checked(name, **arrays)
    except UserError as error:
        raise UserError(f"Bad set {path}: {error}.") from error


def _checked(
    name: str, context: Any = None, candidates: Any = None, target: Any = None, human: Any = None
) -> ItemSet:
    if context is None or candidates is None or target is None:
        raise UserError("it needs the arrays context, candidates and target")
    count = len(target) if target.ndim == 1 else 0
    for panels in (context, candidates):
        side = context.shape[2] if context.ndim > 2 else 0
        is_panels = panels.shape[2:] == context.shape[2:] in ((side, side), (side, side, 3))
        if panels.dtype != np.uint8 or not is_panels or len(panels) != count or not panels.size:
            raise UserError(
                "context and candidates must be uint8 (item, panel, side, side), both grey or "
                f"both RGB, with an item for each target, and not {panels.dtype} {panels.shape}"
            )
    if context.shape[1] not in _MATRICES:
        raise UserError(f"its items have {context.shape[1]} context panels, and not 3 or 8")
    geometry = Geometry(*_MATRICES[context.shape[1]], candidates.shape[1])
    if target.dtype.kind not in "iuf" or not np.isin(target, range(geometry.candidates)).all():
        raise UserError(f"each target must be a whole number from 0 to {geometry.candidates - 1}")
    human = np.full(count, np.nan) if human is None else human
    if (
        human.shape != target.shape
        or human.dtype.kind not in "iuf"
        or ((human < 0) | (human > 1)).any()
    ):
        raise UserError("human must have a share from 0 to 1, or NaN, for each item")
    panels = np.concatenate([context, candidates], axis=1)
    return ItemSet(name, geometry, panels, target.astype(int), human.astype(float))


def score_sets(reasoners: Reasoners, folder: str | os.PathLike[str]) -> dict[str, dict[str, Any]]:
    """Returns the report on each set in a folder, by the path of its own folder."""
    root, reports = local_path(folder).resolve(), {}
    for path in find_sets(root):
        name = path.parent.relative_to(root).as_posix() if path.parent != root else root.name
        reports[name] = score_set(reasoners, read_set(path, name))
    return reports


def score_set(reasoners: Reasoners, items: ItemSet) -> dict[str, Any]:
    """Answers each item as `solve` does."""
    puzzles = tqdm(items.puzzles(), items.name, len(items.target), leave=False, disable=None)
    answers = [ask(reasoners, puzzle, explain=False) for puzzle in puzzles]
    is_right = items.target == [x.answer for x in answers]
    is_sure = np.array([bool(x.sure) for x in answers])
    is_known = np.isfinite(items.human)
    confidence = np.array([_log_odds(x.probabilities) for x in answers])
    examples = ({"panels": x, "target": k} for x, k in zip(items.panels, items.target, strict=True))
    guesses = [expected_scores(x, items.geometry, [])["typical_pixels"] for x in examples]
    return {
        "count": len(answers),
        "accuracy": _mean(is_right),
        "sure": _mean(is_sure),
        "right_when_sure": _mean(is_right[is_sure]),
        "people": _mean(items.human[is_known]),
        "items_with_people": int(is_known.sum()),
        "rank_correlation": _rank_correlation(confidence[is_known], items.human[is_known]),
        "candidates_alone": _mean(np.array(guesses)),
        "chance": 1 / items.geometry.candidates,
        "answers": [x.answer for x in answers],
        "models": [x.model for x in answers],
    }


def _log_odds(probabilities: Float[np.ndarray, " candidate"]) -> float:
    """The best candidate's own probability would round to 1 for most items."""
    *others, best = np.sort(probabilities).tolist()
    return float(np.log(best) - np.log(sum(others) + 1e-300))


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


def _rank_correlation(one: np.ndarray, other: np.ndarray) -> float | None:
    if len(one) < _FEWEST_TO_RANK or not np.ptp(one) or not np.ptp(other):
        return None
    return float(spearmanr(one, other).statistic)
