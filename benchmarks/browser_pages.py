"""Held-out pages with puzzles, laid out by a browser, and phone photographs of them."""

import base64
import io
import math
import shutil
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

import numpy as np
from page_contents import Contents, Placed, contents
from PIL import Image, ImageFilter
from playwright.sync_api import sync_playwright

_SANS = ("Roboto", "Open Sans", "Lato", "Carlito", "Liberation Sans")
_SERIF = ("Liberation Serif",)
_ACCENTS = ("#1a73e8", "#6a3fc8", "#00897b", "#d9480f", "#c2185b", "#2e7d32", "#34495e")
_TINTS = ("#fdf6e3", "#f3efe4", "#eef4fb", "#f0f7ee", "#fbeff0", "#ececec")
_ASKS = (
    "Which figure completes the pattern?",
    "Select the missing piece.",
    "Choose the option that belongs in the empty space.",
)
_PROSE = (
    "Each row follows the same rule, which may concern shape, size, number or shading.",
    "Most people finish the 30 items in about 25 minutes.",
    "The problems become harder as the test goes on.",
    "A good first step is to compare neighbouring figures and note what stays the same.",
    "Accuracy fell from 84% to 61% when a second relation was added (see Table 2).",
    "Only one of the alternatives fits both across and down.",
    "Scores depend little on language or schooling.",
)
_CSS = """
body{margin:0} p{contain:inline-size;margin:.7em 0;line-height:1.4} h2,h3{margin:.5em 0}
#page{width:max-content;display:flex;flex-direction:column} .pad{padding:16px 28px}
.row{display:flex;gap:20px;align-items:center;justify-content:space-between}
.row.top{align-items:stretch} .grow{flex:1} .mid{text-align:center} .bar{padding:12px 20px}
.bar.fill,.button{background:var(--accent);color:#fff} .soft{background:#8882}
.button{padding:9px 24px;border-radius:var(--round);display:inline-block;margin:8px 0}
.card{background:var(--card);border-radius:var(--round);box-shadow:0 1px 5px #0004;
 padding:14px 28px;margin:20px auto} .nav{width:150px;line-height:2.4;padding:16px}
.puzzle{display:flex;align-items:center;justify-content:center;margin:14px auto;width:max-content}
.grid{display:grid} .option{display:flex;align-items:center;gap:5px} .cell{position:relative}
.panel{display:grid;place-items:center;mix-blend-mode:multiply;color:#333}
.label{white-space:nowrap;line-height:1.3;text-align:center}
"""
_RECTS = """() => [...document.querySelectorAll('.puzzle')].map(puzzle =>
  [...puzzle.querySelectorAll('.panel')].map(panel => {
    const box = panel.getBoundingClientRect();
    return [box.left, box.top, box.right, box.bottom].map(Math.round);
  }))"""


class _Family(NamedTuple):
    """A kind of page: its HTML with fields to fill, its width, and what its puzzles may do."""

    html: str
    width: int
    medium: str  # "screen", "phone" or "print"
    beside: float = 0.3
    dark: bool = False
    fonts: tuple[str, ...] = _SANS
    several: bool = False


