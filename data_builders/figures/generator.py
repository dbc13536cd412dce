"""Generates the items of `figures`. Item k depends only on the settings and on k."""

import contextlib
import copy
import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from data_builders.figures import distractors as kinds
from data_builders.figures.attribute import Attribute
from data_builders.figures.chance import pick, shuffled
from data_builders.figures.distractors import BALANCED, Distractors
from data_builders.figures.families import FAMILIES
from data_builders.figures.figure import CIRCLE, Figure, around, joined, straight
from data_builders.figures.item import MOST_LAYERS, Item, Wear
from data_builders.figures.layers import LayerSampler, Request, Unfit, fits
from data_builders.figures.looks import NO_COLOUR, PIXEL, WHITE, distinct_colours
from data_builders.figures.rules import SET
from data_builders.figures.selection import Selection, chosen_names, entries_of, geometry_of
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
    """

    def __init__(
        self,
        seed: int = 0,
        *,
        matrix: str = "3x3",
        candidates: int = 8,
        rules: str | Sequence[str | int] = (),
        families: str | Sequence[str] = (),
        distractors: str | Sequence[str] = BALANCED,
        wear: bool = True,
    ) -> None:
        if seed < 0:
            raise UserError(f"data.seed must be 0 or more, not {seed}.")
        self.seed, self.geometry, self.wear = seed, geometry_of(matrix, candidates), wear
        self._chosen = {"rules": entries_of(rules), "families": entries_of(families)}
        self.selection = Selection.of(self._chosen["rules"], self.geometry)
        self.families = chosen_names("data.families", self._chosen["families"], FAMILIES)
        self.distractors = _kinds_of(entries_of(distractors))
        for name in self.selection.wanted:
            self._check_can_appear(name)

    def _check_can_appear(self, name: str) -> None:
        """Refuses an entry of `data.rules` that no item could have, which would go unnoticed."""
        alone, left_out = copy.copy(self), [f"-{other}" for other in self.selection.left_out]
        alone.selection = Selection.of([name, 1, *left_out], self.geometry)
        if alone._search(np.random.default_rng(0), _TRIES // 4) is None:
            raise UserError(
                f"data.rules names {name}, but no fair item with these settings can have it."
            )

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
        words += [f"{name} {' '.join(x)}" for name, x in self._chosen.items() if x]
        if self.distractors == kinds.PEOPLES:
            words.append("wrong answers as in tests for people")
        elif self.distractors != (BALANCED,):
            words.append(f"wrong answers {' '.join(self.distractors)}")
        if not self.wear:
            words.append("no wear")
        return ", ".join([*words, f"seed {self.seed}"])

    def item(self, number: int) -> Item:
        """Returns an item."""
        item = self._search(np.random.default_rng([_STREAM, self.seed, number]), _TRIES)
        if item is None:
            raise UserError(
                f"No fair item can be made of {self.describe()}.\n"
                "Allow more in data.rules or data.families, or ask for fewer rules or candidates."
            )
        return item

    def _search(self, rng: Generator, tries: int) -> Item | None:
        counts = self.selection.counts
        for _ in range(tries // _TRIES_OF_A_SIZE):
            # The size is kept for a while, or else small items, which seldom fail, would crowd in.
            rules = pick(rng, list(counts), list(counts.values()))
            fewest, most = math.ceil(rules / _RULES_IN_A_LAYER), min(rules, MOST_LAYERS)
            layers = pick(rng, range(fewest, most + 1))
            for _ in range(_TRIES_OF_A_SIZE):
                with contextlib.suppress(Unfit):
                    return self._item(rng, rules, layers)
        return None

    def _item(self, rng: Generator, rules: int, layers: int) -> Item:
        drawn = [
            LayerSampler(rng, self.geometry, self.selection, self.families, request).sample(number)
            for number, request in enumerate(self._requests(rng, rules, layers))
        ]
        variables = tuple(variable for _, own, _ in drawn for variable in own)
        cells = np.array([matrix for *_, matrices in drawn for matrix in matrices]).T
        maker = Distractors(rng, self.selection.matrices, variables, cells)
        is_balanced = self.distractors == (BALANCED,)
        candidates = maker.balanced() if is_balanced else maker.of_kinds(self.distractors)
        return Item(
            self.geometry,
            tuple(layer for layer, _, _ in drawn),
            variables,
            np.concatenate([cells[:-1], candidates.levels]),
            candidates.target,
            tuple(candidates.kinds),
            random_guides(rng),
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
    names = [entry.lower() for entry in entries]
    if names in ([], [BALANCED]):
        return (BALANCED,)
    if BALANCED in names:
        raise UserError(
            "In data.distractors, balanced stands alone: other kinds would unbalance it."
        )
    if "people" in names:
        names = [*kinds.PEOPLES, *(name for name in names if name != "people")]
    return chosen_names("data.distractors", names, kinds.PEOPLES)


def random_guides(rng: Generator) -> Figure | None:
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
