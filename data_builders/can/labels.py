"""Which columns of a table of molecules are labels, and what their cells say."""

from collections.abc import Mapping, Sequence

from scl_jax.core.errors import UserError, unknown
from scl_jax.files.tables import number_in

SMILES = ("smiles", "mol")
MISSING = "?"

_NAMES = ("", "num", "name", "id", "mol_id", "cid", "index", "unnamed: 0")
_WORDS = {"1": "1", "true": "1", "0": "0", "false": "0"}
_WORDS |= dict.fromkeys(("", "?", "na", "nan", "n/a", "#n/a", "<na>", "null", "none"), MISSING)

Table = Sequence[tuple[int, Mapping[str, str]]]  # Each row's line number and cells.


def label_in(cell: str) -> str | None:
    """Returns `1`, `0` or `?`, however the cell spells it, or None if it is none of them."""
    return _WORDS.get(cell.lower()) or {1.0: "1", 0.0: "0", None: None}.get(number_in(cell))


def label_columns(name: str, table: Table, named: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the columns to predict, and those that were passed over without being asked."""
    header = list(table[0][1])
    for label in set(named) - set(header):
        raise unknown(f"column of {name}:", label, header[:20])
    found = list(named) or [x for x in header if x not in (*SMILES, *_NAMES)]
    labels = found if named else _without_descriptors(found, table)
    if not labels:
        raise UserError(f"{name} has no column of labels.")
    odd = {label: _odd_cells(label, table) for label in labels}
    others = [label for label in labels if 2 * len(odd[label]) > len(table)]
    # A column of real numbers explains the refusal best, if there is one.
    for label in sorted(others, key=lambda label: not _is_real(odd[label])):
        line, cell = odd[label][0]
        is_real = _is_real(odd[label])
        cause = " Labels that are real numbers need regression, which is not offered." * is_real
        raise UserError(
            f"{name}, line {line}: {label} is {cell[:40]!r}, not 0, 1 or empty.{cause}\n"
            "If that column is no label, name those that are in data.labels."
        )
    for label in labels:
        has_other_class = {number_in(cell) for _, cell in odd[label]} in ({2}, {-1})
        if has_other_class and not _has_zero(label, table):
            raise UserError(
                f"{name}: the two classes of {label} are 1 and {odd[label][0][1]}. "
                "Write them as 1 and 0."
            )
    return labels, [column for column in found if column not in labels]


def _without_descriptors(columns: list[str], table: Table) -> list[str]:
    """BACE has hundreds of descriptors beside `class`. A column of words is no label either."""
    if "class" in columns and "mol" in table[0][1]:
        return ["class"] if any(_odd_cells(column, table) for column in columns) else columns
    return [column for column in columns if not _is_words(column, table)] or columns


def _is_words(column: str, table: Table) -> bool:
    filled = sum(label_in(cells[column]) != MISSING for _, cells in table)
    return 2 * sum(number_in(cell) is None for _, cell in _odd_cells(column, table)) > filled


def _odd_cells(column: str, table: Table) -> list[tuple[int, str]]:
    return [(line, cells[column]) for line, cells in table if not label_in(cells[column])]


def _has_zero(column: str, table: Table) -> bool:
    return any(label_in(cells[column]) == "0" for _, cells in table)


def _is_real(cells: list[tuple[int, str]]) -> bool:
    return any((number_in(cell) or 0) % 1 for _, cell in cells)
