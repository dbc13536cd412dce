"""Reads the rules off the network's hypotheses, so that each is named once."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from scl_jax.core.geometry import Geometry
from scl_jax.models.scl_open import hypotheses
from scl_jax.models.scl_open.attributes import TURNS
from scl_jax.models.scl_open.network import TOPICS, Weighing, rule_of
from scl_jax.models.scl_open.pieces import Measures
from scl_jax.models.scl_open.relations import DIRECTIONS
from scl_jax.models.scl_open.views import Totals, Views

LEAST_CLAIM = 0.0  # The log odds from which a hypothesis is taken for a rule.
LEAST_WEIGHT = -1.0  # As a logarithm. A lighter hypothesis decides nothing.

_CERTAIN = 3  # Beyond such log odds, the plainer of two true sentences is chosen.
_PLAINNESS = {"Constant": 3, "Progression": 2, "Distribute": 1.5, "Alternation": 1}
# Of these attributes' turns, the angle is known. The others repeat after half a turn.
_WHOLE_TURNS = ("turn_outline", "turn_figure", "turn_layout", "turn_spots", "turn_bearing")
# What a broken hypothesis is about, by the first word that its attribute's name has.
_ABOUT = {
    "place": ("place", "across", "down", "spots", "bearing", "layout"),
    "angle": ("turn", "posed", "mirror"),
    "count": ("count",),
    "size": ("size", "radius", "area", "box", "breadth"),
    "hue": ("colour", "hue"),
    "shade": ("shade", "filling"),
    "line_width": ("line",),
    "hatching": ("hatching",),
    "outline": ("outline", "figure", "build", "sides", "roundness", "slopes"),
}


class Claim(NamedTuple):
    """One hypothesis, as a person would state it.

    Attributes:
      hypothesis: Its number in its view.
      topic: One of the `TOPICS`.
      rule: One of the `RULES`, or nothing.
      degrees: Its clockwise turn from each cell to the next, if that is known.
    """

    view: int
    hypothesis: int
    topic: str
    rule: str
    direction: str
    degrees: int | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Reading:
    """One puzzle's views, what the network made of them, and the candidate that it chose."""

    geometry: Geometry
    views: Views
    weighing: Weighing
    answer: int

    @functools.cached_property
    def masks(self) -> Bool[np.ndarray, "view panel side side"]:
        """The pixels of each view."""
        bits = self.views.masks[:, :, 0].swapaxes(0, 1)
        return np.unpackbits(bits, axis=-1, bitorder="little").view(bool)

    @property
    def cells(self) -> list[int]:
        """The panels of the matrix, as the answer completes it."""
        return self.geometry.completed()[self.answer].tolist()

    def measures(self, view: int) -> tuple[Measures, Totals]:
        """Returns what was measured of a view in each panel."""
        return Measures(*self.views.measures[:, view].T), Totals(*self.views.totals[:, view].T)

    def rules(self) -> list[Claim]:
        """Returns the rules that have weight and that the answer keeps, from the surest."""
        weighing = self.weighing
        found: list[Claim] = []
        counts = (weighing.weight > LEAST_WEIGHT) & (weighing.broken[..., self.answer] < 0.5)
        is_claimed = counts & (weighing.topics.max(axis=-1) > LEAST_CLAIM)
        claims = [self._claim(*place) for place in np.argwhere(is_claimed).tolist()]
        for claim in sorted((x for x in claims if x.rule), key=self._merit, reverse=True):
            if not any(self._say_the_same(claim, other) for other in found):
                found.append(claim)
        return found

    def objection(self, candidate: int, rules: list[Claim]) -> Claim | None:
        """Returns what most sets a candidate behind the answer, and if it can, one of the rules."""
        broken = self.weighing.broken
        is_worse = broken[..., candidate] - broken[..., self.answer] > 0.5
        for claim in rules:
            if is_worse[claim.view, claim.hypothesis]:
                return claim
        weights = np.where(is_worse, self.weighing.weight, -np.inf)
        if weights.max() < LEAST_WEIGHT:
            return None
        view, hypothesis = map(int, np.unravel_index(weights.argmax(), weights.shape))
        words = set(self._attribute(hypothesis).split("_"))
        topic = next((name for name, own in _ABOUT.items() if words.intersection(own)), "")
        return Claim(view, hypothesis, topic, "", "")

    def is_same_layer(self, one: int, other: int) -> bool:
        """Returns whether two views, perhaps of different cuts, show the same figures."""
        (first, totals), (second, others) = self.measures(one), self.measures(other)
        gaps = np.hypot(first.x - second.x, first.y - second.y) + abs(first.radius - second.radius)
        is_twin = (gaps < 3 + 0.2 * first.radius) & (totals.count == others.count)
        is_alike = min(self._covered[one, other], self._covered[other, one]) > 0.7
        return bool(is_alike or is_twin[: self.geometry.context].mean() > 0.6)

    def share(self, view: int) -> float:
        """Returns how much of all the context's ink lies in a view."""
        return float(self._covered[0, view])

    @functools.cached_property
    def _covered(self) -> Float[np.ndarray, "view view"]:
        """The share of each view's pixels that lie in or beside each other view."""
        masks = self.masks[:, : self.geometry.context]
        near = ndimage.binary_dilation(masks, np.ones((1, 1, 3, 3), bool))
        own, others = (x.reshape(len(x), -1).astype(np.float32) for x in (masks, near))
        return own @ others.T / own.sum(axis=1, keepdims=True).clip(1)

    def _attribute(self, hypothesis: int) -> str:
        numbers = hypotheses.attributes_of(learned=0)
        return hypotheses.FORMULAS[numbers[hypothesis]] if hypothesis < len(numbers) else "learned"

    def _claim(self, view: int, hypothesis: int) -> Claim:
        relation = hypotheses.all_relations(self.geometry)[self.weighing.relation[view, hypothesis]]
        topic, degrees = TOPICS[self.weighing.topics[view, hypothesis].argmax()], None
        if relation.kind == "Progression" and self._attribute(hypothesis) in _WHOLE_TURNS:
            degrees = round(360 * float(self.weighing.turn[view, hypothesis]) / TURNS)
            degrees = 180 - (180 - degrees) % 360
        return Claim(view, hypothesis, topic, *rule_of(relation), degrees)

    def _merit(self, claim: Claim) -> float:
        """A plain rule in a view that looks like one layer makes the best sentence."""
        place = claim.view, claim.hypothesis
        odds = float(self.weighing.topics[place].max())
        plainness = _PLAINNESS.get(claim.rule, 0) if claim.direction in DIRECTIONS[:2] else 0
        plainness += 0.5 * (claim.direction == "rows") + (claim.degrees is not None)
        is_layer = float(self.views.origin[0, claim.view, -2])
        return min(odds, _CERTAIN) + 0.1 * odds + 0.6 * plainness + 3 * is_layer

    def _say_the_same(self, claim: Claim, other: Claim) -> bool:
        views = claim.view, other.view
        overlap = max(self._covered[views], self._covered[views[::-1]])
        return claim.topic == other.topic and (overlap > 0.6 or self.is_same_layer(*views))
