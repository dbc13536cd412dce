"""Pictures of whole puzzles whose every cell lies at a known place."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from data_builders.raven.generator import RavenGenerator
from data_builders.raven.layouts import find_layout


def problem_of(layout, number=0, **kind):
    """Returns a generated problem and its panels."""
    generator = RavenGenerator(seed=16, **kind)
    problem = generator.problem(find_layout(layout), number)
    return problem, generator.panels(problem, number)


def sheet(
    panels,
    side=96,
    gap=12,
    frame=2,
    columns=4,
    place="below",
    label=None,
    mark="?",
    own=None,
    names="ABCDEFGHIJ",
    rows=3,
):
    """Returns the picture, and the centres of the matrix's cells and of the candidates.

    `own` is the candidates' side, and `label` the place of their letters in one, from its corner.
    """
    missing = rows**2 - 1
    own, count, margin = own or side, len(panels) - missing, 40
    pitch, across = side + gap, own + gap
    down = across + own // 4 * bool(label)
    matrix = np.array([(k % rows * pitch, k // rows * pitch, side) for k in range(rows**2)])
    others = np.array([(k % columns * across, k // columns * down, own) for k in range(count)])
    if place == "left":
        matrix[:, 0] += columns * across + side // 2
    else:
        others[:, int(place == "below")] += rows * pitch + side // 2
    boxes = np.concatenate([matrix, others]) + np.array([[margin, margin, 0]])
    picture = Image.new("L", tuple((boxes[:, :2] + boxes[:, 2:]).max(0) + margin), 255)
    draw = ImageDraw.Draw(picture)
    for (x, y, size), panel in zip(np.delete(boxes, missing, 0).tolist(), panels, strict=True):
        picture.paste(Image.fromarray(panel).resize((size, size), Image.Resampling.LANCZOS), (x, y))
    for x, y, size in boxes.tolist() if frame else ():
        reach = (frame + 1) // 2
        draw.rectangle(
            (x - reach, y - reach, x + size + reach - 1, y + size + reach - 1), None, 0, frame
        )
    centres = boxes[:, :2] + boxes[:, 2:] / 2
    draw.text(tuple(centres[missing]), mark, 0, ImageFont.load_default(side // 2), "mm")
    draw.text((margin, margin // 2), "Problem 10 of 80", 0, ImageFont.load_default(16), "lm")
    for letter, (x, y, size) in zip(names, boxes[rows**2 :] if label else (), strict=False):
        spot = x + label[0] * size, y + label[1] * size
        draw.text(spot, letter, 0, ImageFont.load_default(size // 7), "mm")
    return picture, centres
