"""Held-out pictures without a puzzle, many of them with grids that could be taken for one."""

import calendar
from collections.abc import Iterator
from random import Random

import numpy as np
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

_WORDS = ("the", "total", "of", "sales", "rose", "in", "north", "region", "and", "cost", "report")
_PAPERS = ("white", "white", "#fdf6e3", "#eef2f7")
_COLOURS = ("#1a73e8", "#d9480f", "#2e7d32", "#6a3fc8", "#333333")


def draw_others(seed: int, count: int) -> Iterator[Image.Image]:
    """Yields RGB pictures. The kinds take turns, and picture k depends only on the seed and k."""
    kinds = (_charts, _table, _text, _squared, _calendar, _charts, _sudoku, _keypad, _icons, _board)
    for number in range(count):
        yield kinds[number % len(kinds)](Random(f"others/{seed}/{number}"))


def _font(size: int, family: str = "DejaVu Sans") -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_manager.findfont(family), size)


def _charts(rng: Random) -> Image.Image:
    rows, columns = rng.choice(((1, 1), (1, 2), (2, 2), (2, 3), (3, 3), (3, 4)))
    figure = Figure((2 + 2 * columns, 1.5 + 2 * rows), dpi=rng.randint(70, 110))
    noise, kind = np.random.default_rng(rng.getrandbits(64)), rng.randrange(5)
    for axes in figure.subplots(rows, columns, squeeze=False).flat:
        if kind == 0:
            axes.plot(noise.normal(size=(40, 3)).cumsum(0))
        elif kind == 1:
            axes.bar(range(5), noise.random(5), color=rng.choice(_COLOURS))
        elif kind == 2:
            axes.scatter(*noise.normal(size=(2, 60)), s=10)
        elif kind == 3:
            axes.imshow(noise.random((8, 8)))
        else:
            axes.pie(noise.random(4) + 0.1, labels=rng.sample(_WORDS, 4))
    figure.suptitle(" ".join(rng.sample(_WORDS, 4)).capitalize())
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _cells(
    rng: Random, title: str, texts: list[str], across: int, size: tuple[int, int], gap: int = 0
) -> Image.Image:
    """Draws texts in a titled grid: ruled, or as rounded keys if there is a gap."""
    (width, height), margin, down = size, rng.randint(50, 110), -(-len(texts) // across)
    whole = (2 * margin + across * (width + gap), 2 * margin + down * (height + gap))
    picture, ink = Image.new("RGB", whole, rng.choice(_PAPERS)), rng.choice(_COLOURS)
    draw, font, line = ImageDraw.Draw(picture), _font(height // 2), rng.randint(1, 2)
    draw.text((margin, margin - 36), title, "black", _font(22))
    for k, text in enumerate(texts):
        x, y = margin + k % across * (width + gap), margin + k // across * (height + gap)
        draw.rounded_rectangle((x, y, x + width, y + height), gap, outline=ink, width=line)
        draw.text((x + width / 2, y + height / 2), text, "#222", font, anchor="mm")
    return picture


def _table(rng: Random) -> Image.Image:
    across = rng.randint(3, 7)
    numbers = [f"{rng.uniform(0, 500):.1f}" for _ in range(across * rng.randint(3, 14))]
    return _cells(rng, "Table 1", rng.sample(_WORDS, across) + numbers, across, (120, 34))


def _text(rng: Random) -> Image.Image:
    picture, size = Image.new("RGB", (800, 1000), rng.choice(_PAPERS)), rng.randint(13, 22)
    draw, font = ImageDraw.Draw(picture), _font(size, rng.choice(("DejaVu Sans", "DejaVu Serif")))
    for y in range(60, 930, size * 3 // 2):
        if rng.random() < 0.88:
            draw.text((60, y), " ".join(rng.choices(_WORDS, k=220 // size)), "#111", font)
    return picture


def _squared(rng: Random) -> Image.Image:
    side = rng.randint(18, 70)
    return _cells(rng, "", [""] * (600 // side) * (800 // side), 600 // side, (side, side))


def _calendar(rng: Random) -> Image.Image:
    year, month, side = rng.randint(2000, 2040), rng.randint(1, 12), rng.randint(50, 100)
    days = [str(day or "") for week in calendar.monthcalendar(year, month) for day in week]
    title = f"{calendar.month_name[month]} {year}"
    return _cells(rng, title, [*"MTWTFSS", *days], 7, (side, side), rng.choice((0, 0, 6)))


def _sudoku(rng: Random) -> Image.Image:
    digits, side = rng.sample("123456789", 9), rng.randint(40, 75)
    solved = [digits[(3 * row + row // 3 + k) % 9] for row in range(9) for k in range(9)]
    return _cells(rng, "Sudoku", [d * (rng.random() < 0.4) for d in solved], 9, (side, side))


def _keypad(rng: Random) -> Image.Image:
    keys, across = rng.choice((("123456789*0#", 3), ("789÷456*123-0.=+", 4)))
    side = rng.randint(60, 120)
    return _cells(rng, "Enter a number", list(keys), across, (side, side), rng.randint(8, 24))


def _icons(rng: Random) -> Image.Image:
    across, side = rng.randint(3, 6), rng.randint(60, 110)
    icons = rng.sample("☀☁☂☃★☎☑☕☘☠☢☮☯☺♠♣♥♦♪♫♻⚑⚓⚖⚙⚠✂✈✉✎", across * rng.randint(3, 5))
    return _cells(rng, "Choose an icon", icons, across, (side, side), rng.randint(8, 24))


def _board(rng: Random) -> Image.Image:
    across, pieces, side = rng.choice(((3, "XO ", 130), (8, "♔♖♙♟♞♜" + " " * 14, 64)))
    return _cells(rng, "Your move", rng.choices(pieces, k=across**2), across, (side, side))
