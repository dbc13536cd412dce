"""Items for print, as true vectors: one as an SVG file, or many as a PDF booklet with its key.

Lengths are in points, and heights count from the top of the page.
"""

import contextlib
import io
import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from data_builders.figures.drawing import Painter
from data_builders.figures.item import Item
from data_builders.figures.words import fault_in_words, rules_in_words
from scl_jax.core.geometry import Geometry
from scl_jax.core.puzzle import label_of
from scl_jax.files.typesetting import printable

_A4, _MARGIN = (595.0, 842.0), 56.0  # The margin also leaves room for printing on US Letter.
_HEADER = 34.0
_SVG_SIDE, _LARGEST_SIDE = 96.0, 125.0  # Of a panel.
# As fractions of a panel's side.
_GAP, _BELOW_MATRIX, _LETTER_ROOM = 0.09, 0.5, 0.3
_GREY = "#666666"

_KEY_TEXT, _KEY_LINE, _KEY_INDENT, _KEY_CHARACTERS, _KEY_PANEL = 8.5, 11.5, 62.0, 84, 46.0
_ANSWER_LINE, _ANSWER_COLUMN = 24.0, 120.0

_INSTRUCTIONS = (
    "Each page shows a pattern of pictures, of which the last is missing. Look at how the pictures "
    "change along the rows, down the columns and along the diagonals. Then choose the lettered "
    "picture that completes the pattern. Exactly one does. Write its letter beside the item's "
    "number."
)
_STYLE: Any = ["default", {"pdf.fonttype": 42, "svg.hashsalt": "scl-jax", "text.parse_math": False}]


class _Panel(Artist):
    """Lets Matplotlib call the painter that also makes the pixels."""

    def __init__(self, painter: Painter, levels: list[int], centre: complex, half: float) -> None:
        super().__init__()
        self._painter, self._arguments = painter, (levels, centre, half)

    def draw(self, renderer: Any) -> None:
        self._painter.paint(renderer, *self._arguments)


class Page:
    """A Matplotlib figure whose unit is the point."""

    def __init__(self, width: float, height: float) -> None:
        self.width, self.height = width, height
        self.figure = Figure((width / 72, height / 72), dpi=72)

    def text(self, left: float, top: float, text: str, size: float, **options: Any) -> None:
        """Writes text, which is centred on `top` unless `va` says otherwise."""
        options.setdefault("va", "center_baseline")
        self.figure.text(left / self.width, 1 - top / self.height, text, size=size, **options)

    def frame(self, left: float, top: float, width: float, height: float, **options: Any) -> None:
        """Draws a rectangle."""
        corner = left, self.height - top - height
        options = {"fill": False, "linewidth": 0.8, "transform": None} | options
        self.figure.add_artist(Rectangle(corner, width, height, **options))

    def panel(
        self, painter: Painter, levels: list[int], left: float, top: float, side: float
    ) -> None:
        """Draws one panel in its frame."""
        centre = complex(left + side / 2, self.height - top - side / 2)
        self.figure.add_artist(_Panel(painter, levels, centre, side / 2))
        self.frame(left, top, side, side)

    def item(self, item: Item, top: float, side: float) -> None:
        """Draws the matrix, with the lettered candidates below it."""
        geometry, pitch = item.geometry, side * (1 + _GAP)

        def grid(count: int, columns: int, top: float, down: float) -> list[tuple[float, float]]:
            corners = []
            for row, start in enumerate(range(0, count, columns)):
                length = min(columns, count - start)
                left = (self.width - length * pitch + side * _GAP) / 2
                corners += [(left + k * pitch, top + row * down) for k in range(length)]
            return corners

        *context, (left, last) = grid(geometry.cells, geometry.columns, top, pitch)
        first, edge = context[0][0], side * _GAP
        width, height = left + side - first + 2 * edge, last + side - top + 2 * edge
        self.frame(first - edge, top - edge, width, height, linewidth=1.8)
        self.frame(left, last, side, side, linestyle=(0, (4, 3)))
        self.text(left + side / 2, last + side / 2, "?", 0.4 * side, ha="center", color=_GREY)
        below, down = last + side * (1 + _BELOW_MATRIX), side * (1 + _LETTER_ROOM)
        candidates = grid(geometry.candidates, _candidates_across(geometry), below, down)
        painter = Painter(item)
        for levels, corner in zip(item.levels.tolist(), context + candidates, strict=True):
            self.panel(painter, levels, *corner, side)
        for index, (x, y) in enumerate(candidates):
            middle = y + side * (1 + _LETTER_ROOM / 2.2)
            self.text(x + side / 2, middle, label_of(index), 0.13 * side, ha="center")


def _candidates_across(geometry: Geometry) -> int:
    is_one_row = geometry.candidates <= max(geometry.columns, 4)
    return geometry.candidates if is_one_row else math.ceil(geometry.candidates / 2)


def _extent(geometry: Geometry) -> tuple[float, float]:
    """Returns an item's width and height, in a panel's sides."""
    across = _candidates_across(geometry)
    width = max(geometry.columns, across) * (1 + _GAP) - _GAP
    candidates = math.ceil(geometry.candidates / across) * (1 + _LETTER_ROOM)
    return width, geometry.rows * (1 + _GAP) - _GAP + _BELOW_MATRIX + candidates


