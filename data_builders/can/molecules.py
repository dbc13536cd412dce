"""MoleculeNet's classification sets (Wu et al. 2018), with canonical SMILES and scaffold splits."""

import collections
import posixpath
from collections.abc import Iterator, Mapping, Sequence

from data_builders.can.texts import Row, TextBuilder
from data_builders.common.errors import UserError, optional, unknown
from data_builders.common.tables import SUFFIXES, read_table

_SMILES = ("smiles", "mol")
_NOT_LABELS = (*_SMILES, "", "num", "name", "id", "mol_id", "cid", "index", "activity")
_VALUES = {
    "1": "1",
    "1.0": "1",
    "1,0": "1",
    "true": "1",
    "0": "0",
    "0.0": "0",
    "0,0": "0",
    "false": "0",
}
_VALUES |= dict.fromkeys(("", "na", "nan", "n/a"), "?")

Table = Sequence[tuple[int, Mapping[str, str]]]


def canonical(smiles: str) -> str | None:
    """Returns RDKit's spelling, or None. The spelling in the files gives some labels away."""
    chem, base = optional("rdkit.Chem", "chemistry"), optional("rdkit.rdBase", "chemistry")
    with base.BlockLogs():
        molecule = chem.MolFromSmiles(smiles) if len(smiles.split()) == 1 else None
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
        name, table = self._table()
        header = list(table[0][1])
        if not (column := next((x for x in _SMILES if x in header), None)):
            raise UserError(f"{name} has no column 'smiles' in its first line.")
        # BACE has hundreds of descriptors beside its label.
        usual = ["class"] if {"mol", "class"} <= set(header) else header
        self.labels = [x.lower() for x in self.labels] or [x for x in usual if x not in _NOT_LABELS]
        for label in set(self.labels) - set(header):
            raise unknown(f"column of {name}:", label, header[:20])
        if not self.labels:
            raise UserError(f"{name} has no column of labels.")
        rows = []
        for line, cells in table:
            if odd := [label for label in self.labels if cells[label].lower() not in _VALUES]:
                raise UserError(
                    f"{name}, line {line}: {odd[0]} is {cells[odd[0]]!r}, not 0, 1 or empty. "
                    "If that column is no label, name those that are in data.labels."
                )
            if smiles := canonical(cells[column]):
                labels = "".join(_VALUES[cells[label].lower()] for label in self.labels)
                rows.append(Row("", f"{posixpath.basename(name)}:{line}", smiles, labels))
            else:
                self.skipped[f"{name}:{line}"] = f"RDKit cannot read the SMILES {cells[column]!r}"
        for row, split in zip(rows, scaffold_split([row.input for row in rows]), strict=True):
            yield row._replace(split=split)

    def _table(self) -> tuple[str, Table]:
        stems, tables = [], {}
        for name, file in self._files():
            stems.append(posixpath.basename(name).lower().partition(".")[0])
            if stems[-1] == self.subset or (not self.subset and len(stems) == 1):
                tables[name] = list(read_table(file, name, ()))
        if self.subset and stems and self.subset not in stems:
            raise unknown("data.subset", self.subset, stems)
        if len(tables) != 1 or (len(stems) > 1 and not self.subset):
            found = ", ".join(stems) or "none"
            raise UserError(f"Name one table of {self.source} in data.subset. It has: {found}.")
        name, table = tables.popitem()
        if not table:
            raise UserError(f"{name} has no rows.")
        return name, table
