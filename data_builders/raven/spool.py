"""Pairs the `.npz` and `.xml` files of a source, whatever order they come in.

A tar can be read only from start to end, and a problem's two files may lie far apart. So
workers decode each file as it comes, the compact results go to one scratch file, and only
an index stays in memory. The index is then sorted, which makes the dataset the same for a
folder and for any archive of it.
"""

import dataclasses
import functools
import posixpath
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy
from tqdm.auto import tqdm

from data_builders.common.duplicates import FILE_SIDE
from data_builders.common.sources import Inventory, Regimes
from data_builders.raven import npz as raven_npz
from data_builders.raven import xml as raven_xml
from data_builders.raven.bundles import PARQUET, Row, members_of
from data_builders.raven.layouts import KNOWN, RANDOM, Layout, nameable
from data_builders.raven.problem import laid_over
from scl_jax.core.errors import UserError
from scl_jax.core.examples import ABSENT, SPLIT_WORDS, Example
from scl_jax.core.geometry import CANDIDATES
from scl_jax.core.panels import resize
from scl_jax.core.workers import parallel_map
from scl_jax.files import archives
from scl_jax.files.archives import Member
from scl_jax.files.npz import OnePastTheEnd

SUFFIXES = (*archives.MAX_BYTES, PARQUET)
# The labels that only some datasets have.
_FURTHER = frozenset(("mesh_rules", "slots", "columns"))


class Entry(NamedTuple):
    """A problem in the scratch file. Entries sort into the dataset's order."""

    layout: int
    number: int
    name: str
    split: str
    spans: tuple[tuple[int, int], ...]  # Offset and length of each decoded file.
    side: int = 0  # In its file.


class _Decoded(NamedTuple):
    """What a worker made of one file or row."""

    member: Member  # With the decoded arrays as its data.
    layout: int = ABSENT
    side: int = 0
    span: tuple[int, int] = (0, 0)
    target: int = ABSENT
    further: frozenset[str] = frozenset()
    row: int | None = None  # Its number in a file of many problems.


@dataclasses.dataclass
class Spool:
    """Decodes a source into the file `path`.

    Attributes:
      regime: Which of several datasets in the source.
      further: After `fill`, the labels that only some datasets have, and this one does.
    """

    source: Path
    path: Path
    side: int
    skip_bad_files: bool
    regime: str = ""
    further: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        self.inventory = Inventory(self.source, self.skip_bad_files)
        self._folders = {layout.folder.lower(): index for index, layout in KNOWN.items()}
        self._regimes = Regimes(self.source, self.regime, self._folders)

    def fill(self, workers: int) -> list[Entry]:
        """Reads the source once, and returns its problems in order, each named by its id."""
        files, inventory = self._decode_all(workers), self.inventory
        self._regimes.check()
        inventory.check_targets({name: file.target for name, file in files.items()})
        xml = {_stem(name): file for name, file in files.items() if archives.suffix(name) == ".xml"}
        entries = []
        for name, file in files.items():
            if archives.suffix(name) != ".xml":
                twin = xml.pop(_stem(name), None) if file.row is None else None
                if entry := self._entry(name, file, twin):
                    entries.append(entry)
        inventory.left_out |= {x.member.name: "it has no .npz beside it" for x in xml.values()}
        sides = [file.side for file in files.values() if file.side]
        if small := sum(side < self.side for side in sides):
            inventory.notes.append(f"{small:,} problems were enlarged to side {self.side}.")
        self.further = frozenset(name for file in files.values() for name in file.further)
        keys = {entry.name: _key(entry.name, entry.layout) for entry in entries}
        for name, key in keys.items():
            self._regimes.claim(name, key)
        inventory.notes += self._regimes.check()
        ids = self._regimes.ids(keys)
        return sorted(entry._replace(name=ids[entry.name]) for entry in entries)

    def _members(self) -> Iterator[Member]:
        """Yields the wanted files. Once the source is sure to be refused, it only notes names."""
        for entry in self.inventory.entries(SUFFIXES):
            if self._regimes.wants(entry.name) and not self._regimes.must_choose:
                layout = self._layout_by_folder(entry.name)
                if layout != ABSENT:
                    self._regimes.claim(entry.name, _key(entry.name, layout))
                yield from members_of(entry, self.path.parent, self.inventory)

    def _layout_by_folder(self, name: str) -> int:
        return self._folders.get((self.source / name).parent.name.lower(), ABSENT)

    def _decode_all(self, workers: int) -> dict[str, _Decoded]:
        files: dict[str, _Decoded] = {}
        decode = functools.partial(_decode_job, self.side, KNOWN)
        jobs = archives.in_jobs(self._members())
        with self.path.open("wb") as out, tqdm(desc="Reading", unit=" files", disable=None) as bar:
            for results in parallel_map(decode, jobs, workers):
                for file in results:
                    name, data, fault = file.member.name, file.member.data, file.member.fault
                    if name in files:
                        raise UserError(f"{name} occurs twice in {self.source}.")
                    if fault and archives.suffix(name) != ".xml" and file.target == ABSENT:
                        self.inventory.reject(name, fault)  # Now, not after reading all the rest.
                    emptied = dataclasses.replace(file.member, data=b"")
                    files[name] = file._replace(member=emptied, span=(out.tell(), len(data)))
                    out.write(data)
                bar.update(len(results))
        _follow_links(files)
        return files

    def _entry(self, name: str, npz: _Decoded, xml: _Decoded | None) -> Entry | None:
        """Returns the entry of a problem's files, or rejects them."""
        files = [npz, xml] if xml else [npz]
        words = re.split(r"[\W_]+", posixpath.basename(_stem(name)).lower())
        splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
        place, folder = name, (self.source / name).parent.name
        if npz.row is not None and folder in SPLIT_WORDS:
            # Hugging Face also stores a split as a folder, as in center_single/train/0000.parquet.
            splits = splits or {SPLIT_WORDS[folder]}
            place = posixpath.dirname(name)
        layouts = {file.layout for file in files} - {ABSENT}
        if bad := [file.member for file in files if file.member.fault]:
            self.inventory.reject(bad[0].name, bad[0].fault)
        elif len(splits) != 1:
            self.inventory.reject(
                name, "its name does not give one split, as RAVEN_0_train.npz does"
            )
        elif len(layouts) > 1:
            self.inventory.reject(name, "its XML file describes another layout")
        else:
            layout = layouts.pop() if layouts else self._layout_by_folder(place)
            in_name = next((int(word) for word in words if word.isdecimal()), 0)
            number = in_name if npz.row is None else npz.row
            spans = tuple(file.span for file in files)
            return Entry(layout, number, name, splits.pop(), spans, npz.side)
        return None


