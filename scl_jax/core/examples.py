"""What the examples of all datasets have in common."""

import dataclasses
from typing import Any

SPLITS = ("train", "val", "test")
# The words for each split in the names of files and folders.
SPLIT_WORDS = {"train": "train", "test": "test"}
SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")
ABSENT = -1  # In a label: there is none, or it is unknown.
PROBLEMS_PER_LAYOUT = 10_000  # Of generated data, by default.

Example = dict[str, Any]


def split_of(number: int) -> str:
    """Returns the split of a generated problem: as in RAVEN, six, two and two of every ten."""
    return "train" if number % 10 < 6 else "val" if number % 10 < 8 else "test"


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
