"""MoleculeNet's classification sets (Wu et al. 2018), with canonical SMILES and scaffold splits."""

import collections
import io
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import IO

from data_builders.can.labels import SMILES, Table, label_columns, label_in
from data_builders.can.texts import Row, TextBuilder, stem_of
from scl_jax.core import limits
from scl_jax.core.errors import UserError, optional, unknown
from scl_jax.files.tables import SUFFIXES

_LONGEST_CHARACTER = 4  # In bytes of UTF-8.
_TOO_LONG = f"longer than the limit of {limits.SMILES_CHARACTERS:,} characters"


def canonical(smiles: str) -> str | None:
    """Returns RDKit's spelling, or None. The spelling in the files gives some labels away."""
    if len(smiles) > limits.SMILES_CHARACTERS:
        raise UserError(f"The SMILES is {_TOO_LONG}.")
    chem, base = optional("rdkit.Chem", "chemistry"), optional("rdkit.rdBase", "chemistry")
    with base.BlockLogs():
        molecule = (
            chem.MolFromSmiles(smiles) if smiles.isascii() and len(smiles.split()) == 1 else None
        )
    return molecule and chem.MolToSmiles(molecule)


def scaffold_split(molecules: Sequence[str]) -> list[str]:
    """Returns each one's split, 8:1:1. A Bemis-Murcko scaffold stays whole; common ones train."""
    murcko = optional("rdkit.Chem.Scaffolds.MurckoScaffold", "chemistry")
    groups = collections.defaultdict(list)
    with optional("rdkit.rdBase", "chemistry").BlockLogs():
        for index, smiles in enumerate(molecules):
            groups[murcko.MurckoScaffoldSmiles(smiles, includeChirality=False)].append(index)
    splits, train, val = [""] * len(molecules), 0, 0
    for group in sorted(groups.values(), key=lambda group: (len(group), group[0]), reverse=True):
        if train + len(group) <= 0.8 * len(molecules):
            split, train = "train", train + len(group)
        elif train + val + len(group) <= 0.9 * len(molecules):
            split, val = "val", val + len(group)
        else:
            split = "test"
        for index in group:
            splits[index] = split
    return splits


class Molecules(TextBuilder, skip_registration=True):  # type: ignore[call-arg]
    """MoleculeNet: canonical SMILES, and a 1, 0 or ? for each label. Wu et al. 2018.

    SMILES that RDKit cannot read are always left out, counted, and listed in the metadata.
    """

    SUFFIXES = SUFFIXES
    TOKENS = "atoms"
    LENGTHS = (128, 0)

    def _rows(self) -> Iterator[Row]:
        name, table = self._chosen_table()
        self.labels, unused = label_columns(name, table, [x.lower() for x in self.labels])
        if unused:
            self.inventory.notes.append(
                f"The labels are {', '.join(self.labels)}. Other columns are not used "
                f"({len(unused)}, such as {unused[0]}), unless data.labels names them."
            )
        rows = []
        for line, cells in table:
            values = {label: label_in(cells[label]) or "" for label in self.labels}
            if not (smiles := canonical(text := _smiles_in(cells))):
                self.skipped[f"{name}:{line}"] = f"RDKit cannot read the SMILES {text!r}"
            elif odd := [label for label, value in values.items() if not value]:
                fault = f"{odd[0]} is {cells[odd[0]][:40]!r}, not 0, 1 or empty"
                self.inventory.reject(f"{name}:{line}", fault)
            else:
                rows.append(Row("", f"{stem_of(name)}:{line}", smiles, "".join(values.values())))
        for row, split in zip(rows, scaffold_split([row.input for row in rows]), strict=True):
            yield row._replace(split=split)

    def _chosen_table(self) -> tuple[str, Table]:
        stems, files = [], {}
        for name, file in self._files():
            stems.append(posixpath.basename(name).lower().partition(".")[0])
            if stems[-1] == self.subset or (not self.subset and len(stems) == 1):
                files[name] = _in_memory(file, name)
        if not stems:
            raise self.inventory.nothing_found("tables")
        if self.subset and self.subset not in stems:
            raise unknown("data.subset", self.subset, stems)
        if len(files) != 1 or (len(stems) > 1 and not self.subset):
            found = ", ".join(stems)
            raise UserError(f"Name one table of {self.source} in data.subset. It has: {found}.")
        name, file = files.popitem()
        table = []
        for line, cells in self._table(file, name, ["|".join(SMILES)]):
            if len(_smiles_in(cells)) > limits.SMILES_CHARACTERS:
                self.inventory.reject(f"{name}:{line}", f"its SMILES is {_TOO_LONG}")
            else:
                table.append((line, cells))
        if not table:
            raise UserError(f"{name} has no rows.")
        return name, table


def _smiles_in(cells: Mapping[str, str]) -> str:
    return next(cells[column] for column in SMILES if column in cells)


def _in_memory(file: IO[bytes], name: str) -> IO[bytes]:
    """Rows take far more memory than their bytes, so the limit is checked on those first."""
    copy, line_start = io.BytesIO(), 0
    while piece := file.read(limits.MIB):
        copy.write(piece)
        limits.check_bytes(name, copy.tell(), limits.MOLECULES_BYTES)
        if b"\n" in piece or b"\r" in piece:
            line_start = copy.tell()
        elif copy.tell() - line_start > _LONGEST_CHARACTER * limits.LINE_CHARACTERS:
            break  # The table's reader will name this line.
    copy.seek(0)
    return copy