# fmt: off
_FAMILIES = (
    _Family("""{browser}<div class='bar fill row'><b>BrainScale</b>Tests &emsp; Pricing &emsp;
        Log in</div><div class=card><div class=row><b>Question {n} of 40</b>{clock}</div>{progress}
        <p>{ask}</p>{puzzles}<div class=row>Back{button}</div></div>""", 1180, "screen", 0.5),
    _Family("""{status}<div class='bar row'><b>&larr;</b><b>Level {n}</b>{clock}</div>
        <div class='bar grow'>{progress}<p class=mid>{ask}</p>{puzzles}</div>
        <div class='bar mid'>{button}</div>""", 390, "phone", 0),
    _Family("""<div class=pad><div class=row><span>Name: __________________</span>Date: _________
        </div><h2 class=mid style='color:var(--accent)'>Pattern Detectives</h2><p>{ask} Circle
        your answer.</p>{puzzles}<p class=mid>Thinking skills, sheet {n}</p></div>""",
        760, "print", fonts=("Comic Neue", "Lato"), several=True),
    _Family("""<div style='padding:36px 56px'><h2 style='font-size:34px;border-bottom:4px solid
        var(--accent)'>Measuring fluid intelligence</h2><div class=row><div style='width:240px'>
        <p>&bull; {line}</p><p>&bull; {ask}</p></div>{puzzles}</div><div class=row>
        <small>PSY 210: Cognition</small>{n}</div></div>""", 1120, "screen", 0.5),
    _Family("""<div class='bar soft row'><b>puzzlers / logic</b>Search &emsp; Sign up</div>
        <div class='pad row top'><div class=mid>&#9650;<br>{n}<br>&#9660;</div><div class=grow>
        <small>Posted by quietfox 3 hours ago</small><h3>Stuck on this one, any ideas?</h3>
        {puzzles}<b>12 comments &emsp; Share &emsp; Save</b><hr>{avatar} marta_k{prose}</div>
        </div>""", 800, "screen", dark=True),
    _Family("""<div style='padding:40px 64px'><div class=row><i>Non-Verbal Reasoning</i>Paper 2
        </div><hr><h3>SECTION {n}</h3>{prose}{puzzles}<div class=row><small>Page {n}</small>
        <b>GO ON TO THE NEXT PAGE</b></div></div>""",
        794, "print", 0.5, fonts=(*_SERIF, "Liberation Sans"), several=True),
    _Family("""{browser}<div class='bar row'><h3>MINDLAB</h3>{clock}</div><h2 class=mid>{ask}</h2>
        <div class=pad>{puzzles}</div><div class='pad mid'>{steps}</div>""",
        1240, "screen", 0.6, dark=True),
    _Family("""<div style='padding:36px 60px;text-align:justify'><p class=mid>Preprint. Under
        review.</p>{puzzles}<p><b>Figure {n}:</b> Example from the benchmark. {line}</p>
        <div class='row top'><div class=grow><b>3.1 Materials</b>{prose}{prose}</div>
        <div class=grow>{prose}{prose}</div></div></div>""",
        816, "print", 0.6, fonts=_SERIF, several=True),
    _Family("""{status}<div class='bar fill row'><b>Daily Logic</b>&#9733; {n}0</div>
        <div class='bar grow'><p>{ask}</p>{puzzles}</div><div class='bar soft row'><b>Play</b>
        <span>Stats</span><span>Hints</span>Profile</div>""", 412, "phone", 0, dark=True),
    _Family("""<div class='bar fill'>Campus &rsaquo; Courses &rsaquo; Aptitude practice</div>
        <div class='row top'><div class='nav soft'>Home<br>Modules<br><b>Quizzes</b><br>Grades</div>
        <div class='pad grow'><div class='bar soft row'><b>Question {n}</b>1 pt</div><p>{ask}</p>
        {puzzles}{button}</div><div class=nav>Time left {clock}<br>{steps}</div></div>""",
        1150, "screen"),
    _Family("""<div style='padding:44px 80px'><h2 class=mid>SET C &ndash; {n}</h2>{puzzles}
        <p class=mid>&ndash; {n} &ndash;</p></div>""",
        640, "print", 0, fonts=(*_SERIF, "Liberation Mono")),
    _Family("""{browser}<div class='bar row'><h2>CareerPrep</h2>Guides &emsp; Blog &emsp; Contact
        </div><div class='pad row top'><div class=grow><h2>How to pass a matrix test</h2>{prose}
        {puzzles}{prose}</div><div class='nav soft mid'>Advertisement<div style='height:150px;
        background:linear-gradient(40deg,var(--accent),#fc6)'></div>{button}</div></div>""",
        1020, "screen"),
    _Family("""{status}<div class='bar soft'>&larr; {avatar} <b>Study group</b></div>
        <div class='bar grow'><p>Did anyone get number {n}?</p><div class=card style='padding:4px'>
        {puzzles}</div><p class='bar fill' style='border-radius:16px'>{line}</p></div>
        <div class='bar soft'>Message</div>""", 430, "phone", 0),
    _Family("""<div class=pad><h2 style='font-size:44px;border-bottom:5px double'>Coffee Break</h2>
        <div class='row top'><div style='width:170px;border-right:1px solid;padding-right:14px'>
        {prose}{prose}</div><div class=grow><h3>BRAIN TEASER No. {n}</h3><p>{ask}</p>{puzzles}
        <i>Solution tomorrow</i></div></div></div>""", 780, "print", 0.2, fonts=_SERIF),
    _Family("<div style='padding:0 14px'>{puzzles}</div>", 0, "screen", 0.4),
)
# fmt: on


