"""Accounts for every file and row of a source, and tells apart the datasets that it holds.

Each file or row is used, skipped as bad, or left out as no data.
"""

import collections
import dataclasses
import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from scl_jax.core.errors import UserError, bad_file, unknown
from scl_jax.core.examples import SPLIT_WORDS
from scl_jax.core.geometry import CANDIDATES
from scl_jax.files import archives
from scl_jax.files.paths import below_home, shareable_path

# Part of the name of every dataset built from files. Raise it whenever they are read otherwise.
READER_REVISION = 2
NOTICE = "generated.json"  # `generate` puts it beside its problems.
MOST_NAMED = 1000  # In a list in the metadata. The rest are only counted.

ALL = "all"  # As `data.regime`, it asks for the datasets to be merged.
_PREFIX = "i-raven-attributeless-"  # Of the folders of A-I-RAVEN's regimes.

Root = tuple[str, ...]  # The folders down to a dataset, from the source itself on.


@dataclasses.dataclass
class Inventory:
    """What has become of a source's files so far.

    Attributes:
      skipped: The fault of each bad file or row, by name.
      left_out: What each is instead, for files and rows that hold no data.
      notes: Sentences for the user, which every use of the dataset repeats.
    """

    source: Path | None
    skip_bad_files: bool
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    _archives: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def source_name(self) -> str:
        """What a prepared dataset, which people share, says of where its source lay."""
        return posixpath.basename(shareable_path(str(self.source)))

    def entries(self, suffixes: tuple[str, ...]) -> Iterator[archives.Entry]:
        """Yields the files with these endings, and notes all others."""
        if self.source is None:
            return
        for entry in archives.entries(self.source, suffixes, with_others=True):
            if entry.name.lower().endswith(suffixes):
                yield entry
            elif entry.name.lower().endswith(archives.ARCHIVES):
                self._archives[entry.name] = "it is an archive, which must be unpacked first"
            elif posixpath.basename(entry.name) != NOTICE:
                self.left_out[entry.name] = f"it is not {' or '.join(suffixes)}"

    def reject(self, name: str, fault: str) -> None:
        """Stops at a bad file or row, unless such are to be skipped."""
        if not self.skip_bad_files:
            raise bad_file(name, self.source, fault)
        self.skipped[name] = fault

    def check_targets(self, targets: Mapping[str, int]) -> None:
        """Refuses targets that count from 1. To skip the largest would leave the others wrong."""
        past = [name for name, target in targets.items() if target == CANDIDATES]
        allowed = 1 if self.skip_bad_files else 0
        if len(past) > allowed and 0 not in targets.values():
            raise UserError(
                f"The targets in {self.source} seem to count from 1: that of {past[0]} is "
                f"{CANDIDATES}, not a whole number from 0 to {CANDIDATES - 1}, and none is 0.\n"
                "Subtract 1 from every target."
            )

    def nothing_found(self, what: str) -> UserError:
        """Returns the error for a source without a single example."""
        if self.skipped:
            what = f"good {what}"
        text = f"{self.source} holds no {what}."
        if passed_over := self.skipped | self._archives | self.left_out:
            name, cause = next(iter(passed_over.items()))
            text += f" For example, {name}: {cause}."
        return UserError(text)

    def metadata(self) -> dict[str, Any]:
        """Returns the entries of a dataset's `metadata.json`. Archives come first."""
        left_out = _shareable(self._archives | self.left_out)
        listing = {"count": len(left_out), "names": dict(left_out[:MOST_NAMED])}
        return {"skipped": dict(_shareable(self.skipped)), "left_out": listing, "notes": self.notes}


def _shareable(listing: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(below_home(name), what) for name, what in listing.items()]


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
