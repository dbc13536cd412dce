"""The panels of a puzzle are found in a picture of all of it. No model takes part."""

import io
from random import Random

import cv2
import numpy as np
import pytest
from matplotlib.figure import Figure
from page_contents import contents
from PIL import Image, ImageDraw, ImageFont, ImageOps
from plain_sheets import problem_of, sheet
from sheet_styles import draw_sheet

from data_builders.raven.layouts import LAYOUTS
from scl_jax import Geometry, UserError
from scl_jax.core.puzzle import INVERTED
from scl_jax.data import pictures as own_pictures
from scl_jax.files.pictures import picture_of
from scl_jax.pages.sheets import read_sheet

NAMES = [layout.name for layout in LAYOUTS]
BELOW, CORNER = (0.5, 1.14), (0.09, 0.1)
STYLES = {
    "thin frames": {"frame": 1},
    "heavy frames": {"frame": 7, "gap": 20},
    "shared borders": {"gap": 0},
    "no frames": {"frame": 0, "gap": 30, "label": BELOW},
    "the smallest panels": {"side": 48, "frame": 1, "gap": 5},
    "large panels": {"side": 500, "gap": 60, "frame": 4},
    "one row": {"columns": 8, "label": BELOW, "mark": ""},
    "to the right": {"place": "right", "columns": 2},
    "to the left, like a second matrix": {"place": "left", "columns": 3},
    "smaller candidates": {"side": 130, "own": 80, "label": BELOW},
}


def found_in(picture):
    (puzzle,) = read_sheet(picture_of(picture), "page")
    return puzzle


def ink_in_blocks(panels):
    """What a panel shows, so coarsely that a small shift or zoom does not matter."""
    return (255 - panels.reshape(len(panels), 4, 40, 4, 40)).mean((2, 4))


def assert_shows(found, panels):
    assert len(found.panels) == len(panels)
    assert abs(ink_in_blocks(found.greys) - ink_in_blocks(panels)).mean((1, 2)).max() < 12


@pytest.mark.slow
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("layout", NAMES)
def test_every_cell_is_found_where_it_was_drawn(layout, style):
    picture, centres = sheet(problem_of(layout)[1], **STYLES[style])
    side = STYLES[style].get("side", 96)
    tolerance = side / 16 if style == "no frames" else side / 25
    np.testing.assert_allclose(found_in(picture).sheet.corners.mean(1), centres, atol=tolerance)


@pytest.mark.parametrize("count", range(4, 9))
@pytest.mark.parametrize("frame", [0, 2])
def test_there_may_be_four_to_eight_candidates(count, frame):
    picture, centres = sheet(problem_of("L-R")[1][: 8 + count], frame=frame, gap=24, columns=3)
    np.testing.assert_allclose(found_in(picture).sheet.corners.mean(1), centres, atol=4)


def on_glass(picture, ink):
    glass = Image.new("RGBA", picture.size, ink)
    glass.putalpha(ImageOps.invert(picture))
    return glass


def as_jpeg(picture):
    picture.save(data := io.BytesIO(), "jpeg", quality=40)
    return Image.open(data)


