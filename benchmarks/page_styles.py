"""Draws the grey pages that the reader learns from, with every choice of style made at random.

Few of them would please a designer. They are meant to cover more than real pages do.
"""

import dataclasses
import functools
import math
import string
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from scl_jax.pages.networks import CANDIDATE, GIVEN, MISSING

Box = tuple[float, float, float, float]  # A left, a top, a right and a bottom.

_SERIES = ("ABCDEFGH", "ABCDEFGH", "abcdefgh", "12345678", "12345678", "01234567", "23456789")
_FORMS = (*["{}"] * 7, "({})", "({})", "{})", "{}.", "[{}]", "{}:", "Option {}", "No. {}", "#{}")
_FRAMES = (*["solid"] * 7, "round", "round", "round", "dashed", "double", "shadow", "ruled")
_BARE = ("none",) * 4
_OUTSIDE = ("above", "above", "below", "below", "below", "below", "left", "left", "right")
_PLACES = ("", "", "", *_OUTSIDE, "corner", "corner", "corner", "on corner", "band", "band")
_OTHER_SHAPES = ((4, 4), (3, 4), (2, 3), (2, 3), (3, 2), (2, 4), (1, 4), (1, 5))
_MARKS = ("", "", "", "?", "?", "?", "?", "?", "???", "...", "answer")


class Cell(NamedTuple):
    """The inside of a cell's frame, or else its panel, and which of its sides can be seen."""

    box: Box
    role: int
    edges: tuple[bool, ...]


class Glyph(NamedTuple):
    """A label's character, with its centre and the height of its font's capitals."""

    text: str
    x: float
    y: float
    height: float


class Page(NamedTuple):
    """A picture, with all that the three networks should find in it."""

    grey: np.ndarray
    cells: list[Cell]
    glyphs: list[Glyph]
    side: int


@dataclasses.dataclass(frozen=True)
class Block:
    """How a matrix, or its candidates, are set out. Lengths are in pixels, and tones are greys.

    Attributes:
      padding: From the panel to its frame, across and down.
      band: Room for a label inside the frame, at the left, top, right and bottom.
      card: The tone inside the frame, if it is not the paper's.
      is_opaque: Whether a panel keeps its white paper.
    """

    side: int
    columns: int
    frame: str
    weight: int
    line: int
    padding: tuple[int, int]
    gaps: tuple[int, int]
    card: int | None
    is_opaque: bool
    place: str = ""
    font_size: int = 0
    band: tuple[int, ...] = (0, 0, 0, 0)
    is_centred: bool = False

    @property
    def size(self) -> np.ndarray:
        """The width and height inside the frame."""
        return self.side + 2 * np.array(self.padding) + self.band[:2] + self.band[2:]

    def corners(self, count: int) -> np.ndarray:
        """Returns where each frame's inside starts."""
        rows, columns = np.divmod(np.arange(count), self.columns)
        absent = ((rows + 1) * self.columns - count).clip(0) * self.is_centred
        pitch = self.size + 2 * self.weight + self.gaps
        return np.rint(np.c_[columns + absent / 2, rows] * pitch).astype(int)


def draw_page(
    rng: Random, puzzles: Sequence[np.ndarray], fonts: Sequence[Path], is_hard: bool
) -> Page:
    """Draws none, one or several of some grey puzzles, each as (panel, side, side).

    A hard page more often has no frames, or large badges, or a matrix of another shape.
    """
    return _Painter(rng, fonts, is_hard).page(puzzles)


def _spread(rng: Random, least: float, most: float) -> float:
    return math.exp(rng.uniform(math.log(least), math.log(most)))


def _other_tone(rng: Random, tone: int, least: int = 8, most: int = 255) -> int:
    step = round(_spread(rng, least, most))
    ways = [x for x in (tone - step, tone + step) if 0 <= x <= 255]
    return rng.choice(ways) if ways else 255 * (tone < 128)


@functools.lru_cache(512)
def _font(path: Path, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)