class _Style:
    """The random look of one page, which all of its puzzles share."""

    def __init__(self, family: _Family, several: bool, rng: Random) -> None:
        printed, self.phone = family.medium == "print", family.medium == "phone"
        self.accent, self.round = rng.choice(_ACCENTS), rng.choice((0, 4, 8, 14))
        self.paper = rng.choice(_TINTS) if rng.random() < 0.35 else "#fff"
        self.back = self.paper if printed else rng.choice(("#fff", "#f4f5f7", self.paper))
        self.ink, self.card = "#1c1c1c", "#fff"
        if family.dark:
            self.back = rng.choice(("#121212", "#1b2233", "#261b3d"))
            self.ink, self.card = "#eee", "#2c2f36"
        self.frame = rng.choices(("bare", "ruled", "framed"), (15, 30, 55))[0]
        self.board = family.dark and (self.frame == "bare" or rng.random() < 0.3)
        greys = ("#000", "#444") if printed else ("#222", "#888", "#c4c8d0", self.accent)
        self.line = f"{rng.choice((1, 1, 2, 2, 3))}px solid {rng.choice(greys)}"
        self.radius = 0 if printed and rng.random() < 0.8 else self.round
        self.shadow = "0 1px 4px #0005" if not printed and rng.random() < 0.3 else "none"
        self.outer = rng.random() < (0.5 if self.frame == "bare" else 0.2)
        self.side = rng.randint(60, 84) if several or self.phone else rng.randint(72, 132)
        self.small = max(56, round(self.side * rng.choice((1, 1, 0.65, 0.75, 0.85, 1.1))))
        self.gap, self.inset = rng.randint(5, 16), rng.choice((0, 2, 5)) + self.radius // 3
        self.beside, self.apart = rng.random() < family.beside, rng.randint(30, 60)
        self.mark = rng.choice(("?", "?", ""))
        self.hole = rng.choice(("", "", "border-style:dashed", "background:#dde1e8"))
        self.alphabet = rng.choice(("ABCDEFGH", "ABCDEFGH", "abcdefgh", "12345678", "12345678"))
        self.labelled, self.down = rng.random() < 0.8, rng.random() < 0.2
        self.where = rng.choice(("above", "below", "below", "beside", "inside"))
        self.form = rng.choice(("{}", "{}", "{}", "({})", "{})", "{}.", "[{}]", "badge", "badge"))
        self.badge = rng.choice((f"background:{self.accent};color:#fff", "border:1px solid"))
        self.font, self.weight = rng.randint(12, 19), rng.choice((400, 700))
        self.corner = rng.choice(("left:4px", "left:4px", "right:4px"))
        self.ringed, self.joined = rng.random() < 0.1, rng.random() < 0.3


