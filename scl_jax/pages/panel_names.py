"""Works out the order of a puzzle's panels from the names of their files, or declines to."""

import collections
import itertools
import re
from collections.abc import Sequence

NAMINGS = (
    "Number them in one series, first the context in reading order and then the candidates; or "
    "name them like context_0 and answer_0; or number the context, and letter the candidates."
)

CONTEXTS = ("numbers", "letters")  # What may name the context, where both name files.

_CONTEXT = re.compile(r"(context|ctx|question|matrix|given|cell|grid|q|row|r)s?")
_GIVEN = re.compile(r"context|ctx|given")
_CANDIDATE = re.compile(r"(answer|ans|candidate|cand|choice|option|opt|alternative|solution)s?")
_ROW, _COLUMN = ("row", "r", "y"), ("column", "col", "c", "x")

Name = tuple[str | int, ...]  # Its words and its numbers.


def panel_series(
    stems: Sequence[str], contexts: Sequence[int], context: str | None = None
) -> list[list[int]] | None:
    """Returns the indices of the matrix and of the candidates, or of one series for both.

    Args:
      stems: The files' names.
      contexts: How many pictures the matrix may have.
      context: One of `CONTEXTS`, for names of both kinds. Without it, numbers are tried first.
    """
    names = [_parts(stem) for stem in stems]
    if len(set(names)) < len(names):
        return None
    is_lettered = _are_lettered(names)
    by_letters = {"numbers": is_lettered, "letters": [not x for x in is_lettered]}
    ways = [*_by_words(names), *by_letters.values()]
    if context and any(is_lettered) and not all(is_lettered):
        ways = [by_letters[context]]
    groups = [names]
    for is_candidate in ways:
        if is_candidate.count(False) in contexts:
            candidates = list(itertools.compress(names, is_candidate))
            groups = [[name for name in names if name not in candidates], candidates]
            break
    series = [_in_series(group) for group in groups]
    if not all(series):
        return None
    return [[names.index(name) for name in own] for own in series if own]


def is_reversible(stems: Sequence[str], context: int) -> bool:
    """Returns whether numbers and letters each name as many as the context, and no word decides."""
    names = [_parts(stem) for stem in stems]
    has_words = any(is_candidate.count(False) == context for is_candidate in _by_words(names))
    return len(names) == 2 * context and sum(_are_lettered(names)) == context and not has_words


def are_all_given(stems: Sequence[str]) -> bool:
    """Returns whether every name has a word that no candidate's would."""
    return all(any(_GIVEN.fullmatch(str(word)) for word in _parts(stem)) for stem in stems)


def form_of(stem: str) -> Name:
    """Returns what the names of one series have in common."""
    return tuple(0 if _is_counter(x) else x for x in _parts(stem))


def strays(stems: Sequence[str]) -> list[int]:
    """Returns the names that no other is like, such as `whole` among `q0` to `q8`."""
    forms = [form_of(stem) for stem in stems]
    counts = collections.Counter(forms)
    return [index for index, form in enumerate(forms) if counts[form] == 1]


def skipped(stems: Sequence[str]) -> int:
    """Returns how many numbers or letters a sorted series passes over."""
    count = 0
    for first, second in itertools.pairwise(map(_parts, stems)):
        changes = [(a, b) for a, b in zip(first, second, strict=False) if a != b]
        if changes:
            before, after = (x if isinstance(x, int) else ord(x[0]) for x in changes[0])
            count += after - before - 1
    return count


def _parts(stem: str) -> Name:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", stem).lower()
    parts = [int(x) if x.isdecimal() else x for x in re.findall(r"\d+|[^\W\d_]+", spaced)]
    for k in range(len(parts) - 3):  # Rows sort first, whichever a name gives first.
        if parts[k] in _COLUMN and parts[k + 2] in _ROW and isinstance(parts[k + 1], int):
            parts[k : k + 4] = *parts[k + 2 : k + 4], *parts[k : k + 2]
    return tuple(parts)


def _own_parts(names: list[Name]) -> list[Name]:
    shared = set(names[0]).intersection(*names)
    return [tuple(part for part in name if part not in shared) for name in names]


def _by_words(names: list[Name]) -> list[list[bool]]:
    """Returns which names are the candidates', by a word for them and by one for the context."""

    def say(role: re.Pattern[str]) -> list[bool]:
        return [any(role.fullmatch(str(word)) for word in own) for own in _own_parts(names)]

    return [say(_CANDIDATE), [not x for x in say(_CONTEXT)]]


def _are_lettered(names: list[Name]) -> list[bool]:
    return [len(own) == 1 and _is_letter(own[0]) for own in _own_parts(names)]


def _is_letter(part: str | int) -> bool:
    return isinstance(part, str) and len(part) == 1


def _is_counter(part: str | int) -> bool:
    return isinstance(part, int) or _is_letter(part)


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
