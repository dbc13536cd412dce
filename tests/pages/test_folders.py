"""A folder of panels is read as people name and save it, or refused where that is ambiguous."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps
from plain_sheets import problem_of

import scl_jax
from data_builders.raven.layouts import LAYOUTS
from scl_jax import UserError
from scl_jax.pages.puzzle_files import Form, open_puzzles

PANELS = problem_of("O-IG")[1]
CELLS = [(row, column) for row in (1, 2, 3) for column in (1, 2, 3)]
LETTERS = [*"ABCDEFGH"]


def numbered(form, start, stop):
    return [form.format(k) for k in range(start, stop)]


def missing_cell(mark=""):
    picture = Image.new("L", (160, 160), 255)
    ImageDraw.Draw(picture).text((80, 80), mark, 0, ImageFont.load_default(90), "mm")
    return np.asarray(picture)


def read(folder, names, pictures, any_count=True):
    for name, picture in zip(names, pictures, strict=False):
        picture = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
        picture.save(folder / f"{name}.png")
    (puzzle,) = open_puzzles(folder, [Form(any_count=any_count)])
    return puzzle


def as_raven_gets_them(folder, pictures):
    """Returns the answer, whose panels RAVEN's reasoner may have cut out of the pictures."""
    read(folder, numbered("{}", 0, len(pictures)), pictures)
    return scl_jax.solve(folder)


def with_ninth(panels, mark=""):
    return [*panels[:8], missing_cell(mark), *panels[8:]]


@pytest.mark.parametrize(
    "names",
    [
        numbered("{}", 0, 16),
        numbered("{}", 1, 17),
        numbered("context_{}", 0, 8) + numbered("answer_{}", 0, 6),
        numbered("panel_{:02}", 0, 13),
        [f"row{r}_col{c}" for r, c in CELLS[:8]] + numbered("option{}", 1, 9),
        [f"col{c}_row{r}" for r, c in CELLS[:8]] + LETTERS,
        [f"x{c}y{r}" for r, c in CELLS[:8]] + LETTERS[:4],
        [f"r{r}c{c}" for r, c in CELLS[:8]] + numbered("{}", 1, 9),
    ],
    ids=lambda names: f"{names[1]} {names[-1]}",
)
def test_names_give_the_panels_unchanged(names, tmp_path):
    puzzle = read(tmp_path, names, PANELS)
    np.testing.assert_array_equal(puzzle.greys, PANELS[: len(names)])
    assert puzzle.warnings == []


@pytest.mark.parametrize("mark", ["", "?"])
@pytest.mark.parametrize(
    "names",
    [
        numbered("q{}", 0, 9) + LETTERS,
        numbered("{}", 0, 17),
        numbered("{}", 1, 16),
        [f"matrix_{r}_{c}" for r, c in CELLS] + [f"candidate_{x}" for x in "abcde"],
    ],
    ids=lambda names: f"{names[0]} {names[-1]}",
)
def test_the_ninth_picture_may_be_the_missing_cell(names, mark, tmp_path):
    puzzle = read(tmp_path, names, with_ninth(PANELS, mark))
    np.testing.assert_array_equal(puzzle.greys, PANELS[: len(names) - 1])


@pytest.mark.parametrize("shapes", [(), ("shapes",)])
@pytest.mark.slow
def test_no_plain_folder_is_changed_or_loses_its_first_candidate(shapes, tmp_path):
    for number in range(21):
        _, panels = problem_of(LAYOUTS[number % 7].name, number, appearance=shapes)
        np.testing.assert_array_equal(as_raven_gets_them(tmp_path, panels).panels, panels)


def test_a_folder_keeps_its_colours_and_its_frames(tmp_path):
    pictures = [
        ImageOps.expand(ImageOps.colorize(Image.fromarray(x), "red", "white"), 3, "blue")
        for x in PANELS[:13]
    ]
    puzzle = read(tmp_path, numbered("{}", 0, 13), pictures)
    assert (puzzle.geometry.candidates, puzzle.places[0]) == (5, "8.png")
    np.testing.assert_array_equal(puzzle.context, pictures[:8])
    np.testing.assert_array_equal(puzzle.candidates, pictures[8:])
    np.testing.assert_array_equal(puzzle.greys, [x.convert("L") for x in pictures])


