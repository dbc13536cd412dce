"""RAVEN's XML files, which list every object of every panel."""

import contextlib
import json
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import defusedxml.ElementTree
import numpy as np

from data_builders.raven import drawing
from data_builders.raven.answers import differences
from data_builders.raven.layouts import KNOWN, MOST_PARTS, MOST_SLOTS, RANDOM, Component, Layout
from data_builders.raven.lines import MESH, with_mesh
from data_builders.raven.problem import Problem
from data_builders.raven.random_layouts import layout_of_boxes
from data_builders.raven.scenes import ATTRIBUTES, LOOKS, RULES, Group, Scene, Shape
from scl_jax.core.errors import UserError, first_line
from scl_jax.core.examples import Example
from scl_jax.core.geometry import CONTEXT, PANELS

_UNIFORM = "3"  # The one level of `Uniformity` that means yes.
_DOWN_COLUMNS = {"direction": "columns"}
_LEVEL_NAMES = ("Type", "Size", "Color", "Angle")  # In the order of a `Shape`'s fields.


def read_problem(data: bytes, target: int = 0) -> Problem:
    """Returns the objects and their rules. The target is not in the XML."""
    with _parsed(data) as root:
        return _problem(root, target)


def read_labels(data: bytes) -> Example:
    """Returns all labels of a prepared example that a file gives, those of a mesh included."""
    return read_problem(data).to_arrays()


def write_problem(problem: Problem) -> bytes:
    """Returns a file in the form of I-RAVEN's."""
    root = Element("Data")
    panels = SubElement(root, "Panels")
    for scene in problem.scenes:
        panels.append(_panel(problem, scene))
    rules = SubElement(root, "Rules", _DOWN_COLUMNS if problem.columns else {})
    for index, names in enumerate(problem.rules):
        group = SubElement(rules, "Rule_Group", id=str(index))
        first = [name for name in ("number", "position") if name in names]
        SubElement(group, "Rule", attr="/".join(first).title(), name=names[first[0]])
        for look in LOOKS:
            if look in names:
                SubElement(group, "Rule", attr=look.title(), name=names[look])
    modified = SubElement(root, "Modified_attributes")
    for index, scene in enumerate(problem.scenes[CONTEXT:]):
        candidate = SubElement(modified, "Candidate", id=str(index))
        for component, name in differences(problem.scenes[CONTEXT + problem.target], scene):
            SubElement(candidate, "Attribute", component_id=str(component), name=name.title())
    return ElementTree.tostring(root)


@contextlib.contextmanager
def _parsed(data: bytes) -> Iterator[Element]:
    try:
        yield defusedxml.ElementTree.fromstring(data)
    except (ElementTree.ParseError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise UserError(f"it is cut off, or not RAVEN's XML ({first_line(error)})") from error


def _problem(root: Element, target: int) -> Problem:
    panels = [panel.findall("Struct/Component/Layout") for panel in root.findall("Panels/Panel")]
    if len(panels) != PANELS:
        raise ValueError(f"{len(panels)} panels")
    is_random = root.find(f"Panels/Panel/Struct[@name='{RANDOM.root}']") is not None
    layout = _random_layout(panels[0]) if is_random else _layout(panels[0])
    scenes = tuple(
        tuple(_group(node, c) for node, c in zip(nodes, layout.components, strict=True))
        for nodes in panels
    )
    groups = root.findall("Rules/Rule_Group")
    if len(groups) > len(layout.components):
        raise ValueError("more groups of rules than components")
    if layout.has_overlay and len(groups) < len(layout.components):
        raise ValueError("the mesh has no rules")
    uniform = tuple(
        node.get("Uniformity") == _UNIFORM or component.is_overlay  # Lines are always alike.
        for node, component in zip(panels[0], layout.components, strict=True)
    )
    columns = any(node.attrib == _DOWN_COLUMNS for node in root.findall("Rules"))
    return Problem(layout, scenes, tuple(map(_rules, groups)), uniform, target, columns)


def _layout(nodes: list[Element]) -> Layout:
    names = [node.attrib["name"] for node in nodes]
    if names[-1:] == [MESH.arrangement]:
        return with_mesh(_layout(nodes[:-1]))
    for layout in KNOWN.values():
        if names == [component.arrangement for component in layout.components]:
            return layout
    raise ValueError(f"unknown layout {names}")


def _random_layout(nodes: list[Element]) -> Layout:
    parts = [np.array(json.loads(node.attrib["Position"]), float).tolist() for node in nodes]
    if not parts or len(parts) > MOST_PARTS or max(map(len, parts)) > MOST_SLOTS:
        raise ValueError(f"a layout has 1 to {MOST_PARTS} parts, of up to {MOST_SLOTS} slots")
    return layout_of_boxes(parts)


def _group(node: Element, component: Component) -> Group:
    scales = (drawing.SIZES, drawing.GREYS, drawing.ANGLES)
    ranges = [component.types, *(range(len(scale)) for scale in scales)]
    shapes = []
    for entity in node.findall("Entity"):
        levels = [int(entity.attrib[name]) for name in _LEVEL_NAMES]
        if any(level not in valid for level, valid in zip(levels, ranges, strict=True)):
            raise ValueError(f"levels {levels} are out of range")
        shapes.append(Shape(component.slot_at(json.loads(entity.attrib["bbox"])), *levels))
    return tuple(shapes)


def _rules(group: Element) -> dict[str, str]:
    rules = {
        attribute: rule.attrib["name"]
        for rule in group
        for attribute in rule.attrib["attr"].lower().split("/")
    }
    if not (set(rules) <= set(ATTRIBUTES) and set(rules.values()) <= set(RULES)):
        raise ValueError(f"unknown rules {rules}")
    return rules


def _panel(problem: Problem, scene: Scene) -> Element:
    panel = Element("Panel")
    struct = SubElement(panel, "Struct", name=problem.layout.root)
    for index, (component, group) in enumerate(zip(problem.layout.components, scene, strict=True)):
        boxes = [component.box(slot) for slot in range(len(component.slots))]
        node = SubElement(
            SubElement(struct, "Component", id=str(index), name=component.name),
            "Layout",
            Number=str(len(group) - 1),
            Position=str(boxes),
            Uniformity=_UNIFORM if problem.uniform[index] else "0",
            name=component.arrangement,
        )
        for shape in group:
            levels = {name: str(getattr(shape, name.lower())) for name in sorted(_LEVEL_NAMES)}
            box = {"bbox": str(boxes[shape.slot])}
            SubElement(node, "Entity", levels | box | _footprint(component, shape))
    return panel


def _footprint(component: Component, shape: Shape) -> dict[str, str]:
    """Returns the pixels that a shape covers, as run lengths and as a box."""
    ink = np.zeros((drawing.SIDE, drawing.SIDE), np.uint8)
    component.draw(ink, shape._replace(color=len(drawing.GREYS) - 1))
    covered = ink > 0
    runs = np.flatnonzero(np.diff(covered.ravel(), prepend=False, append=False)) + 1
    runs[1::2] -= runs[::2]  # From each run's start and end to its start and length.
    rows = np.flatnonzero(covered.any(axis=1)) / drawing.SIDE
    columns = np.flatnonzero(covered.any(axis=0)) / drawing.SIDE
    box = [rows.mean(), columns.mean(), np.ptp(rows), np.ptp(columns)]
    return {
        "mask": str(runs.tolist()).replace(" ", ""),
        "real_bbox": str(np.round(box, 4).tolist()),
    }
