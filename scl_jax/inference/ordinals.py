"""Names a candidate in text. A letter or a bare number would pass for the page's own label."""

_ENDINGS = {1: "st", 2: "nd", 3: "rd"}


def ordinal(candidate: int) -> str:
    """Returns 1st for the candidate 0, 2nd for the next in reading order, and so on."""
    number = candidate + 1
    is_teen = number // 10 % 10 == 1
    ending = "th" if is_teen else _ENDINGS.get(number % 10, "th")
    return f"{number}{ending}"
