"""`solve` is sure only where it is right, and loses, adds or renames no candidate."""

import io
import tarfile

import cv2
import numpy as np
import pytest
import reference_data
from PIL import Image, ImageDraw, ImageOps
from plain_sheets import problem_of, sheet

import scl_jax
from data_builders.raven.generator import RavenGenerator
from data_builders.raven.layouts import LAYOUTS, draw, find_layout
from data_builders.raven.scenes import Shape
from scl_jax import UserError
from scl_jax.core.geometry import STANDARD
from scl_jax.data.pictures import draw_sheet
from scl_jax.main import main
from scl_jax.pages.puzzle_files import open_puzzles

PROBLEM, PANELS = problem_of("Center", 3)
LETTERS, NUMBERS = "ABCDEFGH", "12345678"
RED, GREEN, BLUE = (230, 60, 50), (65, 160, 70), (30, 135, 230)  # About equally bright.


@pytest.fixture(scope="module")
def solver():
    """For many puzzles, compiling well is worth its time."""
    return scl_jax.load("general")


def with_answer_last(problem, panels):
    others = np.delete(panels, 8 + problem.target, 0)
    return np.concatenate([others, panels[8 + problem.target][None]])


def folder_of(folder, pictures, names=range(16)):
    for name, picture in zip(names, pictures, strict=False):
        picture = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
        picture.save(folder / f"{name}.png")
    return folder


def printed(capsys, *arguments):
    assert main(["solve", *map(str, arguments)]) == 0
    return capsys.readouterr().out


SPOILS = {
    "blank": lambda panel: panel | 255,
    "faint": lambda panel: 255 - (255 - panel) // 12,
    "one large square": lambda panel: np.pad(panel[8:-8, 8:-8] * 0, 8, constant_values=255),
}
STYLES = {"two rows": {}, "one row": {"columns": 8}, "shared borders": {"gap": 0}}


@pytest.mark.slow
@pytest.mark.parametrize("place", [0, 5])
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("spoil", SPOILS)
def test_a_spoiled_candidate_keeps_its_place(spoil, style, place):
    panels = with_answer_last(PROBLEM, PANELS)
    panels[8 + place] = SPOILS[spoil](panels[8 + place])
    answer = scl_jax.solve(sheet(panels, **STYLES[style])[0])
    assert (answer.answer, len(answer.probabilities)) == (7, 8)


def test_a_candidate_whose_frame_is_punched_keeps_its_place():
    picture, centres = sheet(with_answer_last(PROBLEM, PANELS), columns=8)
    x, y = centres[12] - (40, 0)
    ImageDraw.Draw(picture).ellipse((x - 24, y - 24, x + 24, y + 24), 0)
    answer = scl_jax.solve(picture)
    assert (answer.answer, len(answer.probabilities)) == (7, 8)


@pytest.mark.parametrize("axis", [0, 1])
def test_candidates_that_the_edge_cuts_keep_their_places_and_are_a_doubt(axis):
    picture, centres = sheet(PANELS)
    end = list(picture.size)
    end[axis] = centres[-1, axis] + 10
    answer = scl_jax.solve(picture.crop((0, 0, *end)))
    np.testing.assert_allclose(answer.sheet.corners.mean(1), centres, atol=16)
    assert not answer.sure and "edge cuts through a candidate" in answer.warnings[0]


def test_a_blank_candidate_without_a_frame_keeps_its_place_or_is_a_doubt():
    panels = with_answer_last(PROBLEM, PANELS)
    first, third = (np.insert(panels[[*range(8), *range(9, 16)]], k, 255, 0) for k in (8, 10))
    assert scl_jax.solve(sheet(third, frame=0, gap=30)[0]).answer == 7
    assert not scl_jax.solve(sheet(first, frame=0, gap=30, columns=8)[0]).sure


def test_a_blank_file_among_sixteen_is_a_candidate(tmp_path):
    panels = with_answer_last(PROBLEM, PANELS)
    panels[8] = 255
    answer = scl_jax.solve(folder_of(tmp_path, panels))
    assert (answer.answer, answer.sure) == (7, True)
    assert answer.place == "15.png"