def draw_pages(seed: int, count: int) -> Iterator[tuple[Image.Image, list[Placed]]]:
    """Yields RGB pages and their puzzles. Page k depends only on the seed and on k."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--disable-background-networking", "--disable-component-update"],
        )
        tab = browser.new_page()
        for number in range(count):
            html, puzzles, labels = _page(seed, number)
            tab.set_content(html)
            box = tab.evaluate("document.getElementById('page').getBoundingClientRect().toJSON()")
            tab.set_viewport_size({name: int(box[name]) for name in ("width", "height")})
            picture = Image.open(io.BytesIO(tab.screenshot())).convert("RGB")
            # The device scale is a CSS zoom, so the rectangles are in the picture's pixels.
            rects = [np.array(cells, float) for cells in tab.evaluate(_RECTS)]
            corners = [cells[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] for cells in rects]
            yield picture, [Placed(*own) for own in zip(puzzles, corners, labels, strict=True)]
        browser.close()


def _page(seed: int, number: int) -> tuple[str, list[Contents], list[tuple[str, ...]]]:
    """Returns a page's HTML, its puzzles and their labels. The families take turns."""
    rng, family = Random(f"browser/{seed}/{number}"), _FAMILIES[number % len(_FAMILIES)]
    count = rng.choice((2, 2, 3, 4)) if family.several and rng.random() < 0.4 else 1
    style = _Style(family, count > 1, rng)
    puzzles = [contents(seed, number + 100_001 * k) for k in range(count)]
    blocks, labels = zip(*(_puzzle(puzzle, style, rng) for puzzle in puzzles), strict=True)
    body = blocks[0]
    if count > 1:
        across = 1 if style.beside else 2
        body = "".join(f"<div><b>Item {k + 1}</b>{block}</div>" for k, block in enumerate(blocks))
        body = _grid(body, across, "gap:24px 80px")
    zoom = rng.choice((1.5, 2, 2.5) if style.phone else (1, 1, 1.25, 1.5))
    page = f"""zoom:{zoom};min-width:{family.width}px;min-height:{780 * style.phone}px;
        font:{rng.randint(14, 17)}px "{rng.choice(family.fonts)}";color:{style.ink};
        background:{style.back};--accent:{style.accent};--card:{style.card};--round:{style.round}px"""
    body = family.html.format(puzzles=body, **_furniture(rng))
    html = f"<!doctype html><style>{_CSS}#page{{{page}}}</style><div id=page>{body}</div>"
    return html, puzzles, list(labels)


def _furniture(rng: Random) -> dict[str, str]:
    """Returns what stands around the puzzles: text, bars and buttons."""
    step = "<span class=soft style='display:inline-block;width:30px;margin:3px;text-align:center'>"
    return {
        "n": str(rng.randint(1, 36)),
        "ask": rng.choice(_ASKS),
        "line": rng.choice(_PROSE),
        "prose": f"<p>{' '.join(rng.sample(_PROSE, 3))}</p>",
        "clock": f"<span>{rng.randint(1, 29)}:{rng.randint(10, 59)}</span>",
        "button": f"<span class=button>{rng.choice(('Next', 'Submit', 'Continue'))}</span>",
        "avatar": "<span class=button style='padding:5px 10px;border-radius:50%'>M</span>",
        "steps": "".join(f"{step}{k + 1}</span>" for k in range(rng.randint(10, 16))),
        "status": "<small class='bar row'><b>9:41</b>5G &#9602;&#9604;&#9606; 82%</small>",
        "progress": f"""<div class=soft style='margin:10px 0'><div style='height:6px;
            width:{rng.randint(5, 95)}%;background:var(--accent)'></div></div>""",
        "browser": """<div style='background:#dee1e6;color:#444;font:13px Roboto;padding:8px 14px'>
            <span style='color:#e66'>&#9679; &#9679; &#9679;</span>&emsp; Reasoning test &times;
            <div class=row style='margin-top:8px'>&larr;&emsp;&rarr;<span class=grow style='
            background:#fff;border-radius:14px;padding:6px 14px'>example.com/test</span>&#8942;
            </div></div>""",
    }


