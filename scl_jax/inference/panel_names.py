"""Works out the order of a puzzle's panels from the names of their files, or declines to."""

import re
from collections.abc import Callable, Sequence

from data_builders.common.examples import Geometry

NAMINGS = (
    "Number them in one series, first the context in reading order and then the candidates; or "
    "name them like context_0 and answer_0; or number the context, and letter the candidates."
)

_CONTEXT = re.compile(r"(context|ctx|question|matrix|given|cell|grid|q)s?")
_CANDIDATE = re.compile(r"(answer|ans|candidate|cand|choice|option|opt|alternative|solution)s?")

Name = tuple[str | int, ...]  # Its words and its numbers.


def panel_order(stems: Sequence[str], geometry: Geometry) -> list[int] | None:
    """Returns the indices of the context and then the candidates, or None if that is unclear."""
    names = [_parts(stem) for stem in stems]
    if len(set(names)) < len(names):
        return None
    shared = set(names[0]).intersection(*names)

    def says(role: re.Pattern[str], name: Name) -> bool:
        return any(role.fullmatch(str(word)) for word in set(name) - shared)

    def is_lettered(name: Name) -> bool:
        own = [part for part in name if part not in shared]
        return len(own) == 1 and _is_letter(own[0])

    ways: list[Callable[[Name], bool]] = [
        lambda name: says(_CANDIDATE, name),
        lambda name: not says(_CONTEXT, name),
        is_lettered,
    ]
    for is_candidate in ways:
        candidates = [name for name in names if is_candidate(name)]
        if len(candidates) == geometry.candidates:
            context = [name for name in names if name not in candidates]
            first, second = _in_series(context), _in_series(candidates)
            return [names.index(name) for name in first + second] if first and second else None
    series = _in_series(names)
    return [names.index(name) for name in series] if series else None


def _parts(stem: str) -> Name:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", stem).lower()
    return tuple(int(x) if x.isdecimal() else x for x in re.findall(r"\d+|[^\W\d_]+", spaced))


def _is_letter(part: str | int) -> bool:
    return isinstance(part, str) and len(part) == 1


def _in_series(names: list[Name]) -> list[Name] | None:
    """Sorts names that differ only in numbers, or that each have their own number or letter."""
    if len({tuple(x if isinstance(x, str) else 0 for x in name) for name in names}) == 1:
        return sorted(names)
    # The first place where they differ. What follows may be anything, as in 03_triangle.
    keys = next((parts for parts in zip(*names, strict=False) if len(set(parts)) > 1), ())
    is_counted = all(isinstance(key, int) for key in keys) or all(map(_is_letter, keys))
    if len(set(keys)) == len(names) and is_counted:
        return [name for _, name in sorted(zip(keys, names, strict=True))]
    return None
