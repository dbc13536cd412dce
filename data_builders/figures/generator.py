"""Generates the items of `figures`. Item k depends only on the settings and on k."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from data_builders.figures import distractors as kinds
from data_builders.figures.attributes import Attribute
from data_builders.figures.chance import pick, shuffled
from data_builders.figures.distractors import BALANCED, Distractors
from data_builders.figures.families import FAMILIES
from data_builders.figures.figure import CIRCLE, Figure, around, joined, straight
from data_builders.figures.item import MOST_LAYERS, Item, Wear
from data_builders.figures.layers import LayerSampler, Request, Unfit, fits
from data_builders.figures.looks import NO_COLOUR, PIXEL, WHITE, distinct_colours
from data_builders.figures.rules import SET
from data_builders.figures.selection import Selection, chosen_names, geometry_of
from data_builders.figures.zones import Zone, arrange
from scl_jax.core.errors import UserError

REVISION = 1

_STREAM = 0xF16  # Keeps its numbers apart from those of the other generators.
_TRIES, _TRIES_OF_A_SIZE = 3000, 12
_RULES_IN_A_LAYER = 3
_FACTORS = 3  # So many variables can always tell eight candidates apart.
_TOGETHER = 2  # Where one layer has parts, another is so much likelier to have them.


class FiguresGenerator:
    """Makes items of any figures. The arguments are the `data` settings of their names.

    Example:
      item = FiguresGenerator(matrix="2x2", candidates=6, rules=["angle", "mirroring"]).item(0)

    Attributes:
      settings: All of them, as they were understood.
    """

    def __init__(
        self,
        seed: int = 0,
        *,
        matrix: str = "3x3",
        candidates: int = 8,
        rules: Sequence[str | int] = (),
        families: Sequence[str] = (),
        distractors: Sequence[str] = (BALANCED,),
        wear: bool = True,
    ) -> None:
        self.seed, self.geometry, self.wear = seed, geometry_of(matrix, candidates), wear
        self.selection = Selection.of(rules, self.geometry)
        self.families = chosen_names("data.families", families, FAMILIES)
        self.distractors = _kinds_of(distractors)
        self._chosen = {"rules": rules, "families": families}

    @property
    def identity(self) -> dict[str, object]:
        """All that its items depend on, but for the code of a user's rules."""
        rules = {name: [x.name for x in rules] for name, rules in self.selection.rules.items()}
        about = {"seed": self.seed, "geometry": str(self.geometry), "revision": REVISION}
        about |= {"rules": rules, "counts": list(self.selection.counts.items()), "wear": self.wear}
        return about | {"families": self.families, "distractors": self.distractors}

    def describe(self) -> str:
        """Says what the items are, as results do."""
        shape = f"{self.geometry.rows} x {self.geometry.columns}"
        words = [f"generated figures, {shape}", f"{self.geometry.candidates} candidates"]
        words += [f"{name} {' '.join(map(str, x))}" for name, x in self._chosen.items() if x]
        if self.distractors == kinds.PEOPLES:
            words.append("wrong answers as in tests for people")
        elif self.distractors != (BALANCED,):
            words.append(f"wrong answers {' '.join(self.distractors)}")
        if not self.wear:
            words.append("no wear")
        return ", ".join([*words, f"seed {self.seed}"])

    def item(self, number: int) -> Item:
        """Returns an item."""
        rng = np.random.default_rng([_STREAM, self.seed, number])
        counts = self.selection.counts
        for _ in range(_TRIES // _TRIES_OF_A_SIZE):
            # The size is kept for a while, or else small items, which seldom fail, would crowd in.
            rules = pick(rng, list(counts), list(counts.values()))
            layers = int(rng.integers(-(-rules // _RULES_IN_A_LAYER), min(rules, MOST_LAYERS) + 1))
            for _ in range(_TRIES_OF_A_SIZE):
                try:
                    return self._item(rng, rules, layers)
                except Unfit:
                    continue
        raise UserError(
            f"No fair item can be made of {self.describe()}.\n"
            "Allow more in data.rules or data.families, or ask for fewer rules or candidates."
        )

    def _item(self, rng: Generator, rules: int, layers: int) -> Item:
        drawn = [
            LayerSampler(rng, self.geometry, self.selection, self.families, request).sample(number)
            for number, request in enumerate(self._requests(rng, rules, layers))
        ]
        variables = tuple(variable for _, own, _ in drawn for variable in own)
        cells = np.array([matrix for *_, matrices in drawn for matrix in matrices]).T
        maker = Distractors(rng, self.geometry, variables, cells, self.selection.known)
        is_balanced = self.distractors == (BALANCED,)
        candidates = maker.balanced() if is_balanced else maker.of_kinds(self.distractors)
        return Item(
            self.geometry,
            tuple(layer for layer, _, _ in drawn),
            variables,
            np.concatenate([cells[:-1], candidates.levels]),
            candidates.target,
            tuple(candidates.kinds),
            _guides(rng),
            self._wear(rng, len(drawn)),
        )

    def _requests(self, rng: Generator, rules: int, layers: int) -> list[Request]:
        """Shares the rules out among the layers. An item with few may get a layer without any."""
        shares = [1] * layers
        for _ in range(rules - layers):
            shares[pick(rng, [k for k, x in enumerate(shares) if x < _RULES_IN_A_LAYER])] += 1
        if rules < _FACTORS and rng.random() < 0.2:
            shares.append(0)
        zones = arrange(rng, len(shares))
        has_colour = "hue" in self.selection.rules and rng.random() < 0.55
        colours = distinct_colours(rng, len(zones)) if has_colour else []
        colours = shuffled(rng, colours + [NO_COLOUR] * (len(zones) - len(colours)))
        line_width = rng.uniform(1.3, 3.2) * PIXEL
        requests = []
        for zone, colour in zip(zones, colours, strict=True):
            width = line_width if colour == NO_COLOUR else max(line_width, 2 * PIXEL)
            requests.append(Request(zone, [], [], colour, width))
        # The roomiest zones get the most rules.
        by_room = sorted(requests, key=lambda x: x.zone.radius * rng.uniform(0.5, 1))
        for request, share in zip(by_room, sorted(shares), strict=True):
            for _ in range(share):
                request.ruled.append(self._ruled_attribute(rng, request, requests, share))
        self._add_fixed(rng, by_room, _FACTORS - rules)
        return requests

    def _ruled_attribute(
        self, rng: Generator, request: Request, requests: Sequence[Request], share: int
    ) -> Attribute:
        options = [
            attribute
            for attribute in self.selection.attributes
            if self.selection.rules[attribute.name] and (share == 1 or not attribute.is_alone)
        ]
        options = _fitting(options, request.ruled, request.zone)
        if not options:
            raise Unfit
        has_parts = any(x.kind == SET for other in requests for x in other.ruled)
        weights = [x.weight * (_TOGETHER if has_parts and x.kind == SET else 1) for x in options]
        return pick(rng, options, weights)

    def _add_fixed(self, rng: Generator, requests: Sequence[Request], count: int) -> None:
        """Adds so many attributes without a rule, and one at least to a layer that has none."""
        usable = [
            attribute
            for attribute in self.selection.attributes
            if attribute.may_be_fixed and not attribute.is_alone and not attribute.is_relative
        ]
        bare = [request for request in requests if not request.ruled]
        for request in bare + [pick(rng, requests) for _ in range(count - len(bare))]:
            if options := _fitting(usable, request.ruled + request.fixed, request.zone):
                request.fixed.append(pick(rng, options, [x.weight for x in options]))
            elif not request.ruled and not request.fixed:
                raise Unfit

    def _wear(self, rng: Generator, layers: int) -> Wear:
        if not self.wear:
            return Wear()
        paper, shifts = WHITE, None
        if rng.random() < 0.35:  # From cream to a cool grey.
            light, warmth = rng.uniform(0.91, 1), rng.uniform(-0.03, 0.07)
            red, green, blue = (
                light + min(warmth, 0),
                light - abs(warmth) / 3,
                light - max(warmth, 0),
            )
            paper = red, green, blue
        if rng.random() < 0.5:
            whole = rng.uniform(-1, 1, (self.geometry.panels, 1, 2))
            own = rng.uniform(-0.4, 0.4, (self.geometry.panels, layers, 2))
            shifts = rng.uniform(0.3, 1.2) * PIXEL * (whole + own) @ np.array([1, 1j])
        blur = rng.uniform(0.4, 0.8) if rng.random() < 0.25 else 0.0
        quality = int(rng.integers(55, 93)) if rng.random() < 0.25 else 0
        return Wear(paper, shifts, blur, quality)


def _fitting(options: Sequence[Attribute], chosen: list[Attribute], zone: Zone) -> list[Attribute]:
    return [attribute for attribute in options if fits([*chosen, attribute], zone)]


def _kinds_of(entries: Sequence[str]) -> tuple[str, ...]:
    """Reads `data.distractors`."""
    names = [str(entry).lower() for entry in entries]
    if names in ([], [BALANCED]):
        return (BALANCED,)
    if BALANCED in names:
        raise UserError(
            "In data.distractors, balanced stands alone: other kinds would unbalance it."
        )
    chosen = chosen_names("data.distractors", names, ("people", *kinds.PEOPLES))
    if "people" in names:
        return chosen_names("data.distractors", [x for x in names if x[:1] == "-"], kinds.PEOPLES)
    return tuple(name for name in chosen if name != "people")


def _guides(rng: Generator) -> Figure | None:
    """Returns faint lines, for one item in seven: a grid, rays or a circle."""
    if rng.random() > 1 / 7:
        return None
    kind = pick(rng, ("grid", "grid", "rays", "circle"))
    if kind == "circle":
        return CIRCLE.as_lines().moved(rng.uniform(0.55, 0.8))
    if kind == "rays":
        tips = 1.5 * around(pick(rng, (3, 4, 8)), pick(rng, (90, 45)))
        tips /= np.maximum(abs(tips.real), abs(tips.imag))  # They end at the cell's edge.
        return joined([straight([0j, tip], False) for tip in tips])
    marks = np.linspace(-1, 1, pick(rng, (3, 4, 5)))[1:-1]
    lines = [straight([mark - 1j, mark + 1j], False) for mark in marks]
    return joined([*lines, *(line.moved(1j) for line in lines)])