def _puzzle(puzzle: Contents, style: _Style, rng: Random) -> tuple[str, tuple[str, ...]]:
    """Returns a puzzle's HTML and its labels in reading order."""
    cells = [_cell(panel, style.side, style) for panel in puzzle.context]
    cells.append(_cell(None, style.side, style, style.hole if style.frame == "framed" else ""))
    css = f"gap:{0 if style.frame == 'ruled' else style.gap}px;"
    if style.outer and style.frame != "ruled":
        css += f"border:{style.line};padding:{style.gap}px;border-radius:{style.radius}px"
    matrix = _grid("".join(cells), puzzle.rows, css)

    count = len(puzzle.candidates)
    half = math.ceil(count / 2)
    across = rng.choice((2, half, 3) if style.beside else (count, count, half, half, 4))
    if style.phone:
        across = min(half if count > 4 else across, 3 if style.where == "beside" else 4)
    order = list(range(count))
    if style.down and -count % across <= 1:  # Only where the columns are nearly full.
        order.sort(key=lambda k: (k % across, k))
    labels = tuple(style.alphabet[order.index(k)] * style.labelled for k in range(count))
    options = "".join(
        _option(panel, labels[k], style.ringed and k == puzzle.target, style)
        for k, panel in enumerate(puzzle.candidates)
    )
    gap = style.gap + 4 + 6 * style.ringed
    joined = style.frame == "ruled" and style.joined and not style.ringed
    sideways = gap + 10 if style.labelled and style.where == "beside" else 0 if joined else gap
    options = _grid(options, across, f"gap:{gap + 8 * style.labelled}px {sideways}px")
    if style.frame == "bare" or rng.random() < 0.25:
        heading = rng.choice(("Answers", "Options", "Choose one:"))
        options = f"<div><p style='border-bottom:1px solid #999'>{heading}</p>{options}</div>"
    css = f"flex-direction:{'row' if style.beside else 'column'};gap:{style.apart}px;"
    if style.board:
        css += f"background:{style.paper};color:#222;padding:14px;border-radius:{style.round}px"
    return f"<div class=puzzle style='{css}'>{matrix}{options}</div>", labels


def _grid(items: str, across: int, css: str) -> str:
    return (
        f"<div class=grid style='grid-template-columns:repeat({across},auto);{css}'>{items}</div>"
    )


def _option(panel: np.ndarray, label: str, ringed: bool, style: _Style) -> str:
    css = f"outline:3px solid {style.accent};outline-offset:2px;z-index:1;" if ringed else ""
    if not label:
        return f"<div class=option>{_cell(panel, style.small, style, css)}</div>"
    look = f"font-size:{style.font}px;font-weight:{style.weight};"
    if style.form == "badge":
        look += f"width:1.4em;line-height:1.4;border-radius:{style.round + 2}px;{style.badge};"
    else:
        label = style.form.format(label)
    if style.where == "inside":
        look = f"position:absolute;top:3px;{style.corner};color:#222;{look}"
        css += f"padding-top:{round(1.4 * style.font) + 6}px"
    tag = f"<span class=label style='min-width:1.3em;{look}'>{label}</span>"
    if style.where == "inside":
        return f"<div class=option>{_cell(panel, style.small, style, css, tag)}</div>"
    flow = {"above": "column", "below": "column-reverse", "beside": "row;justify-content:end"}
    cell = _cell(panel, style.small, style, css)
    return f"<div class=option style='flex-direction:{flow[style.where]}'>{tag}{cell}</div>"


