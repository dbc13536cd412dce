"""A problem's labelled rules as sentences, for people and for language models."""

import numpy as np

from data_builders.pgm import problem as pgm
from data_builders.raven import mesh
from data_builders.raven.layouts import KNOWN
from data_builders.raven.scenes import ATTRIBUTES, LOOKS, RULES
from scl_jax.core.examples import ABSENT, Example
from scl_jax.data.breakdowns import varying_rules

_NOUNS = {"number": "count", "position": "arrangement", "type": "shape", "color": "shade"}
_PHRASES = {
    "Constant": "the {} stays the same",
    "Progression": "the {} changes by a fixed step",
    "Arithmetic": "the third {} is the sum or the difference of the first two",
    "Distribute_Three": "the {} takes the same three values in some order",
}
_ON_POSITION = {
    "Progression": "the objects move on by a fixed number of places",
    "Arithmetic": "the third arrangement is the union or the difference of the first two",
}
_PARTS = {"Left": "left", "Right": "right", "Up": "upper", "Down": "lower"}
_PARTS |= {"Out": "outer", "In": "inner"}
_PGM_PHRASES = {
    "progression": "rises from panel to panel",
    "consistent_union": "takes the same three values in some order",
    **{x: f"in the third panel is the {x} of those in the first two" for x in ("XOR", "OR", "AND")},
}


def raven_rule_text(example: Example) -> str:
    """Returns a sentence for each part. It leaves out the rules that constrain nothing."""
    keys = example.keys() & {"rules", "layout", "slots"}
    (indices,) = varying_rules({key: np.asarray(example[key])[None] for key in keys})
    parts = {}
    for index, row in enumerate(indices):
        rules = {name: RULES[x] for name, x in zip(ATTRIBUTES, row, strict=True) if x != ABSENT}
        if example["uniform"][index] == 0 and _makes_objects_anew(rules):
            rules = {k: x for k, x in rules.items() if k not in LOOKS or x != "Constant"}
        parts[_part_name(int(example["layout"]), index)] = rules
    parts = {name: rules for name, rules in parts.items() if rules}
    if len(parts) == 1:
        parts = {"": parts.popitem()[1]}
    if "mesh_rules" in example:
        parts[" of the mesh"] = mesh.rules_in(example)
    line = "column" if np.any(example.get("columns", 0)) else "row"
    return " ".join(_sentence(line, name, rules) for name, rules in parts.items() if rules)


def pgm_rule_text(example: Example) -> str:
    """Returns a sentence for each triple. PGM does not say whether it is on rows or columns."""
    return " ".join(
        f"Along each row or column, the {pgm.ATTRIBUTES[attribute]} of the {pgm.OBJECTS[kind]}s "
        f"{_PGM_PHRASES[pgm.RELATIONS[relation]]}."
        for kind, attribute, relation in example["triples"].tolist()
        if kind != ABSENT
    )


def _makes_objects_anew(rules: dict[str, str]) -> bool:
    """If such objects are not alike either, then Constant says nothing of them."""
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
    if attribute == "position" and rule in _ON_POSITION:
        return _ON_POSITION[rule]
    return _PHRASES[rule].format(_NOUNS.get(attribute, attribute))
