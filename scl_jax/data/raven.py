"""The dataset `raven`: its settings, its builder, its breakdown, and its rules in words."""

import dataclasses
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Integer

from data_builders import raven
from data_builders.raven.layouts import KNOWN, find_layout, nameable
from data_builders.raven.lines import MESH_ATTRIBUTES, mesh_rules_in
from data_builders.raven.scenes import ATTRIBUTES, LOOKS, RULES
from scl_jax.core.errors import UserError
from scl_jax.core.examples import ABSENT, Example
from scl_jax.data.registry import PIXEL_AUGMENTATIONS, Group, register_dataset
from scl_jax.settings import DataSettings, PuzzleSettings, setting

_NOUNS = {"number": "count", "position": "arrangement", "type": "shape", "color": "shade"}
_PHRASES = {
    "Constant": "the {} stays the same",
    "Progression": "the {} changes by a fixed step",
    "Arithmetic": "the third {} is the sum or the difference of the first two",
    "Distribute_Three": "the {} takes the same three values in some order",
}
_POSITION_PHRASES = {
    "Progression": "the objects move on by a fixed number of places",
    "Arithmetic": "the third arrangement is the union or the difference of the first two",
}
_PARTS = {"Left": "left", "Right": "right", "Up": "upper", "Down": "lower"}
_PARTS |= {"Out": "outer", "In": "inner"}


@dataclasses.dataclass(frozen=True)
class RavenSettings(PuzzleSettings):
    """The `data` settings of RAVEN and its variants.

    Attributes:
      layouts: Any of `Center`, `2x2`, `3x3`, `L-R`, `U-D`, `O-IC` and `O-IG`, or their folder
        names. The default is all seven. `Random` draws a new layout for each problem.
      regime: Which dataset to read, if the source holds several. `all` merges them. Without a
        source, it is the regime of A-I-RAVEN to generate.
      answers: How wrong answers are generated: as in `i-raven`, `raven` or `raven-fair`.
      held_out: An attribute and a rule that meet only in the test split, as in `color,Progression`.
      relations: 1, 2 or 3 gives the paper's Rel-k, in which only that many attributes follow a
        rule.
      unruled: Rel-k draws any other attribute anew for every panel, or else for each `cell` of
        the matrix, or once for each `problem`.
      mesh: True lays lines with their own rule over the panels, as in I-RAVEN-Mesh.
      columns: True makes the rules hold down the columns.
      appearance: A list of changes to how problems are drawn, or `all`.
      varied: True mixes kinds of problem. Each draws its own wrong answers, direction of rules
        and appearance.
    """

    layouts: tuple[str, ...] = ()
    regime: str = ""
    answers: str = setting("i-raven", only_for="generator")
    held_out: tuple[str, ...] = setting((), only_for="generator")
    relations: int = setting(0, only_for="generator")
    unruled: str = setting("", only_for="generator")
    mesh: bool = setting(False, only_for="generator")
    columns: bool = setting(False, only_for="generator")
    appearance: tuple[str, ...] = setting((), only_for="generator")
    varied: bool = setting(False, only_for="generator")


def builder(data: RavenSettings) -> Any:
    """Returns the TFDS builder, which reads `data.source` or else generates problems."""
    generator = raven.RavenGenerator(
        seed=data.seed,
        answers=data.answers,
        held_out=data.held_out,
        relations=data.relations,
        unruled=data.unruled,
        mesh=data.mesh,
        columns=data.columns,
        appearance=data.appearance,
        varied=data.varied,
    )
    return raven.Raven(
        data.source or generator,
        layouts=[str(name) for name in data.layouts],
        problems_per_layout=data.problems_per_layout,
        regime=data.regime,
        image_size=data.image_size,
        skip_bad_files=data.skip_bad_files,
        data_dir=data.dir,
        workers=data.workers,
    )


def check_curriculum(layouts: Sequence[str], data: DataSettings) -> None:
    """Refuses layouts to put first or to repeat, unless they are RAVEN's and the data is too."""
    if layouts and not isinstance(data, RavenSettings):
        raise UserError(f"{data.name} has no layouts to put first or to repeat.")
    for name in layouts:
        find_layout(str(name))


def breakdown(labels: Mapping[str, np.ndarray]) -> Iterator[Group]:
    """Groups problems by layout, and by each rule on an attribute that can vary."""
    for index, layout in nameable().items():
        yield "by_layout", layout.name, labels["layout"] == index
    yield "by_layout", "unknown", ~np.isin(labels["layout"], list(nameable()))
    rules = _varying_rules(labels)
    for column, attribute in enumerate(ATTRIBUTES):
        for index, rule in enumerate(RULES):
            yield "by_rule", f"{attribute}/{rule}", (rules[:, :, column] == index).any(axis=1)
    if "mesh_rules" in labels:
        yield from _by_mesh_rule(labels["mesh_rules"])


