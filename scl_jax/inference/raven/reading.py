"""Reads a puzzle's rules off the objects that were found in it.

RAVEN's four rules are built in here. The reading explains and checks the model's answer. It can
rule out candidates, and its doubts can make `solve` show the model another cut of a picture.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from scl_jax.core.geometry import CONTEXT, Geometry
from scl_jax.inference.raven import looks, places, readout
from scl_jax.inference.raven.verdicts import Verdict
from scl_jax.models.scl_objects.lines import EDGES
from scl_jax.models.scl_objects.scenes import Scenes

_ODDS_FOR_ROWS = 2.0  # As a logarithm. Many rules hold both ways.


class Part(NamedTuple):
    """The slots whose objects share their rules.

    Attributes:
      circle: The mean row, column and radius of its objects in the context.
      verdicts: On its number or position, and on its type, size and colour. Lines have
        only the first, and a circle of zeros.
    """

    circle: Float[np.ndarray, "3"]
    most_objects: int
    verdicts: list[Verdict]

    @property
    def is_lines(self) -> bool:
        """Whether it is a mesh of lines, and not a group of shapes."""
        return self.verdicts[0].law.thing == "line"


@dataclasses.dataclass(frozen=True)
class Reading:
    """All parts, with outer ones first, the others in reading order, and any lines last."""

    parts: list[Part]
    is_down_columns: bool

    @property
    def verdicts(self) -> list[Verdict]:
        """Those of all parts."""
        return [verdict for part in self.parts for verdict in part.verdicts]

    @property
    def fits(self) -> Float[np.ndarray, " candidate"]:
        """The log odds of each candidate, under all rules together."""
        return np.sum([verdict.fits for verdict in self.verdicts], axis=0)

    @property
    def is_allowed(self) -> Bool[np.ndarray, " candidate"]:
        """Which candidates break no rule."""
        candidates = range(len(self.fits))
        return np.array([not any(x.is_broken_by(k) for x in self.verdicts) for k in candidates])


def objects_of(scenes: Scenes) -> tuple[readout.Looks, list[Bool[np.ndarray, "panel object"]]]:
    """Returns the looks of one problem's objects, and which of them belong to each part."""
    part = np.where(scenes.circle[..., 2] > 0, scenes.part[..., 0], -1)
    members = [part == k for k in np.unique(part[:CONTEXT]) if k >= 0]
    return readout.looks_of(scenes.descriptor, scenes.circle), members


def read_rules(scenes: Scenes, answer: int) -> Reading:
    """Takes one problem's scenes, as NumPy arrays. A context without objects has no parts."""
    circles, (seen, members) = scenes.circle, objects_of(scenes)
    sights = [looks.sights(seen, own) for own in members]

    def along(order: np.ndarray, is_down_columns: bool) -> Reading:
        ordered = Scenes(*(x[order] for x in scenes))
        parts = [
            _part(ordered, own[order], [x.reordered(order) for x in sight], answer)
            for own, sight in zip(members, sights, strict=True)
        ]
        if (is_line := ordered.line[..., 0] > 0.5).any():
            parts.append(Part(np.zeros(3), EDGES, [places.judge_lines(is_line, answer)]))
        return Reading(parts, is_down_columns)

    rows = along(np.arange(len(circles)), False)
    columns = along(Geometry(candidates=len(circles) - CONTEXT).transposed(), True)
    for_rows, for_columns = (sum(x.evidence for x in own.verdicts) for own in (rows, columns))
    return columns if for_columns > for_rows + _ODDS_FOR_ROWS else rows


def _part(
    scenes: Scenes,
    is_member: Bool[np.ndarray, "panel object"],
    sights: list[looks.Sight],
    answer: int,
) -> Part:
    first = places.judge(scenes, is_member, answer)
    are_redrawn = first.law.attribute == "number" or first.law.rule == "Arithmetic"
    verdicts = [first, *(looks.judge(sight, are_redrawn, answer) for sight in sights)]
    given = is_member[:CONTEXT]
    return Part(scenes.circle[:CONTEXT][given].mean(0), given.sum(1).max(), verdicts)
