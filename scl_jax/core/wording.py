"""Numbers and lists, as a sentence has them."""

from collections.abc import Iterable

_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def in_words(number: int) -> str:
    """Spells out a small number."""
    return _NUMBERS[number] if number < len(_NUMBERS) else str(number)


def listed(words: Iterable[str]) -> str:
    """Returns `a`, `a and b`, or `a, b and c`."""
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last
