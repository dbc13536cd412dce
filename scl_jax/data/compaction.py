"""Turns a split into tiles, patches or descriptors, on the host, and keeps them for later runs."""

import contextlib
import dataclasses
import hashlib
import logging
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.tree_util import keystr

from scl_jax.data.patches import PatchNumbering, PatchTables
from scl_jax.data.split import Batch
from scl_jax.data.tiles import TileNumbering, Tiles
from scl_jax.runtime import machine

_REVISION = 2  # It rises when the cached numbers or tables change.
_FIRST_VERDICT = 1024  # So many problems show whether a split repeats itself.
_MOST_DISTINCT = 0.5  # The tables may take this share of what the pixels would.
_MOST_CACHE_BYTES = 8 << 30

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Compaction:
    """One way to hold a split's panels, which have the given `side`.

    Attributes:
      views: For patches, the augmentations that mirror or turn a problem. None is for tiles.
    """

    side: int
    views: tuple[str, ...] | None = None

    def __str__(self) -> str:
        return "distinct tiles" if self.views is None else "distinct patches"

    def apply(self, batches: Iterable[Batch], count: int, most_bytes: float) -> Batch | None:
        """Returns all the examples of a split, or None if they repeat too little to be held."""
        numbering = TileNumbering() if self.views is None else PatchNumbering(self.side, self.views)
        data: Batch = {}
        done = 0
        for batch in batches:
            numbered = batch | {"panels": numbering(batch["panels"])}
            data = data or _room_for(count, numbered)
            _fill(data, done, numbered)
            done += len(batch["panels"])
            pixels = max(done, _FIRST_VERDICT) * batch["panels"][0].size * numbering.views
            size = numbering.nbytes + bytes_in(data)
            if size > most_bytes or numbering.nbytes > _MOST_DISTINCT * pixels:
                return None
        return data | {"panels": self._panels(data["panels"], numbering.tables(data["panels"]))}

    def recall(self, identity: str, example: Batch) -> Batch | None:
        """Returns the split of this `identity`, if the cache has it whole and like the example."""
        if (kept := _read(identity, self, example)) is None:
            return None
        data, tables = kept
        return data | {"panels": self._panels(data["panels"], tables)}

    def keep(self, identity: str, data: Batch) -> None:
        """Writes what `apply` returned to the cache."""
        panels = data["panels"]
        arrays = _by_name(data | {"panels": panels.numbers})
        tables = [panels.table] if self.views is None else panels.tables
        _write(identity, self, arrays | {f"table/{k}": table for k, table in enumerate(tables)})

    def _panels(self, numbers: np.ndarray, tables: list[np.ndarray]) -> Tiles | PatchTables:
        if self.views is None:
            return Tiles(numbers, tables[0], self.side)
        return PatchTables(numbers, tuple(tables), self.side)


@dataclasses.dataclass(frozen=True)
class Descriptors:
    """Holds a split just as its task has prepared it. It has the methods of a `Compaction`."""

    def __str__(self) -> str:
        return "descriptors"

    def apply(self, batches: Iterable[Batch], count: int, most_bytes: float) -> Batch | None:
        data: Batch = {}
        done = 0
        for batch in batches:
            data = data or _room_for(count, batch)
            if bytes_in(data) > most_bytes:
                return None
            _fill(data, done, batch)
            done += len(batch["target"])
        return data

    def recall(self, identity: str, example: Batch) -> Batch | None:
        kept = _read(identity, self, example)
        return kept[0] if kept else None

    def keep(self, identity: str, data: Batch) -> None:
        _write(identity, self, _by_name(data))


Form = Compaction | Descriptors


def _room_for(count: int, batch: Batch) -> Batch:
    return jax.tree.map(lambda x: np.empty((count, *x.shape[1:]), x.dtype), batch)


def _fill(data: Batch, start: int, batch: Batch) -> None:
    for whole, part in zip(jax.tree.leaves(data), jax.tree.leaves(batch), strict=True):
        whole[start : start + len(part)] = part


def _by_name(data: Batch) -> dict[str, Any]:
    return {keystr(at): x for at, x in jax.tree.leaves_with_path(data)}


def _path(identity: str, form: Form) -> Path:
    digest = hashlib.sha256(repr((_REVISION, identity, form)).encode()).hexdigest()
    return machine.cache_folder() / "splits" / f"{digest[:32]}.npz"


def _read(identity: str, form: Form, example: Batch) -> tuple[Batch, list[np.ndarray]] | None:
    """Returns the arrays that the example has, and any tables."""
    path = _path(identity, form)
    try:
        with np.load(path) as stored:
            data = jax.tree.map_with_path(lambda at, _: stored[keystr(at)], example)
            tables = [stored[name] for name in stored if name.startswith("table/")]
        path.touch()
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
        return None
    return data, tables


def _write(identity: str, form: Form, arrays: dict[str, Any]) -> None:
    """Also removes what was used longest ago."""
    path = _path(identity, form)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as drafts:
            draft = Path(drafts, path.name)
            np.savez(draft, **arrays)
            draft.replace(path)
    except OSError as error:
        logger.info("The %s cannot be kept for the next run: %s", form, error)
    with contextlib.suppress(OSError):  # Another run may be doing the same.
        _trim(path.parent)


def bytes_in(tree: Any) -> int:
    """Returns the size of a tree of arrays, or of their shapes and types."""
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


def _trim(folder: Path) -> None:
    """The newest file stays, however large it is. Drafts of killed runs go as files do."""
    newest_first = sorted(folder.rglob("*.npz"), key=lambda x: x.stat().st_mtime, reverse=True)
    total = 0
    for path in newest_first:
        total += path.stat().st_size
        if total > _MOST_CACHE_BYTES and path != newest_first[0]:
            path.unlink()
