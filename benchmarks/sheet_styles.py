"""Draws a whole puzzle as one picture, in a random style. It shares no code with the reader."""

import dataclasses
import io
import math
from pathlib import Path
from random import Random

import matplotlib
import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont

from scl_jax.core.geometry import CANDIDATES, CONTEXT, STANDARD

Color = tuple[int, int, int]
Box = tuple[int, int, int]  # The left, the top and the side of a panel.

SMALLEST, LARGEST = 48, 320  # Sides of a panel.
_FONTS = Path(matplotlib.get_data_path(), "fonts/ttf")
_FACES = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSerif", "DejaVuSansMono", "STIXGeneral", "cmr10")
_TITLES = ("Problem 108", "Which option completes the matrix?", "Question 3 of 60", "(a) Context")
_HEADINGS = ("Answer set", "Options", "Choose one of the following:", "(b) Candidates")
_FOOTERS = ("Figure 2: A sample problem from our dataset.", "Page 10", "Go on to the next page")
_LABELS = ("{letter}", "{letter}", "({small})", "{letter})", "{number}", "{index}", "No. {number}")
_WHITE, _BLACK = (255, 255, 255), (0, 0, 0)


@dataclasses.dataclass(frozen=True)
class Block:
    """How the matrix, or the candidates, are set out. Lengths are in pixels.

    Attributes:
      frame: `solid`, `round`, `dashed`, `inner` for lines between the panels only, or `none`.
      padding: From a panel to its frame's middle. Below half the weight, the frame covers some.
      label_place: `above`, `below`, `left`, `corner`, or nothing.
    """

    side: int
    columns: int
    frame: str
    weight: int
    padding: int
    gaps: tuple[int, int]
    label_place: str
    is_centred: bool

    @property
    def label_size(self) -> int:
        """The height of a label's font."""
        return max(9, self.side // (9 if self.label_place == "corner" else 6))

    def boxes(self, count: int) -> list[Box]:
        """Returns where each panel lies, from the first one's corner."""
        room = round(1.6 * self.label_size) + self.weight
        across, down = (self.side + 2 * self.padding + gap for gap in self.gaps)
        if self.label_place == "left":
            across += room
        if self.label_place in ("above", "below"):
            down += room
        boxes = []
        for row, column in (divmod(k, self.columns) for k in range(count)):
            absent = max((row + 1) * self.columns - count, 0) if self.is_centred else 0
            boxes.append((round((column + absent / 2) * across), row * down, self.side))
        return boxes


@dataclasses.dataclass(frozen=True)
class Sheet:
    """A picture's file, with what it shows."""

    data: bytes
    suffix: str
    shown: list[int]  # The problem's candidates, in reading order.
    has_frames: bool
    smallest_side: int


def draw_sheet(panels: np.ndarray, target: int, rng: Random) -> Sheet:
    """Returns a problem's picture. It keeps the right candidate, and three to seven others."""
    count = rng.choice((4, 5, 6, 6, 7, 8, 8, 8, 8, 8, 8, 8))
    shown = sorted([target, *rng.sample([k for k in range(CANDIDATES) if k != target], count - 1)])
    place = rng.choice(("below", "below", "below", "right", "right", "left"))
    matrix, choices = _blocks(rng, count, place)
    look = rng.choice(("white",) * 5 + ("tinted", "cards", "inverted", "night", "glass"))
    painter = _Painter(rng, look, matrix, choices, count, place)
    painter.paint(panels[:CONTEXT], panels[CONTEXT:][shown])
    picture = painter.picture
    if look == "inverted":
        picture = ImageChops.invert(picture)
    if look == "glass":
        ink = Image.new("RGBA", picture.size, rng.choice((_BLACK, _BLACK, _WHITE)))
        ink.putalpha(ImageChops.invert(picture.convert("L")))
        picture = ink
    elif rng.random() < 0.2:
        picture = _scanned(picture, rng.uniform(-3, 3), rng)
    elif rng.random() < 0.2:
        zoom = rng.uniform(max(0.6, SMALLEST / min(matrix.side, choices.side)), 1.4)
        size = round(picture.width * zoom), round(picture.height * zoom)
        picture = picture.resize(size, Image.Resampling.BICUBIC)
    kind = "png" if look == "glass" else rng.choice(("png", "png", "png", "jpeg", "jpeg", "webp"))
    picture.save(data := io.BytesIO(), kind, quality=rng.randint(50, 95), compress_level=1)
    has_frames = "none" not in (matrix.frame, choices.frame) or look in ("cards", "night")
    side = min(matrix.side, choices.side)
    return Sheet(data.getvalue(), f".{kind}", shown, has_frames, side)


def _blocks(rng: Random, count: int, place: str) -> tuple[Block, Block]:
    side = round(math.exp(rng.uniform(math.log(SMALLEST), math.log(LARGEST))))
    frames = ("solid",) * 7 + ("round", "dashed", "inner", "none", "none", "none")
    frame = rng.choice(frames)
    weight = max(1, round(side * rng.choice((0.003, 0.01, 0.01, 0.02, 0.03, 0.06))))
    paddings = (0, (weight + 1) // 2, (weight + 1) // 2, weight + round(side * rng.uniform(0, 0.1)))
    padding = max(rng.choice(paddings), (weight + 1) // 2 - side // 50)

    def gaps(frame: str) -> tuple[int, int]:
        if frame == "inner" or (frame == "solid" and rng.random() < 0.3):
            return 0, 0
        across = weight + round(side * rng.uniform(0.02, 0.4))
        return across, across if rng.random() < 0.7 else weight + round(side * rng.uniform(0, 0.3))

    numbered = "above" if rng.random() < 0.05 and frame != "inner" else ""
    matrix = Block(side, STANDARD.columns, frame, weight, padding, gaps(frame), numbered, False)
    own = side if rng.random() < 0.65 else max(SMALLEST, round(side * rng.uniform(0.55, 1.15)))
    frame = frame if rng.random() < 0.92 else rng.choice(frames)
    half = math.ceil(count / 2)
    columns = rng.choice((count, half, half, 4, 3) if place == "below" else (1, 2, 2, half, 4, 3))
    columns = max(columns, 2) if frame == "inner" and count > 4 else columns
    places = ("", "corner") if frame == "inner" else ("", "above", "below", "below", "left")
    label_place = "corner" if frame == "solid" and rng.random() < 0.1 else rng.choice(places)
    spacing = matrix.gaps if frame == matrix.frame and rng.random() < 0.6 else gaps(frame)
    is_centred = frame != "inner" and rng.random() < 0.5
    return matrix, Block(own, columns, frame, weight, padding, spacing, label_place, is_centred)


class _Painter:
    def __init__(
        self, rng: Random, look: str, matrix: Block, choices: Block, count: int, place: str
    ) -> None:
        self.rng, self.look, self.blocks = rng, look, (matrix, choices)
        self.face = str(_FONTS / f"{rng.choice(_FACES)}.ttf")
        self.text_size = max(10, round(matrix.side * rng.uniform(0.1, 0.28)))
        shade = rng.randint(195, 245)
        self.paper: Color = _WHITE
        if look in ("tinted", "cards"):
            self.paper = rng.choice(((shade,) * 3, (255, 245, shade), (shade, 235, 255)))
        self.paper = (25, 28, rng.randint(25, 70)) if look == "night" else self.paper
        self.pen = (230, 230, 230) if look == "night" else _BLACK
        self.line = rng.choice((self.pen, self.pen, (128,) * 3, (185,) * 3, (30, 90, 200)))
        self.boxes, size = self._arranged(count, place)
        self.picture = Image.new("RGB", size, self.paper)
        self.draw = ImageDraw.Draw(self.picture)

    def _arranged(self, count: int, place: str) -> tuple[list[np.ndarray], tuple[int, int]]:
        rng, (matrix, choices) = self.rng, self.blocks
        boxes = [np.array(matrix.boxes(STANDARD.cells)), np.array(choices.boxes(count))]
        sizes = [(x[:, :2] + x[:, 2:]).max(0) for x in boxes]
        self.rim = matrix.padding + matrix.weight + 2 * max(x.label_size for x in self.blocks)
        self.has_headings = rng.random() < 0.4
        headroom = 2 * self.text_size if self.has_headings else 0
        apart = self.rim + matrix.padding + matrix.weight + max(*matrix.gaps, matrix.side // 10)
        self.is_boxed = rng.random() < 0.15
        apart += round(matrix.side * rng.uniform(0, 0.6))
        if self.is_boxed:
            apart += self.rim
        along = int(place == "below")
        first, second = (1, 0) if place == "left" else (0, 1)
        boxes[second][:, along] += sizes[first][along] + apart + headroom * along
        spare = sizes[first][1 - along] - sizes[second][1 - along]
        boxes[second][:, 1 - along] += round(spare * rng.choice((0, 0.5, 0.5)))
        most = rng.choice((0, 0.3, 0.3, 1.5))
        left, top, right, bottom = (round(matrix.side * rng.uniform(0, most)) for _ in range(4))
        rim = self.rim + matrix.weight if self.is_boxed or self.has_headings else self.rim
        if not (most or self.is_boxed or self.has_headings or choices.label_place):
            rim = matrix.padding + matrix.weight // 2
        corner = np.concatenate(boxes)[:, :2].min(0) - (rim + left, rim + top + headroom)
        for own in boxes:
            own[:, :2] -= corner
        end = np.max([(x[:, :2] + x[:, 2:]).max(0) for x in boxes], axis=0)
        return boxes, (int(end[0]) + rim + right, int(end[1]) + rim + bottom + headroom)

    def paint(self, context: np.ndarray, candidates: np.ndarray) -> None:
        rng = self.rng
        resampling = rng.choice([Image.Resampling[x] for x in ("LANCZOS", "BICUBIC", "BILINEAR")])
        for block, boxes, panels, headings in zip(
            self.blocks, self.boxes, (context, candidates), (_TITLES, _HEADINGS), strict=True
        ):
            for (left, top, side), panel in zip(boxes.tolist(), panels, strict=False):
                tile = Image.fromarray(panel).resize((side, side), resampling).convert("RGB")
                if self.look == "tinted":
                    tile = ImageChops.multiply(tile, Image.new("RGB", tile.size, self.paper))
                if self.look in ("cards", "night"):
                    self.draw.rectangle(_around((left, top, side), block.padding), _WHITE)
                self.picture.paste(tile, (left, top))
            low, high = boxes[:, :2].min(0), (boxes[:, :2] + boxes[:, 2:]).max(0)
            self._frames(block, boxes[: len(panels)].tolist(), low, high)
            self._labels(block, boxes[: len(panels)].tolist())
            if self.is_boxed:
                self.draw.rectangle([*(low - self.rim), *(high + self.rim)], None, self.line, 2)
            if self.has_headings:
                spot = (low[0] + high[0]) / 2, low[1] - self.rim - self.text_size
                words = rng.choice(headings)
                size = min(self.text_size, max(8, round(1.7 * (high[0] - low[0]) / len(words))))
                self._write(spot, words, size)
        if self.has_headings:
            spot = self.picture.width / 2, self.picture.height - self.text_size
            self._write(spot, rng.choice(_FOOTERS), self.text_size * 2 // 3)
        self._missing_cell(self.blocks[0], tuple(self.boxes[0][STANDARD.missing].tolist()))

    def _missing_cell(self, block: Block, box: Box) -> None:
        left, top, side = box
        if self.rng.random() < 0.15:
            self.draw.rectangle(_around(box, -block.weight), (215, 215, 215))
        frame = self.rng.choice((block.frame, block.frame, block.frame, "dashed", "none"))
        if block.frame != "inner":
            self._frame(dataclasses.replace(block, frame=frame), box)
        if self.rng.random() < 0.65:
            size = round(side * self.rng.uniform(0.25, 0.8))
            self._write((left + side / 2, top + side / 2), "?", size)

    def _frames(self, block: Block, boxes: list[Box], low: np.ndarray, high: np.ndarray) -> None:
        for box in boxes:
            self._frame(block, box)
            left, top = box[0] - block.padding, box[1] - block.padding
            if block.frame == "inner" and box[0] > low[0]:
                self.draw.line((left, low[1], left, high[1]), self.line, block.weight)
            if block.frame == "inner" and box[1] > low[1]:
                self.draw.line((low[0], top, high[0], top), self.line, block.weight)

    def _frame(self, block: Block, box: Box) -> None:
        outer = _around(box, block.padding + block.weight // 2)
        if block.frame in ("solid", "round"):
            radius = block.side // 12 if block.frame == "round" else 0
            self.draw.rounded_rectangle(outer, radius, None, self.line, block.weight)
        elif block.frame == "dashed":
            left, top, right, bottom = _around(box, block.padding)
            dash = max(3, block.side // 25)
            for start in range(0, right - left, dash * 5 // 3):
                stop = min(start + dash - 1, right - left)
                for x, y in ((left, top), (right, bottom)):
                    self.draw.line((left + start, y, left + stop, y), self.line, block.weight)
                    self.draw.line((x, top + start, x, top + stop), self.line, block.weight)

    def _labels(self, block: Block, boxes: list[Box]) -> None:
        form = self.rng.choice(_LABELS[:2] if block.label_place in ("left", "corner") else _LABELS)
        size = block.label_size
        away = block.padding + block.weight + 0.75 * size
        for k, (left, top, side) in enumerate(boxes if block.label_place else ()):
            spot = {
                "above": (left + side / 2, top - away),
                "below": (left + side / 2, top + side + away),
                "left": (left - away, top + side / 2),
                "corner": (left + 0.6 * size + block.weight / 2, top + 0.7 * size),
            }[block.label_place]
            names = {"letter": "ABCDEFGH"[k], "small": "abcdefgh"[k], "number": k + 1, "index": k}
            is_inside = block.label_place == "corner"
            self._write(spot, form.format(**names), size, _BLACK if is_inside else None)

    def _write(
        self, spot: tuple[float, float], text: str, size: int, pen: Color | None = None
    ) -> None:
        self.draw.text(spot, text, pen or self.pen, ImageFont.truetype(self.face, size), "mm")


def _around(box: Box, margin: int) -> tuple[int, int, int, int]:
    left, top, side = box
    return left - margin, top - margin, left + side + margin - 1, top + side + margin - 1


def _scanned(picture: Image.Image, tilt: float, rng: Random) -> Image.Image:
    fill = rng.choice((picture.getpixel((0, 0)), _WHITE))
    picture = picture.rotate(tilt, Image.Resampling.BICUBIC, expand=True, fillcolor=fill)
    picture = picture.filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.5)))
    light = np.linspace(1, rng.uniform(0.88, 1), picture.width)[None, :, None]
    noise = np.random.default_rng(rng.getrandbits(32)).normal(size=(*picture.size[::-1], 1))
    worn = np.asarray(picture) * light + rng.uniform(0, 5) * noise
    return Image.fromarray(worn.clip(0, 255).astype(np.uint8))