class _Painter:
    def __init__(self, rng: Random, fonts: Sequence[Path], is_hard: bool) -> None:
        self.rng, self.face, self.is_hard = rng, rng.choice(fonts), is_hard
        self.side = round(_spread(rng, 48, 170))
        light, dark = rng.randint(200, 254), rng.randint(0, 70)
        self.paper = rng.choice((255, 255, 255, 255, light, light, dark, rng.randint(70, 200)))
        self.cells: list[Cell] = []
        self.glyphs: list[Glyph] = []

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def hard(self, probability: float) -> bool:
        return self.is_hard and self.chance(probability)

    def length(self, least: float, most: float) -> int:
        return round(self.side * self.rng.uniform(least, most))

    def pen(self, ground: int) -> int:
        step = self.rng.choice((0, 30, self.rng.randint(0, 140)))
        return min(step, ground - 80) if ground > 127 else max(255 - step, ground + 80)

    # Choosing the style.

    def block(self, side: int, columns: int) -> Block:
        rng, paper = self.rng, self.paper
        frame = "none" if self.hard(0.45) else rng.choice(_FRAMES + _BARE + ("ruled",))
        weight = max(1, round(side * rng.choice((0.005, 0.01, 0.015, 0.02, 0.03, 0.06))))
        weight = {"none": 0, "double": max(3, weight), "shadow": 0}.get(frame, weight)
        cards = (255, 255, _other_tone(rng, paper, 6, 50))
        card = rng.choice(cards) if self.chance(0.25 if paper > 240 else 0.6) else None
        card = 255 if frame == "shadow" else card
        card = None if frame == "none" and self.hard(0.6) else card
        ground = paper if card is None else card
        is_opaque = 70 < ground < 180 or self.chance(0.3)
        line = self.pen(paper) if self.chance(0.55) else _other_tone(rng, paper, 12, 120)
        pad = round(side * rng.choice((0, 0, 0, 0, 0.03, 0.06, 0.1, 0.2)) * rng.uniform(0.5, 1.2))
        padding = [0, 0] if frame == "none" and self.hard(0.6) else [pad, pad]
        if self.chance(0.1):
            padding[self.chance(0.25)] += round(side * _spread(rng, 0.03, 0.45))
        gap = round(side * _spread(rng, 0.02, 0.6))
        gaps = gap, gap if self.chance(0.7) else round(side * _spread(rng, 0.02, 0.5))
        if frame == "ruled" or (frame == "solid" and self.chance(0.35)):
            gaps = (-weight, -weight) if self.chance(0.85) else (0, 0)
        return Block(side, columns, frame, weight, line, tuple(padding), gaps, card, is_opaque)

    def labelled(self, block: Block, place: str) -> Block:
        rng, (across, down) = self.rng, block.gaps
        most = 0.2 + 0.04 * self.is_hard if place == "corner" else 0.36
        size = max(9, round(block.side * _spread(rng, 0.08, most)))
        room, band = round(size * rng.uniform(1.4, 2.6)), [0, 0, 0, 0]
        if place == "band":
            band[rng.choice((0, 1, 1, 3, 3, 3))] = room
        if place in ("above", "below"):
            down = max(down, 0) + room
        if place in ("left", "right"):
            across = max(across, 0) + room + size // 2
        changes = {"place": place, "font_size": size, "band": tuple(band), "gaps": (across, down)}
        return dataclasses.replace(block, **changes)

    def blocks(self, across: int, count: int, is_beside: bool) -> tuple[Block, Block]:
        rng, half = self.rng, math.ceil(count / 2)
        matrix = self.block(self.side, across)
        side = self.side if self.chance(0.45) else max(36, self.length(0.5, 1.3))
        columns = rng.choice(
            (1, 2, 2, 2, half, 3, 4) if is_beside else (count, half, half, 4, 3, 2)
        )
        choices = self.block(side, columns)
        if self.chance(0.6):
            gaps = matrix.gaps if self.chance(0.5) or matrix.frame == "ruled" else choices.gaps
            gaps = gaps if matrix.weight == choices.weight else np.clip(gaps, -matrix.weight, None)
            choices = dataclasses.replace(matrix, side=side, columns=columns, gaps=tuple(gaps))
        if choices.frame == "ruled" and self.chance(0.7):
            choices = dataclasses.replace(choices, frame="solid")
        choices = dataclasses.replace(choices, is_centred=self.chance(0.5))
        if self.chance(0.05):
            matrix = self.labelled(matrix, rng.choice(("above", "below", "corner")))
        return matrix, self.labelled(choices, rng.choice(_PLACES))

    # Setting out the page.

    def page(self, puzzles: Sequence[np.ndarray]) -> Page:
        rng = self.rng
        first = puzzles[0]
        rows = 3 if len(first) >= 12 else 2
        count = len(first) - rows**2 + 1
        shape = rng.choice(_OTHER_SHAPES) if self.hard(0.06) else (rows, rows)
        where = rng.choice(("below",) * 12 + ("right",) * 6 + ("left", "left", "above"))
        blocks = self.blocks(shape[1], count, is_beside=where in ("right", "left"))
        corners, size = self.arranged(blocks, (math.prod(shape), count), where)
        copies = rng.choice(((1, 2), (2, 1), (2, 2), (1, 3))) if self.chance(0.08) else (1, 1)
        pitch = np.add(size, (self.length(0.5, 1.5), self.length(0.6, 1.5)))
        most = rng.choice((0.1, 0.5, 0.5, 1.5, 1.5, 4))
        margins = np.array([self.length(0, most) for _ in range(4)]) + blocks[0].weight
        if most > 0.1 or blocks[1].place:
            margins += 2 * blocks[1].font_size + self.length(0, 0.3)
        inner = pitch * (np.array(copies) - 1) + size
        self.picture = Image.new("L", tuple(inner + margins[:2] + margins[2:]), self.paper)
        self.draw = ImageDraw.Draw(self.picture)
        body = (*margins[:2], *(margins[:2] + inner))
        self.surroundings(body, clear=2 * blocks[1].font_size + blocks[0].weight)
        if self.chance(0.06):
            self.clutter(body)
        else:
            alike = [x for x in puzzles if (len(x) >= 12) == (rows == 3)]
            for k, place in enumerate(np.ndindex(copies)):
                panels = np.resize(
                    alike[k % len(alike)], (math.prod(shape) - 1 + count, *first.shape[1:])
                )
                self.puzzle(panels, blocks, [x + margins[:2] + pitch * place for x in corners])
        return Page(np.asarray(self.picture), self.cells, self.glyphs, self.side)

    def arranged(
        self, blocks: tuple[Block, Block], counts: tuple[int, int], where: str
    ) -> tuple[list[np.ndarray], np.ndarray]:
        rng, (matrix, choices) = self.rng, blocks
        corners = [block.corners(count) for block, count in zip(blocks, counts, strict=True)]
        sizes = [x.max(0) + block.size for x, block in zip(corners, blocks, strict=True)]
        axis, is_first = int(where in ("below", "above")), where in ("left", "above")
        apart = max(matrix.gaps[axis], 0) + matrix.weight + choices.weight
        apart += round(self.side * _spread(rng, 0.12, 1.6))
        if choices.place in (("left", "right"), ("above", "below"))[axis]:
            apart += 2 * choices.font_size
        self.room = apart if axis else self.side
        corners[not is_first][:, axis] += sizes[is_first][axis] + apart
        spare = sizes[0][1 - axis] - sizes[1][1 - axis]
        corners[1][:, 1 - axis] += round(spare * rng.choice((0, 0, 0.5, 0.5, 0.5, rng.random())))
        start = np.concatenate(corners).min(0)
        ends = [(x + block.size).max(0) for x, block in zip(corners, blocks, strict=True)]
        return [x - start for x in corners], np.max(ends, axis=0) - start

    def puzzle(self, panels: np.ndarray, blocks: Sequence[Block], corners: Sequence) -> None:
        rng, given = self.rng, len(corners[0]) - 1
        panels = _varied(panels, rng)
        is_filled = self.chance(0.03)
        groups = [panels[: given + is_filled], panels[given:]][: 1 if self.chance(0.02) else 2]
        for block, starts, own, role in zip(
            blocks, corners, groups, (GIVEN, CANDIDATE), strict=False
        ):
            jitter = rng.choice((0,) * 7 + (1, 2)) * (min(block.gaps) > 4)
            starts = starts + [[rng.randint(-jitter, jitter) for _ in "xy"] for _ in starts]
            boxes = [(*x, *(x + block.size)) for x in starts]
            whole = (*starts.min(0), *(starts + block.size).max(0))
            self.around(block, whole)
            marked = rng.randrange(len(own)) if role == CANDIDATE and self.chance(0.15) else -1
            for k, (box, panel) in enumerate(zip(boxes, own, strict=False)):
                self.cell(block, box, whole, panel, role)
                if k == marked:
                    self.ring(box)
            if len(own) < len(boxes):
                self.missing(block, boxes[-1], whole)
            if block.place:
                self.labels(block, boxes[: len(own)])

    # Drawing the cells.

    def cell(self, block: Block, box: Box, whole: Box, panel: np.ndarray | None, role: int) -> None:
        radius = 0 if block.frame not in ("round", "shadow") else block.side * block.line % 11 + 2
        radius = round(radius * block.side / 100)
        if block.frame == "shadow":
            for step in (5, 3, 1):
                tone = max(self.paper - 60 // (step + 1), 0)
                shadow = np.add(_grown(box, step * block.side / 130), (0, 1, 0, 2))
                self.draw.rounded_rectangle(_pixels(shadow), radius, tone)
        if block.card is not None:
            self.draw.rounded_rectangle(_pixels(box), radius, block.card)
        ground = self.paper if block.card is None else block.card
        inside = tuple(np.add(box, np.multiply(block.band, (1, 1, -1, -1))))
        start = np.add(inside[:2], block.padding)
        if panel is not None:
            self.paste(panel, start, block, ground)
        self.frame(block, box, whole, radius)

        own = (*start, *(start + block.side))
        edges = [block.frame != "none" or abs(ground - self.paper) > 5] * 4
        if block.frame == "ruled" and ground == self.paper:
            edges = [abs(a - b) > 3 for a, b in zip(box, whole, strict=True)]
        if block.frame == "none" and not max(block.gaps):
            edges = [False] * 4
        if not any(edges):
            inside = own
        edges = [edge and not band for edge, band in zip(edges, block.band, strict=True)]
        if block.is_opaque and ground < 248:
            inside, edges = (
                own,
                [panel is not None or (not any(block.padding) and x) for x in edges],
            )
        self.cells.append(Cell(inside, role, tuple(edges)))

    def paste(self, panel: np.ndarray, start: np.ndarray, block: Block, ground: int) -> None:
        ink = 255 - cv2.resize(panel, (block.side,) * 2, interpolation=cv2.INTER_AREA)
        if block.is_opaque:
            self.picture.paste(Image.fromarray(255 - ink), tuple(start))
        else:
            self.picture.paste(255 * (ground < 128), tuple(start), Image.fromarray(ink))

    def frame(self, block: Block, box: Box, whole: Box, radius: int) -> None:
        weight, line = block.weight, block.line
        outer = left, top, right, bottom = _grown(box, weight)
        if block.frame in ("solid", "round"):
            self.draw.rounded_rectangle(
                _pixels(outer), radius and radius + weight, None, line, weight
            )
        elif block.frame == "double":
            for step in (weight, weight // 3):
                self.draw.rectangle(_pixels(_grown(box, step)), None, line, weight // 3)
        elif block.frame == "ruled":
            if box[0] > whole[0] + 3:
                self.draw.rectangle(_pixels((left, whole[1], box[0], whole[3])), line)
            if box[1] > whole[1] + 3:
                self.draw.rectangle(_pixels((whole[0], top, whole[2], box[1])), line)
        elif block.frame == "dashed":
            dash = weight * (1 + line % 3) + line % 4
            for x in range(left, right - dash, 2 * dash):
                for y in (top, box[3]):
                    self.draw.rectangle(_pixels((x, y, x + dash, y + weight)), line)
            for y in range(top, bottom - dash, 2 * dash):
                for x in (left, box[2]):
                    self.draw.rectangle(_pixels((x, y, x + weight, y + dash)), line)

    def missing(self, block: Block, box: Box, whole: Box) -> None:
        rng = self.rng
        ground = self.paper if block.card is None else block.card
        own = block
        if self.chance(0.25):
            own = dataclasses.replace(own, card=_other_tone(rng, ground, 6, 160))
        if block.frame != "ruled" and self.chance(0.35):
            frame = rng.choice(("dashed", "dashed", "none", "round"))
            card = None if self.chance(0.3) else own.card
            own = dataclasses.replace(own, frame=frame, weight=max(block.weight, 1), card=card)
        self.cell(own, box, whole, None, MISSING)
        # Whatever shows of it, it is as large as its neighbour.
        step = block.corners(2)[1, 0]
        inside = tuple(np.add(self.cells[-2].box, (step, 0, step, 0)))
        self.cells[-1] = Cell(inside, MISSING, (False,) * 4)
        ground = self.paper if own.card is None else own.card
        x, y = np.reshape(self.cells[-1].box, (2, 2)).mean(0)
        mark, size = rng.choice(_MARKS), round(block.side * _spread(rng, 0.18, 0.85))
        if mark == "?" and self.chance(0.1):
            ground = self.pen(ground)
            self.draw.circle((x, y), min(0.7 * size, 0.45 * block.side), ground)
        pen = self.pen(ground) if self.chance(0.7) else _other_tone(rng, ground, 40)
        self.write(
            x,
            y,
            mark,
            max(8, min(size, block.side // (len(mark) or 1))),
            pen,
            mark[:1] * (mark == "?"),
        )

    def ring(self, box: Box) -> None:
        rng = self.rng
        outline = _pixels(_grown(box, self.length(-0.06, 0.15)))
        radius = self.length(0, 1) * self.chance(0.7)
        pen = _other_tone(rng, self.paper, 60)
        self.draw.rounded_rectangle(outline, radius, None, pen, max(1, self.length(0.01, 0.05)))

    def labels(self, block: Block, boxes: Sequence[Box]) -> None:
        rng, size, place = self.rng, block.font_size, block.place
        is_flat = place in ("above", "below") or any(block.band[1::2])
        form = rng.choice(_FORMS if is_flat and 5 * size < block.side else _FORMS[:-3])
        badge = rng.choice(("",) * 6 + ("ring", "disc", "disc", "square", "radio"))
        badge = "disc" if place == "on corner" or (place == "corner" and self.hard(0.3)) else badge
        form = "{}" if badge in ("ring", "disc", "square") else form
        (width, height), near = block.size, size * rng.uniform(0.6, 1.0)
        away = block.weight + size * rng.uniform(0.65, 1.15) + 0.15 * size * bool(badge)
        x = rng.choice((width / 2, width / 2, width / 2, 0.3 * size * len(form)))
        y = rng.choice((height / 2, height / 2, 0.6 * size, height - 0.6 * size))
        spots = {
            "above": (x, -away),
            "below": (x, height + away),
            "left": (-away - size / 5, y),
            "right": (width + away + size / 5, y),
            "corner": (
                rng.choice((near, near, width - near)),
                rng.choice((near, near, height - near)),
            ),
            "on corner": (rng.choice((0, 0, width)), 0),
        }
        left, top, _, bottom = block.band
        in_band = (left / 2, y) if left else (x + size / 2, top / 2 if top else height - bottom / 2)
        ground = self.paper
        if place in ("corner", "band") and block.card is not None:
            ground = block.card
        ground = 255 if place == "corner" and block.is_opaque else ground
        pen, series = self.pen(ground), rng.choice(_SERIES)
        fill = pen if self.chance(0.6) else _other_tone(rng, ground, 10, 80)
        radius, ink = size * rng.uniform(0.62, 0.95), self.pen(fill)
        for box, name in zip(boxes, series, strict=False):
            x, y = np.add(box[:2], spots.get(place, in_band))
            if badge == "ring":
                self.draw.circle((x, y), radius, None, pen, 1 + size // 16)
            elif badge == "radio" and is_flat:
                self.draw.circle((x - size * (0.5 + 0.3 * len(form)), y), size / 2.6, None, pen)
            elif badge in ("disc", "square"):
                corner = radius if badge == "disc" else size // 5
                self.draw.rounded_rectangle(_grown((x, y, x, y), radius), corner, fill)
            own = ink if badge in ("disc", "square") else pen
            self.write(x, y, form.format(name), size, own, name)

    def write(self, x: float, y: float, text: str, size: int, pen: int, name: str = "") -> None:
        font = _font(self.face, size)
        capital = -font.getbbox("H", anchor="ls")[1]
        left = x - font.getlength(text) / 2
        self.draw.text((left, y + capital / 2), text, pen, font, "ls")
        if name:
            before = font.getlength(text[: text.rindex(name)])
            self.glyphs.append(Glyph(name, left + before + font.getlength(name) / 2, y, capital))

    # Drawing all else.

    def around(self, block: Block, whole: Box) -> None:
        """Now and then, gives a block a border or a heading."""
        rng = self.rng
        reach = block.weight + (2 * block.font_size if block.place in _OUTSIDE else 0)
        is_ruled = block.frame == "ruled"
        if self.chance(0.3 if is_ruled or block.frame == "none" else 0.15):
            reach += self.length(0.02, 0.3 if self.room > self.side / 2 else 0.06)
            radius = self.length(0, 0.15) * self.chance(0.5)
            weight = max(1, self.length(0, 0.03))
            self.draw.rounded_rectangle(_grown(whole, reach), radius, None, block.line, weight)
        size = max(8, self.length(0.1, 0.3))
        if self.room > reach + 1.6 * size and self.chance(0.6):
            left = whole[0] + rng.choice((0, (whole[2] - whole[0]) * rng.random() / 2))
            spot, font = (left, whole[1] - reach - 0.4 * size), _font(self.face, size)
            self.draw.text(spot, self.words(rng.randint(1, 5)), self.pen(self.paper), font, "ls")

    def words(self, count: int) -> str:
        rng, letters = self.rng, string.ascii_lowercase + "aeiout" * 2 + "0123456789.,?"
        words = ("".join(rng.choices(letters, k=rng.randint(1, 8))) for _ in range(count))
        return " ".join(words).capitalize()

    def surroundings(self, body: Box, clear: int) -> None:
        left, top, right, bottom = _grown(body, clear + self.length(0.05, 0.5))
        width, height = self.picture.size
        margins = (0, 0, left, height), (right, 0, width, height)
        margins += (0, 0, width, top), (0, bottom, width, height)
        for margin in margins:
            if min(margin[2] - margin[0], margin[3] - margin[1]) > 12 and self.chance(0.7):
                self.clutter(margin)

    def clutter(self, box: Box) -> None:
        """Fills a box with text, buttons, tables and charts."""
        rng, (left, top, right, bottom) = self.rng, box
        page, own = self.picture, (right - left, bottom - top)
        ground = self.paper if self.chance(0.6) else _other_tone(rng, self.paper)
        draw = ImageDraw.Draw(part := Image.new("L", own, ground))
        y = self.length(0, 0.2)
        while y < own[1]:
            font = _font(self.face, max(8, self.length(0.07, 0.3)))
            x, pen = rng.randint(0, own[0] // 3), self.pen(ground)
            kind = rng.choice(("text", "text", "grid", "grid", "chart", "rule", "space"))
            if kind == "text":
                for _ in range(rng.randint(1, 5)):
                    draw.text((x, y), self.words(rng.randint(1, 12)), pen, font)
                    y += round(1.4 * font.size)
            elif kind == "grid":
                y = self.grid(draw, (x, y, *own), ground, font)
            elif kind == "chart":
                width, height = self.length(1, 3), self.length(0.6, 2)
                points = [(x + width * k / 9, y + height * rng.random()) for k in range(10)]
                draw.line(points, pen, rng.randint(1, 3))
                draw.rectangle((x, y, x + width, y + height), None, pen)
                y += height
            elif kind == "rule":
                draw.rectangle(
                    (x, y, own[0] - x, y + self.length(0, 0.1)), _other_tone(rng, ground)
                )
            y += self.length(0.05, 0.8)
        page.paste(part, (left, top))

    def grid(
        self, draw: ImageDraw.ImageDraw, box: Box, ground: int, font: ImageFont.FreeTypeFont
    ) -> int:
        """Draws a table, a keypad, a row of buttons or squared paper. Returns where it ends."""
        rng, (left, top, right, bottom) = self.rng, box
        height = max(font.size + 4, round(self.side * _spread(rng, 0.2, 1)))
        width = round(height * rng.choice((1, 1, rng.uniform(1, 4))))
        gap, radius = rng.choice(
            ((0, 0), (height // 6, 0), (height // 5, height // 6), (height // 4, height))
        )
        fill = _other_tone(rng, ground) if self.chance(0.4) else ground
        line, pen = _other_tone(rng, ground, 20), self.pen(fill)
        kind, rows = rng.choice(("", "number", "number", "word")), rng.choice((1, 1, 2, 3, 5, 9))
        for row, column in np.ndindex(rows, rng.randint(1, 9)):
            x, y = left + column * (width + gap), top + row * (height + gap)
            if x < right and y < bottom:
                draw.rounded_rectangle((x, y, x + width, y + height), radius, fill, line)
                text = {"": "", "number": str(rng.randint(1, 40)), "word": self.words(1)}[kind]
                text = text[: max(2, width // font.size)]
                draw.text((x + width / 2, y + height / 2), text, pen, font, "mm")
        return top + rows * (height + gap)


def _grown(box: Box, margin: float) -> Box:
    return box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin


def _pixels(box: Box) -> Box:
    """Pillow counts a box's last row and column in."""
    return box[0], box[1], max(box[2] - 1, box[0]), max(box[3] - 1, box[1])


def _varied(panels: np.ndarray, rng: Random) -> np.ndarray:
    """Gives the contents what the generators seldom draw: such as boards, bare lines and blanks."""
    panels, side = panels.copy(), panels.shape[-1]
    if rng.random() < 0.15:
        panels = np.stack(
            _boards(len(panels), side, rng)
            if rng.random() < 0.5
            else _sketches(len(panels), side, rng)
        )
    if rng.random() < 0.12:
        crop = round(side * rng.uniform(0.02, 0.1))
        panels = np.stack([cv2.resize(x[crop:-crop, crop:-crop], (side, side)) for x in panels])
    if rng.random() < 0.1:
        panels = np.stack([cv2.erode(x, np.ones((3, 3), np.uint8)) for x in panels])
    if rng.random() < 0.12:
        panels = np.uint8(255 - (255 - panels) * rng.uniform(0.3, 0.8))
    if rng.random() < 0.08:
        lines = np.linspace(0, side, rng.randint(3, 5), dtype=int)[1:-1]
        tone = rng.randint(200, 245)
        panels[:, lines], panels[:, :, lines] = (
            panels[:, lines].clip(0, tone),
            panels[:, :, lines].clip(0, tone),
        )
    if rng.random() < 0.1:
        panels[rng.randrange(len(panels))] = rng.choice((255, 255, 255, 0))
    return panels


def _boards(count: int, side: int, rng: Random) -> list[np.ndarray]:
    columns, rows = rng.choice(((2, 2), (3, 3), (3, 3), (3, 2), (4, 4)))
    pitch, weight = round(side * rng.uniform(0.55, 0.92) / columns), rng.randint(1, 4)
    gap, tones = rng.choice((0, 0, 3)), rng.choice(((255, 0), (255, 255, 128, 0)))
    panels = [np.full((side, side), 255, np.uint8) for _ in range(count)]
    for panel in panels:
        for place in np.ndindex(columns, rows):
            start = (side - pitch * np.array([columns, rows])) // 2 + pitch * np.array(place)
            cv2.rectangle(panel, start + gap, start + pitch - gap, rng.choice(tones), cv2.FILLED)
            cv2.rectangle(panel, start + gap, start + pitch - gap, 0, weight)
    return panels


def _sketches(count: int, side: int, rng: Random) -> list[np.ndarray]:
    nodes = np.linspace(-1, 1, rng.choice((3, 3, 5, 20))) * rng.uniform(0.25, 0.5) * side + side / 2
    weight, most = rng.randint(1, 6), rng.randint(2, 8)
    panels = [np.full((side, side), 255, np.uint8) for _ in range(count)]
    for panel in panels:
        for _ in range(rng.randint(1, most)):
            start, end = np.reshape(rng.choices(nodes, k=4), (2, 2)).astype(int)
            if rng.random() < 0.8:
                cv2.line(panel, start, end, 0, weight, cv2.LINE_AA)
            else:
                cv2.circle(
                    panel, (start + end) // 2, rng.randint(5, side // 4), 0, weight, cv2.LINE_AA
                )
    return panels
