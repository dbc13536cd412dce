"""A layer that shows copies of one figure, which may change in any attribute."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from scl_jax.core.geometry import Geometry
from scl_jax.inference.collage import painting, places
from scl_jax.inference.collage.extrapolation import (
    NOMINAL,
    ORDERED,
    Guess,
    carry_over,
    embedded,
    extrapolate,
)
from scl_jax.inference.collage.figures import Figure, Mask, grown, is_plain
from scl_jax.inference.collage.layers import MARGIN, Cells, Layer, Values
from scl_jax.inference.collage.poses import ALIKE, TURNS, matrix_of, misfits, pose_of, pose_prices
from scl_jax.inference.collage.sheet import Sheet, Sprite
from scl_jax.models.scl_open.segmentation import SIDE

_UNLIKE = 8.0  # In tolerances. Two values can differ no more plainly.
_SIZE_BY_OUTLINE = 0.1  # How the logarithms of the radii differ between outlines of one size.
_STRETCH = 0.15  # A change of scale that shows in a line.
_NO_POSE = 2.5  # What the pose of each figure costs without a rule.
_OTHER_DASHES, _OTHER_WIDTH = 0.07, 1.5  # Differences in `Figure.stroke`.


class Copies(Layer):
    """Its attributes are count, place, outline, angle, size, colour and pattern.

    Each cell's first copy stands for the others. An outline and a pattern cannot be made anew, so
    their values are the numbers of figures that have them.

    Args:
      geometry: The matrix.
      cells: The copies in each cell.
      has_details: Whether what a figure has inside belongs to its outline, or else is a pattern.
    """

    def __init__(self, geometry: Geometry, cells: Cells, has_details: bool) -> None:
        super().__init__(geometry, cells)
        counts = np.array([len(own) for own in cells])
        self._where = np.flatnonzero(counts)
        self._figures = [own[0] for own in cells if own]
        self._misfits = misfits(self._figures, has_details)
        self._unlike = self._misfits.min(axis=-1).clip(max=_UNLIKE)
        self._is_alike = self._unlike < ALIKE
        self._outlines = float((1 / self._is_alike.sum(axis=1)).sum())  # Their number.
        self._is_lines = all(x.is_lines for x in self._figures)
        self._radii = np.array([x.radius for x in self._figures])
        self._colours = np.array([(x.fill, x.line) for x in self._figures])
        self._insides = np.array([np.r_[x.hatching / 0.07, x.slope / 0.12] for x in self._figures])
        self._insides *= not has_details
        strokes = np.array([x.stroke / (0.5, 0.04) for x in self._figures]) * self._is_lines
        self._patterns = np.c_[self._insides, strokes]
        self.novelty = self._outlines / int(counts.sum())

        self._guess_places(self._keep("count", places.counts_after(geometry, counts), operator.eq))
        if counts.max() > 1 and np.ptp(counts) and geometry.cells > 4:
            self._guess_slots()
        outline = self._guess_figure("outline", embedded(self._unlike), self._by_corners())
        self._guess_angle(outline)
        self._guess_size(outline)
        self._guess_colour()
        self._guess_figure("pattern", self._patterns)

    def _extrapolate(self, values: np.ndarray, kind: str, bias: Any = None) -> list[Guess]:
        return extrapolate(self.geometry, self._where, values, kind, bias)

    def _guess_figure(
        self, name: str, points: Float[np.ndarray, "figure feature"], others: Iterable[Guess] = ()
    ) -> int:
        guesses = [
            x._replace(value=int(np.linalg.norm(points - x.value @ points, axis=1).argmin()))
            for x in self._extrapolate(points, NOMINAL)
        ]
        return self._keep(
            name, [*guesses, *others], lambda a, b: np.linalg.norm(points[a] - points[b]) < 1.5
        )

    def _by_corners(self) -> Iterator[Guess]:
        """Guesses that polygons gain or lose corners, if some figure has as many as that needs."""
        if self._outlines < 3.5:
            return
        ranks = np.unique([x.corners for x in self._figures], return_inverse=True)[1]
        if (np.equal.outer(ranks, ranks) | ~self._is_alike).all() and ranks.max() > 2:
            for guess in self._extrapolate(_UNLIKE * ranks[:, None], ORDERED):
                (wanted,) = np.nonzero(abs(ranks - guess.value @ ranks) < 0.3)
                if guess.has_rule and len(wanted):
                    yield guess._replace(value=int(wanted[0]))

    def _guess_slots(self) -> None:
        """A rule on which places are filled settles their number too."""
        known = [np.array([x.centres[self._kind] for x in own], complex) for own in self.cells]
        guesses = places.slots_after(self.geometry, known)
        if guesses and min(x.cost for x in guesses) < self.cost:
            del self.guesses["count"]
            self._keep("place", guesses, places.are_same)

    def _places_after(self, kind: int, count: int) -> list[Guess]:
        known = [np.array([x.centres[kind] for x in own]) for own in self.cells if own]
        return places.places_after(self.geometry, self._where, known, max(count, 1))

    def _guess_places(self, count: int) -> None:
        """Takes the kind of centre that makes the places simplest."""
        kind, guesses = 0, self._places_after(0, count)
        if guesses[0].cost > 0.5:
            others = self._places_after(1, count)
            if others[0].cost < guesses[0].cost - 0.3:
                kind, guesses = 1, others
        self._kind, self._centres = kind, [x.centres[kind] for x in self._figures]

        offsets = abs(np.array([x.centres[0] for x in self._figures]) - places.MIDDLE) / self._radii
        gaps = abs(offsets[:, None] - offsets) * self._radii * self._is_alike
        turns_about_middle = offsets.max() < 0.4 and gaps.max() < 2
        if guesses[0].cost > 1 and turns_about_middle and max(map(len, self.cells)) == 1:
            guesses = [Guess(1.0, np.array([places.MIDDLE]))]
            self._centres = [places.MIDDLE] * len(self._figures)
        self._keep("place", guesses, places.are_same)

    def _guess_angle(self, outline: int) -> None:
        """An angle is a figure and a pose of it. It shows only between figures of one outline."""
        excess = self._misfits**2 - self._misfits.min(axis=-1, keepdims=True) ** 2
        costs = (excess / 4 - 0.25).clip(0, MARGIN).astype(np.float32)
        guesses = [Guess(0.0, (outline, 0))]
        if costs[self._is_alike, 0].max() >= 0.5:
            pairs, sources = self._is_alike, self._is_alike[outline]
            guesses = carry_over(self.geometry, self._where, costs, pairs, pose_prices(), sources)
            free = 1 + _NO_POSE * (len(self._figures) - self._outlines)
            guesses += [Guess(free, (outline, k), False) for k in range(0, TURNS, TURNS // 8)]

        def is_same(first: tuple[int, int], second: tuple[int, int]) -> bool:
            between = pose_of(matrix_of(second[1]).T @ matrix_of(first[1]))
            return bool(costs[first[0], second[0], between] < 0.5)

        self._keep("angle", guesses, is_same)

    def _guess_size(self, outline: int) -> None:
        """A figure may grow by a factor or by a length."""
        logs, tolerance = np.log(self._radii), 0.015 + 0.4 / self._radii.mean()
        by_factor = self._extrapolate(logs[:, None] / tolerance, ORDERED)
        if not self._is_alike.all():
            kinds = self._is_alike[np.r_[: len(logs), outline]]
            kinds = kinds / np.linalg.norm(kinds, axis=1, keepdims=True)
            bias = (_SIZE_BY_OUTLINE / tolerance) ** 2 * kinds @ kinds.T
            by_factor += self._extrapolate(logs[:, None] / tolerance, ORDERED, bias)
        guesses = [x._replace(value=np.exp(x.value @ logs)) for x in by_factor]
        if min(x.cost for x in guesses) > MARGIN:
            shares = self._radii[:, None] / self._radii.mean()
            by_length = self._extrapolate(shares / tolerance, ORDERED)
            guesses += [x._replace(value=x.value @ self._radii) for x in by_length if x.has_rule]
        guesses = [x for x in guesses if not x.has_rule or 0.5 < x.value < SIDE]
        self._keep("size", guesses, lambda a, b: abs(np.log(a / b)) < 2 * tolerance)

    def _guess_colour(self) -> None:
        guesses = [
            x._replace(value=np.tensordot(x.value, self._colours, 1).clip(0, 255))
            for x in self._extrapolate(self._tones(self._colours), ORDERED)
        ]
        self._keep("colour", guesses, lambda a, b: self._colours_apart(a, b) < ALIKE)

    def _tones(self, colours: np.ndarray) -> np.ndarray:
        """Returns a fill and a line in tolerances. How strong a thin line looks varies widely."""
        fill, line = np.moveaxis(colours, -2, 0)
        hue = line / (line.max(axis=-1, keepdims=True) + 10)
        tones = (hue / 0.1, line / 72) if self._is_lines else (fill / 12.5, hue / 0.3)
        return np.concatenate(tones, axis=-1)

    def _colours_apart(self, first: np.ndarray, second: np.ndarray) -> Any:
        return np.linalg.norm(self._tones(first) - self._tones(second), axis=-1)

    def sprites(self, sheet: Sheet, values: Values, above: Sequence[Mask]) -> list[Sprite]:
        where = values["place"]
        count = values.get("count", len(where))
        if count == 0:
            return []
        if count != len(where):
            where = self._places_after(self._kind, count)[0].value
        first = complex(where[0])
        return sheet.repeated(self._sprite(sheet, values, above, first), first, where)

    def _sprite(
        self, sheet: Sheet, values: Values, above: Sequence[Mask], place: complex
    ) -> Sprite:
        """Changes the figure that has the outline and needs the least else."""
        patterns = np.linalg.norm(self._patterns - self._patterns[values["pattern"]], axis=1)
        colours = self._colours_apart(self._colours, values["colour"])
        paints = 2 * patterns.clip(max=_UNLIKE) + colours.clip(max=_UNLIKE) / 2
        scales, unlike = values["size"] / self._radii, self._unlike[values["outline"]]
        changes = paints + 8 * abs(np.log(scales)) + 4 * (scales > 1.2)
        source = int((changes + unlike + 20 * (unlike - 1.5).clip(0)).argmin())
        donor = int((paints + abs(np.log(scales))).argmin())

        def cut(number: int) -> Sprite:
            cell, own = int(self._where[number]), self._figures[number]
            tips = grown(above[cell], 4) & ~own.mask  # An upper figure may have lost them.
            return sheet.cut(cell, own.cutting, above[cell] | tips & own.body)

        def placed(sprite: Sprite) -> Sprite:
            matrix = scales[source] * self._matrix(source, *values["angle"])
            return sheet.placed(sprite, matrix, self._centres[source], place)

        figure, model, sprite = self._figures[source], self._figures[donor], cut(source)
        fill, line = values["colour"]
        is_only_lines = self._is_lines and abs(self._insides[:, :-1]).max() < ALIKE
        if is_only_lines and _needs_other_dashes(figure, model):
            body = placed(painting.silhouette(sheet, sprite, figure))
            return painting.outlined_like(sheet, body, model, line)
        lacks_rim = is_plain(figure.fill, figure.line) and not is_plain(fill, line)
        would_stretch = self._would_stretch(source, float(scales[source]))
        if not is_only_lines and (patterns[source] > ALIKE or lacks_rim or would_stretch):
            body = placed(painting.silhouette(sheet, sprite, figure))
            return painting.painted_like(sheet, body, model, cut(donor), fill, line)
        if colours[source] > 1.5:
            sprite = painting.recoloured(sheet, sprite, figure, fill, line)
        sprite, widening = placed(sprite), model.stroke[0] - scales[source] * figure.stroke[0]
        if is_only_lines and abs(widening) > _OTHER_WIDTH:
            return painting.widened(sheet, sprite, float(widening), line)
        return sprite

    def _would_stretch(self, source: int, scale: float) -> bool:
        """Returns whether scaling would spoil a hatching or a rim, which seldom grow with it."""
        figure = self._figures[source]
        if abs(self._insides[source]).max() > ALIKE:
            return abs(scale - 1) > _STRETCH
        has_only_a_rim = not is_plain(figure.fill, figure.line) and not figure.details.any()
        return has_only_a_rim and scale - 1 > _STRETCH

    def _matrix(self, source: int, posed: int, pose: int) -> Float[np.ndarray, "2 2"]:
        """Turns a source as another figure stands, and then into a pose of that one."""
        if not self._is_alike[source, posed]:
            return matrix_of(pose)
        fits = self._misfits[source, posed] ** 2 + pose_prices() / 2
        return matrix_of(pose) @ matrix_of(int(fits.argmin()))


def _needs_other_dashes(figure: Figure, model: Figure) -> bool:
    """Only a closed line can be drawn again."""
    return bool(abs(model.stroke[1] - figure.stroke[1]) > _OTHER_DASHES and figure.depth.max() > 6)
