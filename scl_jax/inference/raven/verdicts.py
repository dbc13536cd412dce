"""What was concluded about a puzzle's rules."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

# The odds that one panel was misread, against those that it shows just anything.
MISREAD = 0.002
LAWLESS = 0.004  # The prior odds that an attribute follows none of RAVEN's rules.
_BROKEN = -1.5  # A candidate with lower log odds breaks the rule.


class Law(NamedTuple):
    """One way in which an attribute may go along a row.

    Attributes:
      rule: As RAVEN's XML spells it, or None for no rule.
      step: That of a progression, or the sign of arithmetic.
      mixed: `kept` if a panel's objects differ and each keeps its own value, and `free` if they
        are drawn anew in each panel. RAVEN calls both Constant.
      thing: What is counted or placed: `object` or `line`.
    """

    attribute: str
    rule: str | None
    step: int = 0
    mixed: str = ""
    thing: str = "object"


@dataclasses.dataclass(frozen=True)
class Verdict:
    """One attribute of one part. All odds are against panels that show just anything.

    Attributes:
      law: The likeliest, given the context and the model's answer.
      evidence: The log odds of the context.
      fits: The log odds of each candidate, given the context.
      expected: The level that the law wants in the missing cell, if it wants one.
      levels: The likeliest level in each panel, or None where its objects differ.
    """

    law: Law
    evidence: float
    fits: Float[np.ndarray, " candidate"]
    expected: int | None = None
    levels: tuple[int | None, ...] = ()

    def is_broken_by(self, candidate: int) -> bool:
        """Returns whether a candidate goes against the law."""
        return bool(self.fits[candidate] < _BROKEN)
