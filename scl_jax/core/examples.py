"""What the examples of all datasets have in common."""

import dataclasses
from typing import Any

SPLITS = ("train", "val", "test")
# The split that each word in the name of a file or a folder stands for.
SPLIT_WORDS = {
    "train": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
}
ABSENT = -1  # The value of a label that does not apply, or is unknown.
PROBLEMS_PER_LAYOUT = 10_000  # The default size of generated data.
_SPLIT_CYCLE = 6 * ("train",) + 2 * ("val",) + 2 * ("test",)

Example = dict[str, Any]


def split_of(number: int) -> str:
    """Returns the split of a generated problem: as in RAVEN, six, two and two of every ten."""
    return _SPLIT_CYCLE[number % len(_SPLIT_CYCLE)]


@dataclasses.dataclass(frozen=True)
class Verdict:
    """What the checker found.

    Attributes:
      broken: The (component, attribute) pairs whose rule fails with the stated answer.
      fitting: The candidates with which every rule holds.
    """

    broken: tuple[tuple[int, str], ...]
    fitting: tuple[int, ...]

    @property
    def is_sound(self) -> bool:
        """Whether the stated answer, and no other, fits."""
        return not self.broken and len(self.fitting) == 1
