"""MoleculeNet's classification sets (Wu et al. 2018), with canonical SMILES and scaffold splits."""

import collections
import io
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import IO

from data_builders.can.texts import Row, TextBuilder, stem_of
from scl_jax.core import limits
from scl_jax.core.errors import UserError, optional, unknown
from scl_jax.files.tables import SUFFIXES, number_in

_LONGEST_CHARACTER = 4  # In bytes of UTF-8.
_TOO_LONG = f"longer than the limit of {limits.SMILES_CHARACTERS:,} characters"

SMILES = ("smiles", "mol")
MISSING = "?"

# The columns that name a molecule, and so are no labels.
_NAMES = ("", "num", "name", "id", "mol_id", "cid", "index", "unnamed: 0")
_WORDS = {"1": "1", "true": "1", "0": "0", "false": "0"}
_WORDS |= dict.fromkeys(("", "?", "na", "nan", "n/a", "#n/a", "<na>", "null", "none"), MISSING)

Table = Sequence[tuple[int, Mapping[str, str]]]  # Each row's line number and cells.


def canonical(smiles: str) -> str | None:
    """Returns RDKit's spelling, or None. The spelling in the files gives some labels away."""
    if len(smiles) > limits.SMILES_CHARACTERS:
        raise UserError(f"The SMILES is {_TOO_LONG}.")
    chem, base = optional("rdkit.Chem", "chemistry"), optional("rdkit.rdBase", "chemistry")
    if not smiles.isascii() or len(smiles.split()) != 1:
        return None
    with base.BlockLogs():
        molecule = chem.MolFromSmiles(smiles)
    return None if molecule is None else chem.MolToSmiles(molecule)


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
        self.labels, unused = _label_columns(name, table, [x.lower() for x in self.labels])
        if unused:
            self.inventory.notes.append(
                f"The labels are {', '.join(self.labels)}. Other columns are not used "
                f"({len(unused)}, such as {unused[0]}), unless data.labels names them."
            )
        rows = []
        for line, cells in table:
            values = {label: _label_in(cells[label]) or "" for label in self.labels}
            text = _smiles_in(cells)
            smiles = canonical(text)
            if not smiles:
                self.inventory.skipped[f"{name}:{line}"] = f"RDKit cannot read the SMILES {text!r}"
            elif odd := [label for label, value in values.items() if not value]:
                fault = f"{odd[0]} is {cells[odd[0]][:40]!r}, not 0, 1 or empty"
                self.inventory.reject(f"{name}:{line}", fault)
            else:
                rows.append(Row("", f"{stem_of(name)}:{line}", smiles, "".join(values.values())))
        for row, split in zip(rows, scaffold_split([row.input for row in rows]), strict=True):
            yield row._replace(split=split)

    def _chosen_table(self) -> tuple[str, Table]:
        stems: list[str] = []
        files = {}
        for name, file in self._files():
            stem = posixpath.basename(name).lower().partition(".")[0]
            is_first = not stems
            if stem == self.subset or (is_first and not self.subset):
                files[name] = _in_memory(file, name)
            stems.append(stem)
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
    """Copies a table's bytes and checks their limit, before its rows take far more memory."""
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


def _label_in(cell: str) -> str | None:
    """Returns `1`, `0` or `?`, however the cell spells it, or None if it is none of them."""
    if cell.lower() in _WORDS:
        return _WORDS[cell.lower()]
    number = number_in(cell)
    if number == 1:
        return "1"
    return "0" if number == 0 else None


def _label_columns(name: str, table: Table, named: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the columns to predict, and those that were passed over without being asked."""
    header = _header(table)
    for label in named:
        if label not in header:
            raise unknown(f"column of {name}:", label, header[:20])
    found = list(named) or [x for x in header if x not in (*SMILES, *_NAMES)]
    labels = found if named else _without_descriptors(found, table)
    if not labels:
        raise UserError(f"{name} has no column of labels.")
    odd = {label: _odd_cells(label, table) for label in labels}
    others = [label for label in labels if len(odd[label]) > len(table) / 2]
    if others:
        # A column of real numbers explains the refusal best, if there is one.
        reals = [label for label in others if _is_real(odd[label])]
        label, cause = others[0], ""
        if reals:
            label = reals[0]
            cause = " Labels that are real numbers need regression, which is not offered."
        line, cell = odd[label][0]
        raise UserError(
            f"{name}, line {line}: {label} is {cell[:40]!r}, not 0, 1 or empty.{cause}\n"
            "If that column is no label, name those that are in data.labels."
        )
    for label in labels:
        has_other_class = {number_in(cell) for _, cell in odd[label]} in ({2}, {-1})
        if has_other_class and not _has_zero(label, table):
            _, cell = odd[label][0]
            raise UserError(
                f"{name}: the two classes of {label} are 1 and {cell}. Write them as 1 and 0."
            )
    return labels, [column for column in found if column not in labels]


def _header(table: Table) -> list[str]:
    _, cells = table[0]
    return list(cells)


def _without_descriptors(columns: list[str], table: Table) -> list[str]:
    """Leaves out the hundreds of descriptors beside BACE's `class`, and columns of words."""
    if "class" in columns and "mol" in _header(table):
        return ["class"] if any(_odd_cells(column, table) for column in columns) else columns
    return [column for column in columns if not _is_words(column, table)] or columns


def _is_words(column: str, table: Table) -> bool:
    filled = sum(_label_in(cells[column]) != MISSING for _, cells in table)
    words = sum(number_in(cell) is None for _, cell in _odd_cells(column, table))
    return words > filled / 2


def _odd_cells(column: str, table: Table) -> list[tuple[int, str]]:
    """Returns the cells of a column that spell no label, each with its line's number."""
    return [(line, cells[column]) for line, cells in table if not _label_in(cells[column])]


def _has_zero(column: str, table: Table) -> bool:
    return any(_label_in(cells[column]) == "0" for _, cells in table)


def _is_real(cells: list[tuple[int, str]]) -> bool:
    numbers = [number_in(cell) for _, cell in cells]
    return any(number is not None and not number.is_integer() for number in numbers)
