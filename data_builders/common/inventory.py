"""Accounts for every file and row of a source: each is used, skipped as bad, or left out."""

import dataclasses
import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from scl_jax.core.errors import UserError, bad_file
from scl_jax.core.geometry import CANDIDATES
from scl_jax.files import archives
from scl_jax.files.sharing import below_home, shareable_path

# Part of the name of every dataset built from files. Raise it whenever they are read otherwise.
READER_REVISION = 2
NOTICE = "generated.json"  # `generate` puts it beside its problems.
MOST_NAMED = 1000  # In a list in the metadata. The rest are only counted.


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
