"""Judges drawings by their pixels. Nothing here takes part in drawing, and nothing is learned."""

import functools
import itertools

import cv2
import numpy as np

from data_builders.raven.drawing import ANGLES, SIDE, SIZES
from data_builders.raven.layouts import Component, Layout, draw
from data_builders.raven.scenes import LOOKS, Scene, Shape

# A drawing matches outright if at most so many pixels, at side 128, have nothing within so many
# levels in each channel, and within such a reach, in the other panel.
MOST_PIXELS, LEVELS, REACH = 9, 40, 3


def nearest(drawing: np.ndarray, candidates: np.ndarray) -> int:
    """Returns the candidate whose blurred colours and edge directions are nearest a drawing's."""
    own = _features(drawing)
    return int(np.argmin([np.square(_features(x) - own).sum() for x in candidates]))


def nearest_in_pixels(drawing: np.ndarray, candidates: np.ndarray) -> int:
    """Returns the candidate with the least sum of squared differences."""
    return int(np.argmin([cv2.norm(drawing, x) for x in candidates]))


def matches(drawing: np.ndarray, panel: np.ndarray) -> bool:
    """Returns whether two panels show the same, but for the finish of their edges."""
    return differing_pixels(drawing, panel) <= MOST_PIXELS


def differing_pixels(drawing: np.ndarray, panel: np.ndarray) -> int:
    """Counts those that have no like pixel near them in the other panel."""
    near = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * REACH + 1,) * 2)
    both = [cv2.GaussianBlur(x, (0, 0), 0.8) for x in (drawing, panel)]
    beyond = [
        np.maximum(cv2.subtract(x, cv2.dilate(y, near)), cv2.subtract(cv2.erode(y, near), x))
        for x, y in (both, both[::-1])
    ]
    return int((np.max(beyond, axis=(0, 3)) > LEVELS).sum())


def _features(panel: np.ndarray) -> np.ndarray:
    """Edges count by direction, so that hatching agrees wherever its lines begin."""
    colours = panel.astype(np.float32) / 255
    smooth = cv2.GaussianBlur(colours, (0, 0), 0.8)
    edges = (cv2.Sobel(smooth, -1, 1, 0) + 1j * cv2.Sobel(smooth, -1, 0, 1)) / 4
    edges = np.take_along_axis(edges, abs(edges).argmax(axis=-1, keepdims=True), axis=-1)
    ways = abs(edges) * np.cos(np.angle(edges) - np.pi / 4 * np.arange(4, dtype=np.float32)) ** 4
    blurred = cv2.GaussianBlur(colours, (0, 0), 1.5), 2 * cv2.GaussianBlur(ways, (0, 0), 2.5)
    return np.dstack(blurred)


def scene_in(layout: Layout, grey: np.ndarray) -> Scene:
    """Reads a panel of RAVEN by trying every shape that the generator can draw in every slot."""
    ink, explained, groups = ~grey, np.zeros((SIDE, SIDE), np.uint8), []
    for number, component in enumerate(layout.components):
        is_fair = explained == 0
        for inner in layout.components[number + 1 :]:
            for slot in range(len(inner.slots)):
                is_fair[_box(inner, slot, stride=1)] = False
        shapes, templates, squares = _templates(component)
        group = []
        for slot in range(len(component.slots)):
            weights = is_fair[_box(component, slot)].ravel().astype(np.float32)
            errors = squares @ weights - 2 * templates @ (
                weights * ink[_box(component, slot)].ravel()
            )
            if errors.min() < 0:  # An empty slot has the error 0.
                group.append(shapes[errors.argmin()]._replace(slot=slot))
                component.draw(explained, group[-1])
        groups.append(tuple(group))
    return tuple(groups)


def scenes_of(layout: Layout, grey: np.ndarray) -> list[Scene]:
    """Returns the scenes that give just these pixels. Two sizes of a tiny square look the same."""
    *others, last = scene_in(layout, grey)
    sizes = [[x._replace(size=x.size + more) for more in (0, 1)] for x in last]
    ways = itertools.product(*sizes) if layout.name == "O-IG" else [last]
    scenes = [(*others, own) for own in ways if all(x.size < len(SIZES) for x in own)]
    return [x for x in scenes if np.array_equal(draw(layout, [x])[0], grey)]


def differences(first: Scene, second: Scene) -> int:
    """Counts the attributes in which two scenes differ, apart from the angles."""
    count = 0
    for one, other in zip(first, second, strict=True):
        count += len(one) != len(other)
        for name in ("slot", *LOOKS):
            count += {getattr(x, name) for x in one} != {getattr(x, name) for x in other}
    return count


def _box(component: Component, slot: int, stride: int = 0) -> tuple[slice, ...]:
    half = int(SIDE * component.side / 2) - 1
    centre = (int(SIDE * x) for x in component.slots[slot])
    return tuple(slice(x - half, x + half, stride or 1 + (half > SIDE / 3)) for x in centre)


@functools.cache
def _templates(component: Component) -> tuple[list[Shape], np.ndarray, np.ndarray]:
    levels = itertools.product(*map(component.levels, LOOKS), np.argsort(np.abs(ANGLES)).tolist())
    shapes, templates = [Shape(0, *x) for x in levels], []
    for shape in shapes:
        ink = np.zeros((SIDE, SIDE), np.uint8)
        component.draw(ink, shape)
        templates.append(ink[_box(component, 0)].ravel())
    return shapes, np.array(templates, np.float32), np.square(templates, dtype=np.float32)