def as_svg(item: Item) -> bytes:
    """Returns the file of one item. Nothing in it gives the answer away."""
    width, height = (_SVG_SIDE * (x + 4 * _GAP) for x in _extent(item.geometry))
    file = io.BytesIO()
    with matplotlib.style.context(_STYLE):
        page = Page(width, height)
        page.item(item, 2 * _GAP * _SVG_SIDE, _SVG_SIDE)
        page.figure.savefig(file, format="svg", metadata={"Date": None, "Creator": "scl-jax"})
    return file.getvalue()


def as_pdf(*parts: Iterable[Page]) -> bytes:
    """Returns one file of the pages that `booklet` and `key` yield."""
    file = io.BytesIO()
    about = {"Title": "Matrix reasoning", "Creator": "scl-jax", "CreationDate": None}
    with (
        matplotlib.style.context(_STYLE),
        contextlib.closing(PdfPages(file, metadata=about)) as pdf,
    ):
        for pages in parts:
            for page in pages:
                pdf.savefig(page.figure)
    return file.getvalue()


def booklet(items: Mapping[str, Item]) -> Iterator[Page]:
    """Yields the instructions with the answer sheet, and then a page for each item, by its id."""
    yield from _answer_sheets(len(items))
    for number, item in enumerate(items.values(), 1):
        width, height = _extent(item.geometry)
        page = Page(*(_A4 if width < 1.2 * height else _A4[::-1]))
        room = page.height - 2 * _MARGIN - _HEADER
        side = min((page.width - 2 * _MARGIN) / width, room / height, _LARGEST_SIDE)
        page.text(_MARGIN, _MARGIN, str(number), 20, weight="bold")
        page.item(item, _MARGIN + _HEADER + (room - side * height) / 3, side)
        yield page


def _answer_sheets(count: int) -> Iterator[Page]:
    page, top, first = Page(*_A4), _MARGIN + 210, 0
    page.text(_MARGIN, _MARGIN + 20, "Matrix reasoning", 26, weight="bold")
    instructions = textwrap.fill(_INSTRUCTIONS, 76)
    page.text(_MARGIN, _MARGIN + 60, instructions, 11.5, va="top", linespacing=1.5)
    for left, field, length in ((_MARGIN, "Name", 240), (_MARGIN + 310, "Date", 120)):
        page.text(left, top - 40, field, 11.5)
        page.frame(left + 42, top - 33, length, 0, linewidth=0.5)
    while first < count:
        columns = int((page.width - 2 * _MARGIN) // _ANSWER_COLUMN)
        rows = int((page.height - _MARGIN - top) // _ANSWER_LINE)
        rows = min(rows, max(math.ceil((count - first) / columns), 10))
        for place in range(min(rows * columns, count - first)):
            x = _MARGIN + 24 + place // rows * _ANSWER_COLUMN
            y = top + place % rows * _ANSWER_LINE
            page.text(x, y + 9, str(first + place + 1), 10.5, ha="right")
            page.frame(x + 8, y, 34, 18, linewidth=0.5)
        yield page
        page, top, first = Page(*_A4), _MARGIN, first + rows * columns


def key(items: Mapping[str, Item], source: str) -> Iterator[Page]:
    """Yields pages with each item's answer, its rules, and the fault of each other candidate."""
    page = Page(*_A4)
    page.text(_MARGIN, _MARGIN, "Key", 20, weight="bold")
    note = f"These are {printable(source)}. They have no norms. What no rule names stays the same."
    lines = textwrap.wrap(note, _KEY_CHARACTERS + 12)
    top = _write(page, _MARGIN, _MARGIN + 22, lines, color=_GREY) + _KEY_LINE
    for number, (name, item) in enumerate(items.items(), 1):
        rules = [line for text in rules_in_words(item) for line in _wrapped(text)]
        faults = {k: _wrapped(fault_in_words(item, k)) for k in range(item.geometry.candidates)}
        height = _KEY_LINE * (len(rules) + sum(map(len, faults.values())) + 2)
        if top + height > page.height - _MARGIN:
            yield page
            page, top = Page(*_A4), _MARGIN
        left = _MARGIN + _KEY_INDENT
        page.panel(Painter(item), item.answer.tolist(), _MARGIN, top - 4, _KEY_PANEL)
        page.text(left, top, f"Item {number}: {label_of(item.target)}", 10.5, weight="bold")
        page.text(page.width - _MARGIN, top, name, _KEY_TEXT, ha="right", color=_GREY)
        top = _write(page, left, top + 1.4 * _KEY_LINE, rules) + 0.3 * _KEY_LINE
        for candidate, lines in faults.items():
            if lines:
                page.text(left, top, label_of(candidate), _KEY_TEXT, weight="bold", color=_GREY)
                top = _write(page, left + 13, top, lines, color=_GREY)
        top += 1.4 * _KEY_LINE
    yield page


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(printable(text), _KEY_CHARACTERS)


def _write(page: Page, left: float, top: float, lines: list[str], **options: Any) -> float:
    """Returns where the next line goes."""
    for index, line in enumerate(lines):
        page.text(left, top + index * _KEY_LINE, line, _KEY_TEXT, **options)
    return top + len(lines) * _KEY_LINE
