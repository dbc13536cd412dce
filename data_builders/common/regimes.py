"""Tells apart the datasets that one source may hold, such as regimes or variants of RAVEN.

A dataset is a folder, less the folders of layouts and splits within it. Two folders are
different datasets if they have a file of the same name, because each numbers its own from 0.
"""

import collections
from collections.abc import Collection, Iterable
from pathlib import Path

from scl_jax.core.errors import UserError, unknown
from scl_jax.core.examples import SPLIT_WORDS

ALL = "all"  # As `data.regime`, it asks for the datasets to be merged.
_PREFIX = "i-raven-attributeless-"  # Of the folders of A-I-RAVEN's regimes.

Root = tuple[str, ...]  # The folders down to a dataset, from the source itself on.


class Regimes:
    """Tells apart the datasets that one source may hold, such as regimes or variants of RAVEN.

    A dataset is a folder, less the folders of layouts and splits within it. Two folders are
    different datasets if they have a file of the same name, because each numbers its own from 0.

    Args:
      source: Its name stands for the files at its top.
      chosen: `data.regime`: the end of one dataset's path, `all`, or nothing.
      inner: The names of folders that divide a dataset, other than by split.

    Attributes:
      must_choose: Whether it is already clear that several datasets would be merged.
    """

    def __init__(self, source: Path, chosen: str, inner: Collection[str] = ()) -> None:
        self._source = source
        self._chosen = _words(chosen.strip("/").split("/")) if chosen else ()
        self._inner = {name.lower() for name in (*inner, *SPLIT_WORDS)}
        self._roots: dict[Root, bool] = {}  # Whether each is wanted.
        self._owners: dict[str, Root] = {}
        self.must_choose = False

    def wants(self, name: str) -> bool:
        """Returns whether a file belongs to the chosen dataset. Every file must pass here."""
        root, chosen = self._root(name), self._chosen
        wants_every_one = chosen in ((), (ALL,))
        self._roots[root] = wants_every_one or _words(root[-len(chosen) :]) == chosen
        return self._roots[root]

    def claim(self, name: str, key: str) -> None:
        """Notes that a wanted file would be called `key`, if its dataset were the only one."""
        root = self._root(name)
        if self._owners.setdefault(key, root) != root and self._chosen != (ALL,):
            self.must_choose = True

    def check(self) -> list[str]:
        """Refuses a choice that is not one dataset. Returns what to tell of any other mixture."""
        labels = self._labels()
        wanted = [labels[root] for root in sorted(labels) if self._roots[root]]
        if labels and not wanted:
            raise unknown("data.regime", "/".join(self._chosen), sorted(labels.values()))
        if self.must_choose:
            raise UserError(
                f"{self._source} holds {len(wanted)} datasets: {', '.join(wanted)}.\n"
                f"Choose one, as in --config.data.regime={wanted[0]}, or merge them with {ALL}."
            )
        if len(wanted) > 1:
            return [f"Merged the folders {', '.join(wanted)}. data.regime would choose one."]
        return []

    def ids(self, keys: dict[str, str]) -> dict[str, str]:
        """Returns each file's key, with as much of its path as tells it from the others."""
        labels, counts = self._labels(), collections.Counter(keys.values())
        ids = dict(keys)
        for name, key in keys.items():
            if counts[key] > 1:
                root = self._root(name)
                parts = name.split("/")[len(root) - 1 :]
                if self._chosen == (ALL,):
                    parts.insert(0, labels[root])
                ids[name] = "/".join(parts)
        return ids

    def _root(self, name: str) -> Root:
        folders = name.split("/")[:-1]
        while folders and folders[-1].lower() in self._inner:
            folders.pop()
        return self._source.name, *folders

    def _labels(self) -> dict[Root, str]:
        """Names each dataset by the shortest end of its path that no other has."""
        ends = collections.Counter(
            _words(root[k:]) for root in self._roots for k in range(len(root))
        )
        labels = {}
        for root in self._roots:
            starts = [k for k in range(len(root)) if ends[_words(root[k:])] == 1]
            labels[root] = "/".join(root[max(starts, default=0) :])
        return labels


def plain_name(folder: str) -> str:
    """Returns a folder's name as `data.regime` compares it."""
    return folder.lower().removeprefix(_PREFIX)


def _words(folders: Iterable[str]) -> Root:
    return tuple(map(plain_name, folders))
