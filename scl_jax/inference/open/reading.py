"""Reads the rules off the network's hypotheses, so that each is named once."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from scl_jax.core.geometry import Geometry
from scl_jax.models.scl_open import hypotheses
from scl_jax.models.scl_open.network import TOPICS, Weighing, rule_of
from scl_jax.models.scl_open.pieces import Measures
from scl_jax.models.scl_open.relations import DIRECTIONS, TURNS
from scl_jax.models.scl_open.views import Totals, Views

LEAST_CLAIM = 1.0  # The log odds, over all views together, from which a rule is named.
LEAST_WEIGHT = -2.0  # As a logarithm. A lighter hypothesis decides nothing.

_BEHIND = 1.5  # A hypothesis speaks for a rule if its log odds are so near to the best one's.
_CERTAIN = 3  # Beyond such log odds, the plainer of two true sentences is chosen.
_PLAINNESS = {"Constant": 3, "Progression": 2, "Distribute": 1.5, "Alternation": 1}
# Of these attributes' turns, the angle is known. The others repeat after half a turn.
_WHOLE_TURNS = (
    *("turn_outline", "turn_figure", "turn_layout", "turn_spots", "turn_bearing"),
    *hypotheses.PARTS,
)
_OF_GROUPS = ("parts", "presence", "place", "count")  # Any other topic is true of each copy.
_SAME_OUTLINE = 0.07  # The root mean square of the difference between two polar pictures.


class Claim(NamedTuple):
    """One hypothesis, as a person would state it.

    Attributes:
      hypothesis: Its view, and its number there.
      view: The view that shows its whole layer, with any copies of its figure.
      topic: One of the `TOPICS`.
      rule: One of the `RULES`, or nothing.
      degrees: Its clockwise turn from each cell to the next, if that is known.
    """

    hypothesis: tuple[int, int]
    view: int
    topic: str
    rule: str = ""
    direction: str = ""
    degrees: int | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Reading:
    """One puzzle's views, and what the network made of them."""

    geometry: Geometry
    views: Views
    weighing: Weighing

    @property
    def answer(self) -> int:
        """The candidate with the best score."""
        return int(self.weighing.scores.argmax())

    @property
    def runner_up(self) -> int:
        """The one with the next best."""
        return int(np.argsort(-self.weighing.scores, kind="stable")[1])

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
        merits = self._claims(LEAST_CLAIM) or self._claims(0)  # A likely rule is better than none.
        found: list[Claim] = []
        for claim in sorted(merits, key=merits.__getitem__, reverse=True):
            if not any(self._say_the_same(claim, other) for other in found):
                found.append(claim)
        return found

    def objection(self, rules: list[Claim]) -> Claim | None:
        """Returns what sets the runner-up behind the answer, and if it can, one of the rules."""
        broken, candidate = self.weighing.broken, self.runner_up
        is_worse = broken[..., candidate] - broken[..., self.answer] > 0.5
        for claim in rules:
            if is_worse[claim.hypothesis]:
                return claim
        weights = np.where(is_worse, self.weighing.weight, -np.inf)
        heaviest = weights.max(axis=1)
        if heaviest.max() < LEAST_WEIGHT:
            return None
        view = int((0.3 * heaviest + 3 * self._merits[: len(heaviest)]).argmax())
        topic = self._difference(view, candidate)
        return Claim((view, int(weights[view].argmax())), self._layer_of(view, topic), topic)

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

    @functools.cached_property
    def _are_copies(self) -> Bool[np.ndarray, "view view"]:
        """Whether two views have figures of one size, shape and colour in every cell."""
        m = Measures(*self.views.measures[: self.geometry.context].T)
        looks = np.stack(
            [np.log1p(m.radius), np.log1p(m.area) / 2, m.red, m.green, m.blue], axis=-1
        )
        looks = np.concatenate([looks, np.stack([m.warm, m.cool], axis=-1) / 3], axis=-1)
        return abs(looks[:, None] - looks[None]).max(axis=-1).mean(axis=-1) < 0.07

    @property
    def _merits(self) -> Float[np.ndarray, " view"]:
        """How much each view looks like a layer."""
        return self.views.origin[0, :, -2]

    def _layer_of(self, view: int, topic: str) -> int:
        """Returns the view that has a view's figure with the most of its copies."""
        if topic in _OF_GROUPS:
            return view
        counts = Totals(*self.views.totals[: self.geometry.context].T).count.mean(axis=1)
        is_around = self._are_copies[view] & (self._covered[view] > 0.8)
        wider = np.where(is_around & (counts > 1.4 * counts[view]), counts, 0)
        return int(wider.argmax()) if wider.any() else view

    def _claims(self, least: float) -> dict[Claim, float]:
        """Returns each way to state a rule, with how good a sentence it would make."""
        weighing, relations = self.weighing, hypotheses.all_relations(self.geometry)
        counts = (weighing.weight > LEAST_WEIGHT) & (weighing.broken[..., self.answer] < 0.5)
        is_likely = counts[..., None] & (weighing.topics > least - 2 * _BEHIND)
        speakers: dict[tuple[str, str, str], dict[tuple[int, int], float]] = {}
        for view, number, index in np.argwhere(is_likely).tolist():
            rule, direction = rule_of(relations[weighing.relation[view, number]])
            if rule:
                odds = float(weighing.topics[view, number, index])
                speakers.setdefault((TOPICS[index], rule, direction), {})[view, number] = odds

        merits = {}
        for (topic, rule, direction), own in speakers.items():
            together = np.logaddexp.reduce(2 * np.array(list(own.values()))) / 2  # As in training.
            enough = min(max(own.values()) - _BEHIND, least)
            plainness = _PLAINNESS.get(rule, 0) if direction in DIRECTIONS[:2] else 0
            for place, odds in own.items():
                if together > least and odds > enough:
                    layer, degrees = self._layer_of(place[0], topic), self._degrees(place)
                    merit = (
                        min(together, _CERTAIN)
                        + 0.5 * (odds - together)
                        + 3 * self._merits[place[0]]
                    )
                    merit += 0.7 * plainness + 0.3 * (direction == "rows") + (degrees is not None)
                    merits[Claim(place, layer, topic, rule, direction, degrees)] = merit
        return merits

    def _degrees(self, hypothesis: tuple[int, int]) -> int | None:
        relation = hypotheses.all_relations(self.geometry)[self.weighing.relation[hypothesis]]
        formulas = [hypotheses.FORMULAS[x] for x in hypotheses.attributes_of(learned=0)]
        number = hypothesis[1]
        is_turn = number < len(formulas) and formulas[number] in _WHOLE_TURNS
        if relation.kind != "Progression" or not is_turn:
            return None
        degrees = round(360 * float(self.weighing.turn[hypothesis]) / TURNS)
        return 180 - (180 - degrees) % 360

    def _say_the_same(self, claim: Claim, other: Claim) -> bool:
        views = claim.view, other.view
        overlap = max(self._covered[views], self._covered[views[::-1]])
        is_one = overlap > 0.6 or self._are_copies[views] or self.is_same_layer(*views)
        return claim.topic == other.topic and bool(is_one)

    def _difference(self, view: int, candidate: int) -> str:
        """Returns the topic in which a candidate most plainly differs from the answer, if any."""
        m, totals = self.measures(view)
        panels = [self.geometry.context + self.answer, self.geometry.context + candidate]

        def gap(*fields: np.ndarray) -> float:
            return float(np.linalg.norm([np.ptp(x[panels]) for x in fields]))

        right, wrong = self.views.polar[panels, view, 0] / 255
        turns = np.array(
            [np.roll(x, k, axis=1) for x in (wrong, wrong[:, ::-1]) for k in range(x.shape[1])]
        )
        errors = np.sqrt(((turns - right[None]) ** 2).mean(axis=(1, 2)))
        inner = self.views.slopes[panels, view, 1] / (m.area[panels, None] + 1)
        # Loose lines have no outline to speak of, and a much smaller piece is some other figure.
        is_alike = errors.min() < 2 * _SAME_OUTLINE
        are_shapes = m.convexity[panels].min() > 0.55 and gap(np.log1p(m.radius)) < 0.15
        differences = {
            "count": gap(totals.count) > 0,
            "outline": are_shapes and errors.min() > 3 * _SAME_OUTLINE,
            "hue": gap(m.warm, m.cool) > 0.3 and np.hypot(m.warm, m.cool)[panels].min() > 0.6,
            "size": is_alike and gap(np.log1p(m.radius)) > 0.15,
            "angle": is_alike and errors[0] > errors.min() + _SAME_OUTLINE,
            "place": is_alike and gap(m.x, m.y) > 6,
            "hatching": abs(inner[0] - inner[1]).sum() > 0.06,
            "shade": gap(m.red, m.green, m.blue) > 0.15,
            "line_width": gap(np.log1p(m.line)) > 0.3,
        }
        return next((topic for topic, differs in differences.items() if differs), "")