CHANGES = {
    "coloured paper": lambda x: ImageOps.colorize(x, "black", (250, 225, 160)),
    "light on dark": ImageOps.invert,
    "dark ink on glass": lambda x: on_glass(x, "black"),
    "light ink on glass": lambda x: on_glass(x, "white"),
    "JPEG": as_jpeg,
    "a tilt": lambda x: x.rotate(2.5, Image.Resampling.BICUBIC, expand=True, fillcolor=255),
    "a stretch": lambda x: x.resize((x.width * 6 // 5, x.height)),
    "wide margins": lambda x: ImageOps.expand(x, 1700, 255),
    "colours as an array": lambda x: np.asarray(x.convert("RGB")) / 255,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_picture_gives_the_same_panels(change):
    _, panels = problem_of("2x2")
    found = found_in(CHANGES[change](sheet(panels)[0]))
    assert_shows(found, panels)
    assert (INVERTED in found.notes) == change.startswith("light")


def test_the_cells_keep_their_colours():
    _, panels = problem_of("Center")
    found = found_in(ImageOps.colorize(sheet(panels)[0], (0, 0, 200), "white"))
    red, _, blue = np.moveaxis(found.panels[:, 80, 80].astype(int), -1, 0)
    shade = panels[:, 80, 80].astype(int)
    np.testing.assert_allclose(red, shade, atol=2)
    np.testing.assert_allclose(blue, 200 + shade * 55 / 255, atol=2)


@pytest.mark.parametrize("frame", [0, 2])
@pytest.mark.parametrize("number", range(8))
def test_cells_are_found_whatever_they_hold(number, frame):
    own = contents(16, number)
    greys = np.concatenate([own.context, own.candidates]).min(-1)
    picture, centres = sheet(greys, rows=own.rows, frame=frame, gap=20, label=BELOW)
    found = found_in(picture)
    assert found.geometry == Geometry(own.rows, own.rows, len(own.candidates))
    assert found.labels == tuple("ABCDEFGH"[: len(own.candidates)])
    # Without frames, sparse figures leave it open just where a cell ends.
    np.testing.assert_allclose(found.sheet.corners.mean(1), centres, atol=0.5 if frame else 24)


@pytest.mark.parametrize("slant", [(0.0003, 0), (0, -0.0003), (0.0002, 0.0002)])
def test_a_photograph_at_a_slant_in_uneven_light_gives_the_same_panels(slant):
    _, panels = problem_of("2x2")
    picture, centres = sheet(panels, label=BELOW)
    camera = np.array([(1, 0.08, 90), (-0.06, 1, 90), (*slant, 1)])
    light = np.linspace(0.95, 0.6, 900)
    photograph = cv2.warpPerspective(np.asarray(picture), camera, (900, 1000), borderValue=70)
    found = found_in(np.uint8(photograph * light[None]))
    true = cv2.perspectiveTransform(centres[None] - 0.5, camera)[0] + 0.5
    np.testing.assert_allclose(found.sheet.corners.mean(1), true, atol=1.5)
    assert_shows(found, panels)
    assert found.labels == tuple("ABCDEFGH")


@pytest.mark.parametrize("place", [BELOW, CORNER, (0.5, -0.14), (-0.14, 0.5)])
@pytest.mark.parametrize("names", ["ABCDEF", "abcdef", "123456", "012345", "ACEBDF"])
def test_labels_are_read_wherever_they_lie(names, place):
    picture, _ = sheet(problem_of("Center")[1][:14], gap=30, columns=3, label=place, names=names)
    assert found_in(picture).labels == tuple(names)


@pytest.mark.parametrize("names", ["", "BADCFE", "ABCFED", "ABCDFE", "UVWXYZ", "AAAAAA"])
def test_labels_that_are_no_known_series_are_not_made_up(names):
    picture, _ = sheet(problem_of("Center")[1][:14], columns=3, label=BELOW, names=names)
    assert found_in(picture).labels in ((), tuple(names))


def test_a_ring_round_the_answer_is_left_out_with_a_note():
    _, panels = problem_of("Center")
    picture, centres = sheet(panels, gap=24)
    ImageDraw.Draw(ringed := picture.convert("RGB")).circle(centres[11], 52, None, "red", 3)
    found = found_in(ringed)
    assert found.notes == ("A coloured ring round the 3rd candidate was left out.",)
    assert np.ptp(found.panels, axis=-1).max() < 20


@pytest.mark.parametrize(("rows", "columns"), [(4, 4), (3, 4), (2, 3)])
def test_the_corner_of_a_larger_matrix_is_not_taken_for_a_puzzle(rows, columns):
    _, panels = problem_of("Center")
    cells = panels.take(range(rows * columns + 5), 0, mode="wrap")
    picture = Image.open(io.BytesIO(own_pictures.draw_sheet(cells, Geometry(rows, columns, 6))))
    with pytest.raises(UserError, match=r"2 x 2 n?or 3 x 3"):
        found_in(picture)


def test_labels_inside_the_frames_are_erased():
    _, panels = problem_of("Center")
    found = found_in(sheet(panels, side=140, label=CORNER)[0])
    assert_shows(found, panels)
    assert found.greys[8:, :30, :24].min() > 200


@pytest.mark.parametrize("has_axes", [True, False])
def test_a_figure_from_matplotlib_is_read(has_axes):
    _, panels = problem_of("O-IC")
    figure = Figure(figsize=(10, 4.5))
    left, right = figure.subfigures(1, 2, width_ratios=(3, 4))
    left.suptitle("Context")
    cells = [*left.subplots(3, 3).flat, *right.subplots(2, 4).flat]
    cells.pop(8).set_visible(False)
    for axes, panel, title in zip(cells, panels, [""] * 8 + [*"01234567"], strict=True):
        axes.imshow(panel, cmap="gray", vmin=0, vmax=255)
        axes.set(xticks=[], yticks=[], title=title, frame_on=has_axes)
    figure.savefig(data := io.BytesIO(), dpi=120)
    assert_shows(found_in(Image.open(data)), panels)


@pytest.mark.slow
def test_nearly_all_random_styles_give_the_right_number_of_panels():
    right = 0
    for number in range(28):
        problem, panels = problem_of(NAMES[number % 7], number)
        drawn = draw_sheet(panels, problem.target, Random(number))
        right += len(found_in(Image.open(io.BytesIO(drawn.data))).panels) == 8 + len(drawn.shown)
    assert right >= 27


def chart():
    figure = Figure(figsize=(6, 6))
    axes = figure.subplots()
    axes.plot(np.sin(np.arange(80) / 3), "o-")
    axes.grid()
    figure.savefig(data := io.BytesIO())
    return Image.open(data)


def page_of_text():
    page = Image.new("L", (900, 700), 255)
    text = "Good food, on 80 or 90 cool moons; ODD books too.\n" * 22
    ImageDraw.Draw(page).text((20, 20), text, 0, ImageFont.load_default(28))
    return page


NO_PUZZLES = {
    "blank": lambda: np.full((400, 400), 255, np.uint8),
    "one pixel": lambda: np.zeros((1, 1), np.uint8),
    "a strip": lambda: np.zeros((120, 50_000), np.uint8),
    "noise": lambda: np.random.default_rng(0).integers(0, 256, (500, 500), np.uint8),
    "fine squared paper": lambda: np.uint8(255 * (np.indices((900, 900)) % 8).all(0)),
    "coarse squared paper": lambda: np.uint8(255 * (np.indices((700, 700)) % 100).all(0)),
    "one panel": lambda: problem_of("3x3")[1][0],
    "a chart": chart,
    "text": page_of_text,
}


@pytest.mark.parametrize("kind", NO_PUZZLES)
def test_a_picture_without_a_puzzle_is_refused(kind):
    with pytest.raises(UserError, match=r"matrix"):
        found_in(NO_PUZZLES[kind]())


@pytest.mark.parametrize(("count", "cause"), [(3, "no 4 to 8 candidates"), (10, "10 candidates")])
def test_too_few_or_too_many_candidates_are_refused(count, cause):
    panels = problem_of("Center")[1].take(range(8 + count), 0, mode="wrap")
    with pytest.raises(UserError, match=cause):
        found_in(sheet(panels, columns=5)[0])


def test_a_completed_matrix_is_told_from_one_with_a_question_mark():
    _, panels = problem_of("Center")
    picture, centres = sheet(panels, side=160)
    assert found_in(picture).doubts == ()
    picture.paste(Image.fromarray(panels[8, 4:-4, 4:-4]), tuple(np.int32(centres[8] - 76)))
    assert [doubt.code for doubt in found_in(picture).doubts] == ["last_cell_filled"]
