"""Changes to one attribute of a panel that break its rule."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

from data_builders.raven.matrices import Plan, moved
from data_builders.raven.rules import Slots, slot_sets
from data_builders.raven.scenes import LOOKS, Group, Scene


class Edit(NamedTuple):
    """An attribute of one component."""

    component: int
    attribute: str


def allowed_edits(plans: Sequence[Plan], scene: Scene) -> list[Edit]:
    """Returns the attributes that cannot change without breaking a rule."""
    edits = []
    for index, (plan, group) in enumerate(zip(plans, scene, strict=True)):
        total, first = len(plan.component.slots), plan.rules["number"]
        if total > 1:
            edits.append(Edit(index, "number"))
        if len(group) < total and (first.attribute == "position" or first.name == "Constant"):
            edits.append(Edit(index, "position"))
        edits += [
            Edit(index, look)
            for look in LOOKS
            if look in plan.rules
            and len(plan.component.levels(look)) > 1
            and (plan.keeps_objects or plan.alike(look))
        ]
    return edits


def differences(right: Scene, other: Scene) -> list[Edit]:
    """Returns the attributes in which a candidate visibly differs from the right one."""
    found = []
    for index, (old, new) in enumerate(zip(right, other, strict=True)):
        recounted = len(old) != len(new)
        if {shape.slot for shape in old} != {shape.slot for shape in new}:
            found.append(Edit(index, "number" if recounted else "position"))
        for look in LOOKS:
            before, after = (sorted(getattr(s, look) for s in group) for group in (old, new))
            if set(before).isdisjoint(after) if recounted else before != after:
                found.append(Edit(index, look))
    return found


def with_group(scene: Scene, component: int, group: Group) -> Scene:
    """Returns a scene with one component's objects replaced."""
    return (*scene[:component], group, *scene[component + 1 :])


def with_levels(group: Group, look: str, levels: Sequence[int]) -> Group:
    """Returns the objects, each with a new level of one attribute."""
    return tuple(
        shape._replace(**{look: level}) for shape, level in zip(group, levels, strict=True)
    )


def other_slots(rng: Random, plan: Plan, group: Group) -> list[Slots]:
    """Returns every other set of as many slots, shuffled."""
    own = tuple(sorted(shape.slot for shape in group))
    sets = [slots for slots in slot_sets(len(plan.component.slots), len(own)) if slots != own]
    rng.shuffle(sets)
    return sets


def other_counts(plan: Plan, group: Group) -> list[int]:
    """Returns every other number of objects."""
    return [count for count in range(1, len(plan.component.slots) + 1) if count != len(group)]


def other_levels(
    rng: Random, plan: Plan, group: Group, look: str, alike: bool
) -> list[tuple[int, ...]]:
    """Returns new levels for the objects, such that none gets a level twice.

    Levels that merely change places are left out: where objects move, they would be right.
    """
    own = [getattr(shape, look) for shape in group]
    unused = [[new for new in plan.component.levels(look) if new != old] for old in own]
    while True:
        for levels in unused[: 1 if alike else None]:
            rng.shuffle(levels)
        choices = list(zip(*(unused[:1] * len(own) if alike else unused), strict=True))
        if all(sorted(choice) != sorted(own) for choice in choices[:1]):
            return [choice for choice in choices if sorted(choice) != sorted(own)]


def variations(rng: Random, plan: Plan, group: Group, attribute: str) -> Iterator[Group]:
    """Yields different changes to one attribute as RAVEN makes them, until they run out."""
    if attribute == "position":
        for slots in other_slots(rng, plan, group):
            yield moved(group, slots)
    elif attribute == "number":
        total = len(plan.component.slots)
        unused = {count: list(slot_sets(total, count)) for count in other_counts(plan, group)}
        while counts := [count for count, sets in unused.items() if sets]:
            sets = unused[rng.choice(counts)]
            yield plan.new_objects(rng, sets.pop(rng.randrange(len(sets))))
    else:
        for levels in other_levels(rng, plan, group, attribute, alike=False):
            yield with_levels(group, attribute, levels)