def test_a_figure_like_a_question_mark_is_a_candidate_if_the_context_has_such(tmp_path):
    panels = [*PANELS[:3], missing_cell("?"), *PANELS[4:8], missing_cell("?"), *PANELS[9:]]
    np.testing.assert_array_equal(read(tmp_path, numbered("{}", 0, 16), panels).greys, panels)


def test_a_picture_of_the_whole_puzzle_is_left_out_with_a_note(tmp_path):
    puzzle = read(
        tmp_path, [*numbered("q{}", 0, 9), *LETTERS, "whole"], [*with_ninth(PANELS), PANELS[0]]
    )
    np.testing.assert_array_equal(puzzle.greys, PANELS)
    assert "whole.png" in puzzle.warnings[0]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (numbered("{}", 0, 17), "8.png is not blank"),
        (numbered("{}", 0, 5) + numbered("{}", 6, 16), "have a gap"),
        ([*numbered("q{}", 0, 8), *"ABDEFGH"], "have a gap"),
        (numbered("q{}", 0, 3) + numbered("q{}", 4, 9) + LETTERS, "have a gap"),
        ([*numbered("context_{}", 0, 8), "correct", *numbered("wrong_{}", 0, 7)], "one order"),
        (numbered("context_{}", 0, 7) + numbered("answer_{}", 0, 8), "one order"),
        (numbered("q{}", 0, 9) + LETTERS[:3], "holds 11 images"),
        (numbered("{}", 0, 18), "holds 18 images"),
    ],
)
def test_an_ambiguous_folder_is_refused(names, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, names, [*PANELS, *PANELS])


def test_a_model_that_compares_candidates_needs_all_eight(tmp_path):
    with pytest.raises(UserError, match="holds 14 images"):
        read(tmp_path, numbered("{}", 0, 14), PANELS, any_count=False)


@pytest.mark.parametrize("has_frames", [True, False])
def test_frames_labels_margins_and_sizes_are_undone(has_frames, tmp_path):
    _, panels = problem_of("L-R")
    rng, pictures = np.random.default_rng(0), []
    for index, panel in enumerate(panels):
        picture = Image.fromarray(panel)
        if has_frames:
            margins = tuple(rng.integers(3, 25, 4).tolist())
            picture = ImageOps.expand(ImageOps.expand(picture, 3, 0), margins, 255)
        if index >= 8:
            picture = ImageOps.expand(picture, (0, 0, 0, 36), 255)
            spot, font = (picture.width / 2, picture.height - 18), ImageFont.load_default(24)
            ImageDraw.Draw(picture).text(spot, LETTERS[index - 8], 0, font, "mm")
        pictures.append(ImageOps.scale(picture, rng.uniform(0.7, 2)))
    found = as_raven_gets_them(tmp_path, pictures).panels
    assert abs(found.astype(int) - panels).mean((1, 2)).max() < 6


@pytest.mark.parametrize(("frame", "margin"), [(0, 0), (1, 0), (3, 14)])
@pytest.mark.parametrize("layout", [x.name for x in LAYOUTS])
def test_a_mesh_is_taken_for_no_frame_label_or_missing_cell(layout, frame, margin, tmp_path):
    for number in range(3):
        _, panels = problem_of(layout, number, mesh=True)
        framed = [ImageOps.expand(Image.fromarray(x), frame, 0) for x in panels]
        pictures = [ImageOps.expand(x, margin, 255) for x in framed]
        answer = as_raven_gets_them(tmp_path, pictures)
        np.testing.assert_array_equal(answer.panels, panels)
        assert answer.notes == []


@pytest.mark.parametrize("mark", ["", "?"])
def test_a_puzzle_with_a_mesh_may_show_its_missing_cell(mark, tmp_path):
    _, panels = problem_of("Center", mesh=True)
    puzzle = read(tmp_path, numbered("{}", 0, 17), with_ninth(panels, mark))
    np.testing.assert_array_equal(puzzle.greys, panels)