def _cell(panel: np.ndarray | None, side: int, style: _Style, css: str = "", tag: str = "") -> str:
    """Returns a panel in its frame, or the missing cell if there is no panel."""
    size = f"width:{side}px;height:{side}px"
    if panel is None:
        inner = f"<div class=panel style='{size};font-size:{side // 2}px'>{style.mark}</div>"
    else:
        file = io.BytesIO()
        Image.fromarray(panel).save(file, "PNG", compress_level=1)
        data = base64.b64encode(file.getvalue()).decode()
        inner = f"<img class=panel style='{size}' src='data:image/png;base64,{data}'>"
    paper, shape = f"background:{style.paper}", f"border-radius:{style.radius}px"
    frame = {
        "bare": "",
        "ruled": f"{paper};border:{style.line};margin:0 -{style.line[0]}px -{style.line[0]}px 0",
        "framed": f"{paper};border:{style.line};{shape};box-shadow:{style.shadow}",
    }[style.frame]
    return f"<div class=cell style='padding:{style.inset}px;{frame};{css}'>{inner}{tag}</div>"


def photographed(
    picture: Image.Image, placed: list[Placed], rng: Random
) -> tuple[Image.Image, list[Placed]]:
    """Returns the whole page on a desk, as a phone sees it, and its puzzles there."""
    outline = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], float) * picture.size
    view = _camera(picture.size, rng)
    # Zoom until no cell's side is shorter than on the page. The axis meets the picture's centre.
    cells = np.concatenate([outline[None], *(puzzle.corners for puzzle in placed)])
    before, after = (
        np.linalg.norm(quads - np.roll(quads, 1, axis=1), axis=-1)
        for quads in (cells, _mapped(view, cells))
    )
    zoom = (before / after).max()
    half = np.ceil(np.abs(_mapped(view, outline)).max(0) * zoom * rng.uniform(1.02, 1.15))
    view = np.array([[zoom, 0, half[0]], [0, zoom, half[1]], [0, 0, 1]]) @ view
    size, back = (2 * int(half[0]), 2 * int(half[1])), np.linalg.inv(view)
    page = picture.convert("RGBA").transform(
        size, Image.Transform.PERSPECTIVE, tuple(back.flat[:8] / back[2, 2]), Image.BICUBIC
    )

    noise = np.random.default_rng(rng.getrandbits(64))
    wood = rng.choice(((150, 108, 70), (196, 168, 128), (70, 62, 58), (205, 205, 200)))
    desk = Image.fromarray((noise.uniform(0.85, 1.1, (90, 4, 1)) * wood).astype(np.uint8))
    desk = desk.resize(size, Image.BICUBIC)
    desk.paste(page, mask=page)
    desk = desk.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1.0)))
    light = Image.fromarray(noise.uniform(rng.uniform(0.6, 0.85), 1, (3, 3)).astype(np.float32))
    light = np.asarray(light.resize(size, Image.BICUBIC))[..., None]
    warmth = rng.uniform(-0.03, 0.06)
    pixels = np.asarray(desk) * light * np.float32([1 + warmth, 1, 1 - warmth])
    pixels += rng.uniform(1.5, 5) * noise.standard_normal(pixels.shape, np.float32)
    file = io.BytesIO()
    photo = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    photo.save(file, "JPEG", quality=rng.randint(60, 92))
    moved = [puzzle._replace(corners=_mapped(view, puzzle.corners)) for puzzle in placed]
    return Image.open(file).convert("RGB"), moved


def _camera(size: tuple[int, int], rng: Random) -> np.ndarray:
    """Returns the homography of a pinhole camera of focal length 1, aimed at the page's centre."""
    slant, axis = math.radians(rng.uniform(0, 25)), rng.uniform(0, math.tau)
    cos, sin = math.cos(slant), math.sin(slant)
    tilt = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
    rotation = _turn(math.radians(rng.uniform(-8, 8)) + axis) @ tilt @ _turn(-axis)
    distance = max(size) * rng.uniform(1.0, 1.6)
    origin = np.array([0, 0, distance]) - rotation[:, :2] @ size / 2
    return np.column_stack([rotation[:, :2], origin])


def _turn(angle: float) -> np.ndarray:
    cos, sin = math.cos(angle), math.sin(angle)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def _mapped(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    seen = points @ homography[:, :2].T + homography[:, 2]
    return seen[..., :2] / seen[..., 2:]