def read_entries(path: Path, entries: Sequence[Entry], blank: Example) -> Iterator[Example]:
    """Yields the examples of entries in a filled spool. `blank` has the labels that they lack."""
    with path.open("rb") as file:
        for entry in entries:
            example = blank
            for offset, length in reversed(entry.spans):  # The .npz has the last word.
                file.seek(offset)
                arrays = safetensors.numpy.load(zlib.decompress(file.read(length)))
                example = laid_over(example, arrays)
            known = {"id": entry.name, "layout": entry.layout, FILE_SIDE: entry.side}
            yield example | known | {"target": example["target"].item()}


def _follow_links(files: dict[str, _Decoded]) -> None:
    """Replaces each link of a tar by the file that it names, or by a fault."""
    for name, file in files.items():
        link = file.member.link
        if not link:
            continue
        if link in files and not files[link].member.link:
            files[name] = files[link]
        else:
            fault = f"it is a link to {link}, which is not a file of the archive"
            files[name] = _Decoded(Member(name, fault=fault))


def _key(name: str, layout: int) -> str:
    """Returns the path that a file has in the original datasets, wherever it lies now."""
    file = posixpath.basename(name)
    return file if layout == ABSENT else f"{nameable()[layout].folder}/{file}"


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]


def _decode_job(side: int, layouts: dict[int, Layout], members: list[Member]) -> list[_Decoded]:
    KNOWN.update(layouts)  # A worker process has not run the user's config file.
    return [_decode(side, member) for member in members]


def _decode(side: int, member: Member) -> _Decoded:
    if member.fault or member.link:
        return _Decoded(member)
    stored_side, target = 0, ABSENT
    row = member.number if isinstance(member, Row) else None
    try:
        if archives.suffix(member.name) == ".xml":
            arrays = raven_xml.read_labels(member.data)
        else:
            if isinstance(member, Row):
                arrays = raven_npz.problem_in(member.arrays())
            else:
                arrays = raven_npz.read_problem(member.data)
            stored_side, target = arrays["panels"].shape[-1], arrays["target"]
            arrays["panels"] = resize(arrays["panels"], side)
    except UserError as error:
        target = CANDIDATES if isinstance(error, OnePastTheEnd) else ABSENT
        return _Decoded(Member(member.name, fault=str(error)), target=target, row=row)
    layout = arrays.pop("layout", ABSENT)
    packed = safetensors.numpy.save({key: np.ascontiguousarray(x) for key, x in arrays.items()})
    decoded = Member(member.name, zlib.compress(packed, 1))
    further = _FURTHER.intersection(arrays)
    if layout == RANDOM.index:
        further |= {"slots"}
    return _Decoded(decoded, layout, stored_side, target=target, further=further, row=row)
