"""Turns generated pages into the examples from which the reader's three networks learn."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

import cv2
import matplotlib
import numpy as np
from page_contents import contents
from page_styles import Glyph, Page, draw_page
from safetensors.numpy import load_file, save

from scl_jax.files.writing import write_file
from scl_jax.pages import networks
from scl_jax.pages.networks import GLYPH_HEIGHTS, GLYPH_STRIDE, GLYPH_WINDOW, GLYPHS, STRIDE
from scl_jax.pages.plane import UNIT, corners_of, mapped, square_to, strips_of, view_of

Arrays = dict[str, np.ndarray]

_SEED = 7_000  # Of the contents. No benchmark uses it.
_PAGES_IN_SHARD, _PUZZLES_IN_SHARD, _FIRST_HARD_SHARD = 500, 160, 1000
_STORED_SIDE, _CROP = 56, 256  # Of a stored page's cells, and of what the locator trains on.
_MATPLOTLIB_FONTS = ("DejaVuS*", "STIXGeneral*", "cm[rb]10*", "cmss10*", "cmtt10*")
_NO_LETTERS = ("Display", "Symbols", "D050000L", "Z003")
_CORE, _RIM = 0.3, 0.42  # In sides from its centre: what is a cell's, and what is left open.


def prepare(
    folder: Path, pages: int, font_folders: Sequence[Path], is_hard: bool = False
) -> list[Path]:
    """Draws the shards that the folder lacks, and returns all."""
    own = Path(matplotlib.get_data_path(), "fonts/ttf")
    fonts = [x for pattern in _MATPLOTLIB_FONTS for x in own.glob(pattern)]
    fonts += [x for other in font_folders for x in other.rglob("*.[ot]tf")]
    fonts = sorted(x for x in fonts if not any(word in x.name for word in _NO_LETTERS))
    fonts += 2 * [x for x in fonts if "Ital" not in x.name and "Obli" not in x.name]
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for number, start in enumerate(range(0, pages, _PAGES_IN_SHARD)):
        number += _FIRST_HARD_SHARD * is_hard
        paths.append(path := folder / f"pages-{number}.safetensors")
        if not path.exists():
            write_file(path, save(_shard(number, min(pages - start, _PAGES_IN_SHARD), fonts)))
    return paths


def _shard(number: int, count: int, fonts: Sequence[Path]) -> Arrays:
    rng, puzzles = Random(number), []
    for k in range(min(count, _PUZZLES_IN_SHARD)):
        own = contents(_SEED, number * _PUZZLES_IN_SHARD + k)
        panels = np.concatenate([own.context, own.candidates])
        puzzles.append(np.stack([cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) for x in panels]))
    arrays, strips, windows = {}, [], []
    for k in range(count):
        page = draw_page(rng, rng.choices(puzzles, k=8), fonts, number >= _FIRST_HARD_SHARD)
        zoom = min(_STORED_SIDE / page.side, 1)
        small = cv2.resize(page.grey, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
        cells = [(*np.multiply(x.box, zoom), x.role) for x in page.cells]
        arrays |= {f"page/{k}": small, f"cells/{k}": np.array(cells, np.float32).reshape(-1, 5)}
        page = page._replace(grey=_worn(page.grey, rng))
        strips += _strips(page, rng)
        windows += _windows(page, rng)
    for name, rows in (("strips", strips), ("windows", windows)):
        greys, *labels = zip(*rows, strict=True)
        arrays |= {name: np.stack(greys), f"{name}/labels": np.float32(labels).T.copy()}
    return arrays


def _worn(grey: np.ndarray, rng: Random, strength: float = 1) -> np.ndarray:
    """Leaves half of the pictures clean, and treats the others as a camera or a scanner might."""
    if rng.random() < 0.5:
        return grey
    noise = np.random.default_rng(rng.getrandbits(32))
    light = np.float32(noise.uniform(1 - 0.4 * rng.random(), 1, (rng.randint(2, 4),) * 2))
    light = cv2.resize(light, grey.shape[::-1]) * rng.choice((1, rng.uniform(0.6, 1)))
    values = cv2.GaussianBlur(grey, (0, 0), rng.uniform(0.1, 1.1 * strength)) * light + rng.uniform(
        0, 25
    )
    values += rng.uniform(0, 2.5 * strength) ** 2 * noise.standard_normal(grey.shape, np.float32)
    quality = cv2.IMWRITE_JPEG_QUALITY, round(100 - 60 * strength * rng.random())
    return cv2.imdecode(cv2.imencode(".jpg", np.uint8(values.clip(0, 255)), quality)[1], 0)


def _strips(page: Page, rng: Random) -> Iterator[tuple]:
    """Yields strips along cells that are a little out of place, and where their edges are."""
    cells = [cell for cell in page.cells if cell.role != networks.MISSING]
    noise = np.random.default_rng(rng.getrandbits(32))
    for cell in rng.sample(cells, min(len(cells), 12)):
        true = corners_of(np.array([cell.box], float))[0]
        error = page.side * rng.choice((0.01, 0.025, 0.04))
        box = cell.box + noise.normal(0, error, 4)
        corners = corners_of(box[None])[0] + noise.normal(0, error / 4, (4, 2))
        strips, points = strips_of(page.grey, corners[None])
        for side, (strip, ends) in enumerate(zip(strips[0], points[0], strict=True)):
            axis = side % 2  # The sides are the left, the top, the right and the bottom.
            outer, inner = ends[..., axis].T
            rows = (true[side // 2 * 2, axis] - outer) / (inner - outer) * networks.STRIP_ROWS
            is_seen = cell.edges[side] and 1 < rows.min() <= rows.max() < networks.STRIP_ROWS - 1
            yield strip, is_seen, *rows


def _windows(page: Page, rng: Random) -> Iterator[tuple]:
    """Yields windows on each glyph, beside it, and anywhere near a cell."""
    least, most = GLYPH_HEIGHTS

    def window(glyph: Glyph, height: float, miss: float) -> tuple:
        zoom = height / glyph.height
        x, y = (at + rng.uniform(-miss, miss) / zoom for at in (glyph.x, glyph.y))
        corners = (UNIT - 0.5) * GLYPH_WINDOW / zoom * (rng.uniform(0.88, 1.12), 1) + (x, y)
        corners += [[rng.gauss(0, 0.3 / zoom) for _ in "xy"] for _ in corners]
        grey = view_of(page.grey, corners, (GLYPH_WINDOW,) * 2)
        gaps = [max(abs(other.x - x), abs(other.y - y)) * zoom for other in page.glyphs]
        if min(gaps, default=math.inf) > GLYPH_STRIDE + 0.5:
            return grey, 0, 0
        nearest = page.glyphs[np.argmin(gaps)]
        return grey, GLYPHS.index(nearest.text), math.log(nearest.height * zoom / least)

    def heights() -> float:
        return math.exp(rng.uniform(math.log(0.92 * least), math.log(1.1 * most)))

    for glyph in page.glyphs:
        for miss in (GLYPH_STRIDE * 0.7,) * 3 + (GLYPH_WINDOW / 2,):
            yield window(glyph, heights(), miss)
    for cell in page.cells:
        x, y = np.reshape(cell.box, (2, 2)).mean(0)
        yield window(Glyph(" ", x, y, page.side), 2 ** rng.uniform(4, 8), 2 ** rng.uniform(0, 7))


def _loaded(shards: Sequence[Path], name: str) -> list[np.ndarray]:
    keys = name, f"{name}/labels"
    parts = [[arrays[key] for key in keys] for arrays in map(load_file, shards)]
    return [np.concatenate(x) for x in zip(*parts, strict=True)]


def edge_batches(shards: Sequence[Path], rng: Random, size: int = 512) -> Iterator[Arrays]:
    """Every other batch is mirrored along the side."""
    strips, labels = _loaded(shards, "strips")
    noise = np.random.default_rng(rng.getrandbits(32))
    while True:
        rows, way = noise.integers(len(strips), size=size), rng.choice((1, -1))
        pixels = networks.inputs_of(strips[rows, :, ::way])
        yield {"pixels": pixels, "is_seen": labels[rows, 0], "edge": labels[rows, 1:][:, ::way]}


def glyph_batches(shards: Sequence[Path], rng: Random, size: int = 256) -> Iterator[Arrays]:
    """A tenth of the windows are inverted."""
    windows, labels = _loaded(shards, "windows")
    noise = np.random.default_rng(rng.getrandbits(32))
    while True:
        rows = noise.integers(len(windows), size=size)
        greys, (glyph, height) = windows[rows], labels[rows].T
        greys[: size // 10] ^= 255
        yield {"pixels": networks.inputs_of(greys), "glyph": np.int32(glyph), "height": height}


def cell_batches(shards: Sequence[Path], rng: Random, size: int = 16) -> Iterator[Arrays]:
    """Each page is seen anew every time: whole or in part, flat or at a slant."""
    pages = [
        (arrays[name], arrays[name.replace("page", "cells")])
        for arrays in map(load_file, shards)
        for name in sorted(arrays)
        if name.startswith("page/")
    ]
    while True:
        views = [_view(*page, rng) for page in rng.choices(pages, k=size)]
        greys, role, counts, cell, share = map(np.stack, zip(*views, strict=True))
        pixels = networks.inputs_of(greys)
        yield {"pixels": pixels, "role": role, "counts": counts, "cell": cell, "share": share}


def _view(grey: np.ndarray, cells: np.ndarray, rng: Random) -> tuple[np.ndarray, ...]:
    size = np.array(grey.shape[::-1])
    side = np.mean(cells[0, 2:4] - cells[0, :2]) if len(cells) else _STORED_SIDE
    is_whole = rng.random() < 0.5
    slant = (rng.random() < 0.5) * (1 if is_whole else 0.15)
    if is_whole:
        zoom = _CROP / size.max() * rng.choice((1, 1, rng.uniform(0.6, 1.1)))
        zoom = max(zoom, 12 / side)
    else:
        zoom = rng.uniform(27, 38) / side
    centre = size / 2
    if len(cells) and zoom * size.max() > _CROP:
        centre = (cells[:, :2].min(0) + cells[:, 2:4].max(0)) / 2
        spare = (np.ptp(cells[:, :4].reshape(-1, 2), axis=0) + side - _CROP / zoom).clip(0)
        centre += spare * (rng.uniform(-0.5, 0.5), rng.uniform(-0.5, 0.5))
    spare = (_CROP - zoom * size).clip(24)
    middle = _CROP / 2 + spare * (rng.uniform(-0.5, 0.5), rng.uniform(-0.5, 0.5))

    turn, tilt = rng.gauss(0, 0.1 * slant), rng.uniform(0, 0.6 * slant)
    way = np.exp(1j * rng.uniform(0, 2 * math.pi))
    points = ((UNIT * size - centre) * zoom) @ (1, 1j) / way
    depth = 1 + (points.real * math.sin(tilt) / (_CROP * rng.uniform(0.9, 2.5))).clip(-0.4, 0.4)
    points = (points.real * math.cos(tilt) + 1j * points.imag) / depth * way * np.exp(1j * turn)
    to_view = square_to(np.c_[points.real, points.imag] + middle) / (*size, 1)

    desk = rng.randint(0, 255) if is_whole and rng.random() < 0.6 * slant + 0.1 else None
    view = view_of(grey, mapped(np.linalg.inv(to_view), UNIT * _CROP), (_CROP, _CROP), desk)
    return _worn(view, rng, strength=0.6), *_targets(cells, to_view)


def _targets(cells: np.ndarray, to_view: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns each place's role, whether that counts, its cell, and its share of that cell."""
    count = _CROP // STRIDE
    places = np.moveaxis(np.indices((count, count))[::-1], 0, -1) + 0.5
    role, counts = np.zeros((count, count), np.int32), np.ones((count, count), np.float32)
    cell, share = np.zeros((count, count, 6), np.float32), np.zeros((count, count), np.float32)
    if not len(cells):
        return role, counts, cell, share
    corners = mapped(to_view, corners_of(cells[:, :4])) / STRIDE
    centres = corners.mean(1)
    across, down = ((UNIT[:, axis] - 0.5) @ corners for axis in (0, 1))
    offsets = centres[:, None, None] - places
    to_cell = np.linalg.inv(np.stack([across, down], axis=1))
    distances = abs(offsets @ to_cell[:, None]).max(-1)
    owner, distance = distances.argmin(0), distances.min(0)
    offset = np.take_along_axis(offsets, owner[None, ..., None], axis=0)[0]
    is_core = (distance < _CORE) | (abs(offset).max(-1) <= 0.5)
    role[is_core] = cells[owner[is_core], 4]
    counts[~is_core & (distance < _RIM)] = 0
    slopes = across[:, 1] / across[:, 0], down[:, 0] / down[:, 1]
    shapes = np.log(across[:, 0]), np.log(down[:, 1]), *slopes
    cell[...] = np.concatenate([offset, np.stack(shapes, axis=1)[owner]], axis=-1)
    share[is_core] = 1 / np.bincount(owner[is_core])[owner[is_core]]
    return role, counts, cell, share