def _by_mesh_rule(rules: Integer[np.ndarray, "problem attribute"]) -> Iterator[Group]:
    """A mesh has one rule, so these groups do not overlap. Constant is on both attributes."""
    by_attribute = dict(zip(MESH_ATTRIBUTES, rules.T, strict=True))
    yield "by_mesh_rule", "mesh Constant", by_attribute["position"] == RULES.index("Constant")
    for attribute, indices in by_attribute.items():
        for index, rule in enumerate(RULES):
            if rule != "Constant":
                yield "by_mesh_rule", f"mesh {attribute}/{rule}", indices == index


def _varying_rules(
    labels: Mapping[str, np.ndarray],
) -> Integer[np.ndarray, "problem component attribute"]:
    """Returns the label `rules`, with none on an attribute that cannot vary."""
    rules = labels["rules"].copy()
    if "slots" in labels:  # In a random layout, a single slot has no rule on number or position.
        sides = labels["slots"][..., 2]
        has_one_slot = (sides > 0).sum(axis=2) == 1
        for attribute in ("number", "position"):
            rules[has_one_slot, ATTRIBUTES.index(attribute)] = ABSENT
    for index, layout in nameable().items():
        for row, component in enumerate(layout.components):
            for column, attribute in enumerate(ATTRIBUTES):
                if len(component.levels(attribute)) == 1:
                    rules[labels["layout"] == index, row, column] = ABSENT
    return rules


def rule_text(example: Example) -> str:
    """Returns a sentence for each part. It leaves out the rules that constrain nothing."""
    keys = example.keys() & {"rules", "layout", "slots"}
    (indices,) = _varying_rules({key: np.array([example[key]]) for key in keys})
    parts = {}
    for index, row in enumerate(indices):
        rules = {name: RULES[x] for name, x in zip(ATTRIBUTES, row, strict=True) if x != ABSENT}
        # If objects are made anew for each panel and are not alike, Constant says nothing of them.
        if example["uniform"][index] == 0 and _makes_objects_anew(rules):
            rules = {name: x for name, x in rules.items() if name not in LOOKS or x != "Constant"}
        if rules:
            parts[_part_name(int(example["layout"]), index)] = rules
    if len(parts) == 1:  # The only part needs no name.
        (only,) = parts.values()
        parts = {"": only}
    if "mesh_rules" in example:
        parts[" of the mesh"] = mesh_rules_in(example)
    line = "column" if np.any(example.get("columns", 0)) else "row"
    return " ".join(_sentence(line, name, rules) for name, rules in parts.items() if rules)


def _makes_objects_anew(rules: dict[str, str]) -> bool:
    return rules.get("number", "Constant") != "Constant" or rules.get("position") == "Arithmetic"


def _part_name(layout: int, index: int) -> str:
    components = KNOWN[layout].components if layout in KNOWN else ()
    if index < len(components) and components[index].name in _PARTS:
        return f" of the {_PARTS[components[index].name]} part"
    return f" of part {index + 1}"


def _sentence(line: str, part: str, rules: dict[str, str]) -> str:
    phrases = (_phrase(attribute, rule) for attribute, rule in rules.items())
    return f"Along each {line}{part}, {'; '.join(phrases)}."


def _phrase(attribute: str, rule: str) -> str:
    if attribute == "position" and rule in _POSITION_PHRASES:
        return _POSITION_PHRASES[rule]
    return _PHRASES[rule].format(_NOUNS.get(attribute, attribute))


def panel_attributes(example: Example) -> list[list[Hashable]]:
    """Lists each panel's attributes, and those of its mesh. Files without XML give none."""
    if (example["objects"] == ABSENT).all():
        return []
    values = [list(_attributes(scene)) for scene in example["objects"].tolist()]
    for own, lines in zip(values, example.get("mesh_lines", ()), strict=False):
        own += [lines.sum(), lines.tobytes()]
    return values


def _attributes(scene: list[list[list[int]]]) -> Iterator[Hashable]:
    """Yields each component's number of objects, their slots, and their levels of each look."""
    for component in scene:
        objects = {slot: levels for slot, levels in enumerate(component) if levels[0] != ABSENT}
        yield len(objects)
        yield tuple(objects)
        for look in range(len(LOOKS)):
            yield frozenset(levels[look] for levels in objects.values())


def panel_contents(example: Example) -> list[bytes]:
    """Lists each panel's objects, but not its empty slots, of which random layouts have more."""
    is_filled = (example["objects"] != ABSENT).any(axis=-1)
    if not is_filled.any():
        return []
    return [
        repr((np.argwhere(filled).tolist(), objects[filled].tolist())).encode()
        for objects, filled in zip(example["objects"], is_filled, strict=True)
    ]


register_dataset(
    "raven",
    builder,
    RavenSettings,
    # Its rules hold along the rows only, so the matrix cannot be transposed.
    augmentations=("swap_rows", "shuffle_candidates", *PIXEL_AUGMENTATIONS),
    breakdown=breakdown,
    rule_text=rule_text,
    panel_labels=("objects", "mesh_lines"),
    panel_attributes=panel_attributes,
    panel_contents=panel_contents,
    arrays=("meta_matrix", "meta_structure"),
)
