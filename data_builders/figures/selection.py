"""Reads the settings that choose an item's geometry, rules, families and wrong answers."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Sequence

from data_builders.figures.attribute import Attribute
from data_builders.figures.attributes import ATTRIBUTES
from data_builders.figures.item import MOST_RULES
from data_builders.figures.matrices import Matrices
from data_builders.figures.rules import RULES, Rule, directions_of
from scl_jax.core.errors import UserError, unknown
from scl_jax.core.geometry import Geometry

_ROWS, _COLUMNS, _CANDIDATES = range(2, 5), range(2, 11), range(4, 9)
_USUAL_COUNTS = {1: 3, 2: 6, 3: 6, 4: 3, 5: 2}  # How often an item has so many rules.


def geometry_of(matrix: str, candidates: int) -> Geometry:
    """Reads `data.matrix` and `data.candidates`."""
    sides = re.fullmatch(r"\s*([0-9]{1,3})\s*[x×X]\s*([0-9]{1,3})\s*", matrix)
    if not sides or int(sides[1]) not in _ROWS or int(sides[2]) not in _COLUMNS:
        raise UserError(f"data.matrix takes rows and columns, from 2x2 to 4x10, not {matrix!r}.")
    if candidates not in _CANDIDATES:
        raise UserError(f"data.candidates must be from 4 to 8, not {candidates}.")
    return Geometry(int(sides[1]), int(sides[2]), candidates)


@dataclasses.dataclass(frozen=True)
class Selection:
    """What `data.rules` allows. It holds the registered objects, so that workers get them too.

    Attributes:
      matrices: It knows all the rules, whether or not they appear.
      attributes: All that are not left out by name, in the order in which they are applied.
      rules: By the name of an attribute, those that may act on it.
      counts: How often an item has each number of rules.
      wanted: The names that were given without a minus.
      left_out: Those that had one.
    """

    matrices: Matrices
    attributes: tuple[Attribute, ...]
    rules: dict[str, list[Rule]]
    counts: dict[int, int]
    wanted: list[str]
    left_out: list[str]

    @classmethod
    def of(cls, entries: Sequence[str | int], geometry: Geometry) -> "Selection":
        """Reads names, each with a minus to leave it out, and numbers or ranges of them."""
        counts: dict[int, int] = {}
        names = []
        for entry in map(str, entries):
            if span := re.fullmatch(r"([0-9]{1,6})(?:-([0-9]{1,6}))?", entry):
                counts |= dict.fromkeys(_counts_in(int(span[1]), int(span[2] or span[1])), 1)
            else:
                names.append(entry)
        pairs = {
            (attribute.name, rule.name)
            for attribute in ATTRIBUTES.values()
            for rule in RULES.values()
            if attribute.kind in rule.kinds
        }
        usable = {pair for pair in pairs if directions_of(RULES[pair[1]], geometry)}
        wanted, left_out = _by_sign(names)
        chosen = set() if wanted else set(usable)
        for name in wanted:
            named = _pairs_named(name, pairs) & usable
            if not named:
                raise UserError(f"data.rules names {name}, which cannot hold in {geometry}.")
            chosen |= named
        for name in left_out:
            chosen -= _pairs_named(name, pairs)
        if not chosen:
            raise UserError("data.rules leaves out every rule.")
        excluded = {name.lower() for name in left_out}
        attributes = [x for x in ATTRIBUTES.values() if x.name.lower() not in excluded]
        rules = {
            attribute.name: [x for x in RULES.values() if (attribute.name, x.name) in chosen]
            for attribute in attributes
        }
        matrices = Matrices(geometry, tuple(RULES.values()))
        return cls(matrices, tuple(attributes), rules, counts or _USUAL_COUNTS, wanted, left_out)


def chosen_names(setting: str, entries: Sequence[str], known: Collection[str]) -> tuple[str, ...]:
    """Returns the names that a list has, or else all, less those that it has with a minus."""
    wanted, left_out = _by_sign(entry.lower() for entry in map(str, entries))
    for name in wanted + left_out:
        if name not in known:
            raise unknown(f"entry of {setting}:", name, known)
    names = tuple(name for name in known if name in (wanted or known) and name not in left_out)
    if not names:
        raise UserError(f"{setting} leaves out everything.")
    return names


def entries_of(setting: str | Sequence[str | int]) -> list[str]:
    """Takes a list, or one text with commas as on the command line."""
    entries = setting.split(",") if isinstance(setting, str) else map(str, setting)
    return [entry.strip() for entry in entries if entry.strip()]


def _by_sign(entries: Iterable[str]) -> tuple[list[str], list[str]]:
    wanted, left_out = [], []
    for entry in entries:
        if entry.startswith("-"):
            left_out.append(entry[1:])
        else:
            wanted.append(entry)
    return wanted, left_out


def _counts_in(least: int, most: int) -> range:
    if not 1 <= least <= most <= MOST_RULES:
        raise UserError(f"In data.rules, an item has 1 to {MOST_RULES} rules, as in 3 or 2-4.")
    return range(least, most + 1)


def _pairs_named(name: str, pairs: Collection[tuple[str, str]]) -> set[tuple[str, str]]:
    """Takes an attribute's name, a rule's, or `attribute/Rule`, in any case."""
    found = {pair for pair in pairs if name.lower() in map(str.lower, (*pair, "/".join(pair)))}
    if found:
        return found
    attribute, _, rule = name.partition("/")
    suitable = sorted(pair[1] for pair in pairs if pair[0] == attribute.lower())
    if suitable:
        raise UserError(f"In data.rules, {attribute} takes {', '.join(suitable)}, not {rule!r}.")
    cure = "For one of your own, pass its config file as --config."
    raise UserError(f"{unknown('entry of data.rules:', name, [*RULES, *ATTRIBUTES])}\n{cure}")
