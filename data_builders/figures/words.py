"""An item's rules in words, and what is wrong with each wrong answer."""

from data_builders.figures.item import Item
from data_builders.figures.rules import cells_along
from scl_jax.core.examples import ABSENT

_WHERE = {
    "rows": "Along each row",
    "columns": "Down each column",
    "falling": "Along each diagonal that falls to the right and wraps round",
    "rising": "Along each diagonal that rises to the right and wraps round",
}
_KINDS = {
    "copy": "It copies a neighbouring cell",
    "blend": "It blends two neighbouring cells",
    "wrong_rule": "It follows another rule",
}


def rules_in_words(item: Item) -> list[str]:
    """Returns a sentence for each rule."""
    sentences = []
    for index, variable in enumerate(item.variables):
        if variable.rule is None:
            continue
        directions = ["rows", "columns"] if variable.direction == "both" else [variable.direction]
        for direction in directions:
            (cells,) = cells_along(direction, item.geometry)
            layer = item.layers[variable.layer].name
            phrase = variable.rule.words(item.matrix(index)[cells], variable, layer)
            sentences.append(f"{_WHERE[direction]}, {phrase}.")
    return sentences


def fault_in_words(item: Item, candidate: int) -> str:
    """Returns a sentence on all that is wrong with a candidate, or nothing for the right one."""
    own = item.levels[item.geometry.context + candidate].tolist()
    faults = []
    for variable, right, wrong in zip(item.variables, item.answer.tolist(), own, strict=True):
        layer = item.layers[variable.layer].name
        if wrong == ABSENT:
            faults.append(f"{layer} is missing")
        elif wrong != right:
            values = variable.value(right), variable.value(wrong)
            faults.append(variable.attribute.fault(*values, wrong - right, layer))
    if not faults:
        return ""
    text = "; ".join(dict.fromkeys(faults))
    if kind := _KINDS.get(item.distractors[candidate]):
        return f"{kind}: {text}."
    return f"{text[0].upper()}{text[1:]}."
