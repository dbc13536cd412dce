"""Turns a split's panels into tiles or patches, on the host, and keeps them for later runs."""

import contextlib
import dataclasses
import hashlib
import logging
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from scl_jax.data.patch_numbering import PatchNumbering
from scl_jax.data.patches import PatchTables
from scl_jax.data.split import Batch
from scl_jax.data.tiles import TileNumbering, Tiles
from scl_jax.runtime import machine

_REVISION = 1  # Of the numbers and the tables.
_FIRST_VERDICT = 1024  # So many problems show whether a split repeats itself.
_MOST_DISTINCT = 0.5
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
        return "tiles" if self.views is None else "patches"

    def apply(self, batches: Iterable[Batch], count: int, most_bytes: float) -> Batch | None:
        """Returns all the examples of a split, or None if they repeat too little to be held."""
        numbering = self.numbering()
        arrays: Batch = {}
        done = 0
        for batch in batches:
            numbered = batch | {"panels": numbering(batch["panels"])}
            arrays = arrays or {
                k: np.empty((count, *x.shape[1:]), x.dtype) for k, x in numbered.items()
            }
            for key, x in numbered.items():
                arrays[key][done : done + len(x)] = x
            done += len(batch["panels"])
            pixels = max(done, _FIRST_VERDICT) * batch["panels"][0].size * numbering.views
            size = numbering.nbytes + sum(x.nbytes for x in arrays.values())
            if size > most_bytes or numbering.nbytes > _MOST_DISTINCT * pixels:
                return None
        tables = numbering.tables(arrays["panels"])
        return arrays | {f"table/{index}": table for index, table in enumerate(tables)}

    def numbering(self) -> TileNumbering | PatchNumbering:
        """Returns one that has seen nothing yet."""
        return TileNumbering() if self.views is None else PatchNumbering(self.side, self.views)

    def joined(self, arrays: Batch) -> Batch:
        """Turns what `apply` returns into arrays that are all indexed by rows."""
        tables = tuple(x for key, x in arrays.items() if key.startswith("table/"))
        labels = {key: x for key, x in arrays.items() if not key.startswith("table/")}
        if self.views is None:
            return labels | {"panels": Tiles(arrays["panels"], tables[0], self.side)}
        return labels | {"panels": PatchTables(arrays["panels"], tables, self.side)}

    def recall(self, identity: str) -> Batch | None:
        """Returns what `keep` was given for the split of this `identity`, if it is still whole."""
        path = self._path(identity)
        try:
            with np.load(path) as stored:
                arrays = dict(stored)
            path.touch()
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return None
        return arrays

    def keep(self, identity: str, arrays: Batch) -> None:
        """Writes what `apply` returned to the cache, and removes what was used longest ago."""
        path = self._path(identity)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as drafts:
                np.savez(draft := Path(drafts, path.name), **arrays)
                draft.replace(path)
        except OSError as error:
            logger.info("The %s cannot be kept for the next run: %s", self, error)
        with contextlib.suppress(OSError):  # Another run may be doing the same.
            _trim(path.parent)

    def _path(self, identity: str) -> Path:
        digest = hashlib.sha256(repr((_REVISION, identity, self)).encode()).hexdigest()
        return machine.cache_folder() / "splits" / f"{digest[:32]}.npz"


def _trim(folder: Path) -> None:
    """The newest file stays, however large it is. Drafts of killed runs go as files do."""
    newest, *older = sorted(folder.rglob("*.npz"), key=lambda x: -x.stat().st_mtime) or [folder]
    total = newest.stat().st_size
    for path in older:
        total += path.stat().st_size
        if total > _MOST_CACHE_BYTES:
            path.unlink()