def test_a_last_candidate_in_an_unknown_format_is_refused(tmp_path):
    folder_of(tmp_path, PANELS[:15])
    (tmp_path / "15.svg").write_text("<svg/>")
    with pytest.raises(UserError, match=r"Cannot read the image .*15\.svg"):
        scl_jax.solve(tmp_path)


def test_the_text_names_a_candidate_by_its_place_and_its_label(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sheet(with_answer_last(PROBLEM, PANELS), columns=3, label=(0.5, 1.14))[0].save("page.png")
    first, *_, last = printed(capsys, "page.png", "--explain", "--plot=plot.svg").splitlines()
    choice = "page.png: the 8th of 8 candidates, labelled H, in row 3, column 2"
    assert first == f"{choice} (100.0%, by general). Sure."
    assert last.startswith("  The runner-up, the ")
    plot = (tmp_path / "plot.svg").read_text()
    assert f"{choice}, sure" in plot and str(tmp_path) not in plot


@pytest.mark.parametrize("names", [LETTERS + NUMBERS, NUMBERS + LETTERS, LETTERS + NUMBERS[:6]])
def test_the_rules_show_whether_letters_or_numbers_are_the_context(names, tmp_path):
    panels = np.concatenate([PANELS[:8], np.roll(PANELS[8:], 2 - PROBLEM.target, 0)])
    answer = scl_jax.solve(folder_of(tmp_path, panels, names))
    assert (answer.answer, answer.sure) == (2, True)
    assert answer.place == f"{names[10]}.png"


def test_letters_and_numbers_that_both_follow_rules_need_the_flag(tmp_path, run, refused):
    scenes = [((Shape(0, 1 + k % 3, 2, 3, 3),),) for k in range(8)]
    panels = draw(find_layout("Center"), scenes + scenes)
    folder_of(tmp_path, panels, LETTERS + NUMBERS)
    assert "--context=numbers or --context=letters" in refused("solve", tmp_path)
    assert run("solve", "--context=letters", tmp_path)[0]["place"][0] in "36"
    assert scl_jax.solve(tmp_path, context="numbers").place[0] in "CF"
    with pytest.raises(UserError, match="numbers or letters"):
        scl_jax.solve(tmp_path, context="words")


def filled(fill):
    """Returns a puzzle in which each row has three shapes and three fills. The last is right."""
    cells = [((k + k // 3) % 3, (k - k // 3) % 3) for k in range(9)]
    shape, kind = cells.pop()
    cells += [(shape, (kind + 1) % 3), (shape, (kind + 2) % 3), ((shape + 1) % 3, kind)]
    panels = []
    for corners, own in [*cells, (shape, kind)]:
        circle, mask = (80, 80, 55), Image.new("1", (160, 160))
        ImageDraw.Draw(mask).regular_polygon(circle, 3 + corners, fill=1)
        panel = Image.composite(fill(own), Image.new("RGB", mask.size, "white"), mask)
        ImageDraw.Draw(panel).regular_polygon(circle, 3 + corners, outline="black", width=3)
        panels.append(np.asarray(panel))
    return np.stack(panels)


def plain(*colours):
    return lambda kind: Image.new("RGB", (160, 160), colours[kind])


def hatched(kind):
    rows, columns = np.indices((160, 160))
    is_paper = (rows, columns, rows + columns)[kind] % 10 >= 2
    return Image.fromarray(is_paper).convert("RGB")


@pytest.mark.parametrize(
    "colours", [("white", "grey", "black"), ((205, 205, 255), (130, 130, 255), (0, 0, 255))]
)
def test_plain_shades_of_one_ink_are_no_doubt(colours):
    answer = scl_jax.solve(filled(plain(*colours)))
    assert (answer.answer, answer.sure) == (3, True)


def test_hatching_is_a_doubt_and_gets_no_rule_of_shade():
    answer = scl_jax.solve(filled(hatched), "general", explain=True)
    assert (answer.sure, answer.rules) == (False, [])
    assert "fills or marks that are no objects" in answer.warnings[0]


def as_page(panels):
    channels = [sheet(np.ascontiguousarray(panels[..., k]))[0] for k in range(3)]
    return Image.merge("RGB", channels)


@pytest.mark.parametrize("form", ["array", "folder", "page"])
def test_hues_are_a_doubt_and_get_no_rule_of_shade(form, tmp_path):
    panels = filled(plain(RED, GREEN, BLUE))
    forms = {"array": np.asarray, "folder": lambda x: folder_of(tmp_path, x), "page": as_page}
    answer = scl_jax.solve(forms[form](panels), "general", explain=True)
    assert (answer.sure, answer.rules) == (False, [])
    assert "several hues" in answer.warnings[0]


def test_a_scan_in_black_and_white_is_not_sure_where_shade_decides():
    def scene(color, kind=3):
        return ((Shape(0, kind, 3, color, 3),),)

    # The shade darkens by a step, and only the missing cell crosses the scanner's threshold.
    scenes = [scene(x) for x in (0, 1, 2, 6, 7, 8, 3, 4, 5, 1)] + [scene(5, 1), scene(1, 1)]
    panels = draw(find_layout("Center"), scenes)
    assert (scl_jax.solve(panels).answer, scl_jax.solve(panels).sure) == (0, True)
    scanned = scl_jax.solve(np.uint8(255 * (panels > 127)))
    assert not scanned.sure and "pure black or white" in scanned.warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("margin", [12, 40])
@pytest.mark.parametrize("layout", ["Center", "2x2", "L-R", "O-IC"])
def test_mesh_panels_with_margins_get_the_right_answer(layout, margin, tmp_path):
    problem, panels = problem_of(layout, 1, mesh=True)
    pictures = [ImageOps.expand(Image.fromarray(x), margin, 255) for x in panels]
    answer = scl_jax.solve(folder_of(tmp_path, pictures))
    assert (answer.answer, len(answer.probabilities)) == (problem.target, 8)
    assert answer.sure == scl_jax.solve(panels).sure


def dots(count):
    places = [(80 + 42 * (k - (count - 1) / 2), 80) for k in range(count)]
    if count > 3:
        places = [(x, y) for x in (50, 110) for y in ((50, 110), (38, 80, 122))[count == 6]]
        places += [(80, 80)] * (count == 5)
    panel = np.full((160, 160), 255, np.uint8)
    for x, y in places:
        cv2.circle(panel, (round(x), y), 16, 0, cv2.FILLED, cv2.LINE_AA)
    return panel


def test_the_answer_is_one_that_its_explanation_supports():
    # The third count is one more than the second, or else the sum of the first two.
    panels = np.stack([dots(x) for x in (1, 2, 3, 1, 2, 3, 2, 3, 1, 2, 3, 4, 5, 6)])
    answer = scl_jax.solve(panels, explain=True)
    assert answer.probabilities.argmax() == 1
    assert answer.answer in (3, 4) and not answer.sure
    assert "The network prefers the 2nd" in answer.warnings[0]
    assert answer.against_runner_up.startswith("The runner-up, the 2nd candidate, is wrong")
    why, odds = answer.explanation, np.log(answer.probabilities)
    assert why.contributions.sum() == pytest.approx(odds[answer.answer] - odds[1], abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("style", [{}, {"place": "right", "columns": 2}, {"frame": 0, "gap": 30}])
def test_two_puzzles_on_a_page_are_each_answered(style, axis):
    problems = [problem_of("Center", k) for k in (0, 30)]
    page = np.concatenate([sheet(panels, **style)[0] for _, panels in problems], axis)
    assert [x.answer for x in scl_jax.solve_all(page)] == [x.target for x, _ in problems]
    with pytest.raises(UserError, match=r"holds 2 puzzles\. solve_all"):
        scl_jax.solve(page)


def test_the_command_gives_each_puzzle_of_a_page_a_row(tmp_path, run, capsys):
    problems = [problem_of("Center", k) for k in (0, 30)]
    page = np.concatenate([sheet(panels)[0] for _, panels in problems])
    Image.fromarray(page).save(path := tmp_path / "page.png")
    rows = [(row["puzzle"], row["answer"]) for row in run("solve", path)]
    assert rows == [(k, problem.target) for k, (problem, _) in enumerate(problems)]
    assert "page.png, puzzle 2: the " in printed(capsys, path)


# The answers that the pictures of the reference faults should get, by their labels.
FAULTS = {
    **dict.fromkeys(["control_G", "empty_candidate_G", "black_square_candidate_G"], "G"),
    **dict.fromkeys(["hatch", "arrow", "colour", "photo_persp"], "E"),
    "marked_answer_G": "G",
    "grey6_numbered": "5",
    "h0": "F",
    "ambig_num": "DE",
    "lines_xor": "B",
    "count": "B",
    "two_by_two": "C",
}


@pytest.mark.slow
@reference_data.needed
@pytest.mark.parametrize("name", FAULTS)
def test_each_picture_that_was_once_misread_gets_its_answer(name):
    with tarfile.open(reference_data.FOLDER / "faults.tar.xz") as archive:
        (path,) = [path for path in archive.getnames() if f"pictures/{name}." in path]
        data = archive.extractfile(path).read()
    answer = scl_jax.solve(Image.open(io.BytesIO(data)))
    assert answer.label in FAULTS[name]
    assert len(answer.probabilities) == 8 if name.endswith("_G") else answer.labels
    assert not (answer.sure and len(FAULTS[name]) > 1)


def test_candidates_are_cut_along_their_frames_wherever_their_shapes_lie():
    generator = RavenGenerator(seed=0)
    panels = generator.panels(problem := generator.problem(LAYOUTS[2], 7), 7)
    answer = scl_jax.solve(Image.open(io.BytesIO(draw_sheet(panels, STANDARD))))
    assert (answer.answer, answer.sure) == (problem.target, True)


def turned_tiff(panel, path):
    Image.fromarray(np.rot90(panel)).save(path.with_suffix(".tif"), tiffinfo={274: 6})


def turned_deep_png(panel, path):
    (exif := Image.Exif())[274] = 6
    Image.new("L", (1, 1)).save(tagged := io.BytesIO(), "png", exif=exif)
    start = tagged.getvalue().index(b"eXIf") - 4
    chunk = tagged.getvalue()[start:][: 12 + int.from_bytes(tagged.getvalue()[start : start + 4])]
    data = cv2.imencode(".png", np.dstack([np.rot90(panel)] * 3).astype(np.uint16) * 257)[1]
    path.with_suffix(".png").write_bytes(data[:33].tobytes() + chunk + data[33:].tobytes())


def avif(panel, path):
    Image.fromarray(panel).save(path.with_suffix(".avif"), quality=100, speed=10)


@pytest.mark.parametrize("save", [turned_tiff, turned_deep_png, avif])
def test_a_picture_is_read_as_a_viewer_shows_it(save, tmp_path):
    page = np.asarray(sheet(PANELS)[0])
    save(page, tmp_path / "page")
    (path,) = tmp_path.iterdir()
    (puzzle,) = open_puzzles(path)
    assert abs(puzzle.greys.astype(int) - scl_jax.solve(page).panels).mean() < 0.5


def test_a_model_that_nothing_checks_is_neither_sure_nor_unsure(tmp_path, run, capsys):
    weights = reference_data.ROOT / "tests/stored/v1/pgm/weights.safetensors"
    np.savez(tmp_path / "puzzle.npz", image=PANELS)
    (row,) = run("solve", f"--model={weights}", tmp_path / "puzzle.npz")
    assert (row["sure"], row["warnings"]) == (None, [])
    assert printed(capsys, f"--model={weights}", tmp_path / "puzzle.npz").endswith("%).\n")


@pytest.mark.slow
def test_it_is_sure_of_our_own_pictures(solver):
    problems = [problem_of(LAYOUTS[k % 7].name, k) for k in range(35)]
    pages = (Image.open(io.BytesIO(draw_sheet(panels, STANDARD))) for _, panels in problems)
    answers = [
        (scl_jax.solve(page, solver), x.target)
        for page, (x, _) in zip(pages, problems, strict=True)
    ]
    assert sum(x.sure for x, _ in answers) >= 33
    assert all(x.answer == target for x, target in answers if x.sure)


@pytest.mark.slow
@reference_data.needed
def test_it_is_sure_of_the_original_problems(solver):
    problems = reference_data.problems("i-raven")[::14]
    answers = [(scl_jax.solve(panels, solver), x.target) for x, panels in problems]
    assert sum(x.sure for x, _ in answers) >= 97
    assert all(x.answer == target for x, target in answers if x.sure)
