"""Wrong answers, each of which is the right one with edits that break a rule.

Each of the ways to make them returns the right scene, and then the wrong ones.
"""

from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import NamedTuple

from data_builders.raven.layouts import Layout, draw
from data_builders.raven.rules import Plan, Slots, T, moved, slot_sets
from data_builders.raven.scenes import LOOKS, Group, Scene
from scl_jax.core.geometry import CANDIDATES

_EDITS = 3  # I-RAVEN changes so many attributes, and each is right or wrong in a candidate.


class TooFewEdits(Exception):
    """A scene has too few wrong neighbours. That happens only in layouts smaller than RAVEN's."""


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
            # Another number of objects has a new look only if none of the old levels is left.
            differs = set(before).isdisjoint(after) if recounted else before != after
            if differs:
                found.append(Edit(index, look))
    return found


def raven_answers(rng: Random, layout: Layout, plans: Sequence[Plan], right: Scene) -> list[Scene]:
    """RAVEN (Zhang et al. 2019): each wrong answer is one edit away from the right one."""
    editor = _Editor(rng, plans, right)
    scenes = [right]
    while len(scenes) < CANDIDATES:
        if made := editor.edit():
            _, scene = made
            scenes.append(scene)
    return scenes


def fair_answers(rng: Random, layout: Layout, plans: Sequence[Plan], right: Scene) -> list[Scene]:
    """RAVEN-FAIR (Benny et al. 2021): each is one edit away from any earlier candidate."""
    pool = [_Editor(rng, plans, right)]
    images = {draw(layout, [right]).tobytes()}
    while len(pool) < CANDIDATES:
        parent = _pick(rng, [member for member in pool if member.streams])
        if made := parent.edit():
            attribute, scene = made
            image = draw(layout, [scene]).tobytes()
            if image not in images:
                images.add(image)
                pool.append(_Editor(rng, plans, scene, (*parent.banned, attribute)))
    return [member.scene for member in pool]


def impartial_answers(
    rng: Random, layout: Layout, plans: Sequence[Plan], right: Scene
) -> list[Scene]:
    """I-RAVEN (Hu et al. 2021): all combinations of right and wrong in three attributes."""
    chosen = _three_of(rng, layout, allowed_edits(plans, right))
    chosen.sort(key=lambda edit: edit.attribute == "number")
    scenes = [right]
    for edit in chosen:
        plan, group = plans[edit.component], right[edit.component]
        if edit.attribute == "number":
            # With a mesh, a position in any component keeps a wrong count from filling this one.
            moving = [x.component for x in chosen if x.attribute == "position"]
            positions = 2 if edit.component in moving or (moving and layout.has_overlay) else 1
            wrong = _wrong_values(len(scenes), is_last=edit == chosen[-1])
            scenes += _recounted(rng, plan, scenes, edit.component, wrong, positions)
            continue
        if edit.attribute == "position":
            slots = _other_slots(rng, plan, group)[0]
            groups = [moved(scene[edit.component], slots) for scene in scenes]
        else:
            look = edit.attribute
            levels = _other_levels(rng, plan, group, look, plan.alike(look))[0]
            groups = [_with_levels(scene[edit.component], look, levels) for scene in scenes]
        scenes += [
            _with_group(scene, edit.component, new)
            for scene, new in zip(scenes, groups, strict=True)
        ]
    if len(scenes) < CANDIDATES:
        raise TooFewEdits
    return scenes


def partial_answers(
    rng: Random, layout: Layout, plans: Sequence[Plan], right: Scene
) -> list[Scene]:
    """Rel-k: as I-RAVEN on the ruled attributes, with the others random in each candidate."""
    allowed = allowed_edits(plans, right)
    if len(allowed) >= _EDITS:
        scenes = impartial_answers(rng, layout, plans, right)
    else:
        rng.shuffle(allowed)
        allowed.sort(key=lambda edit: len(plans[edit.component].component.levels(edit.attribute)))
        scenes = [right]
        for index, look in allowed:
            wrong = _wrong_values(len(scenes), is_last=(index, look) == allowed[-1])
            levels = _other_levels(rng, plans[index], right[index], look, alike=True)
            # The right value occurs once. Repeating a single wrong one hides it best.
            levels += levels[:1] * wrong
            scenes += [
                _with_group(scene, index, _with_levels(scene[index], look, new))
                for new in levels[:wrong]
                for scene in scenes
            ]
    while True:
        noisy = [
            tuple(_with_noise(rng, plan, group) for plan, group in zip(plans, scene, strict=True))
            for scene in scenes
        ]
        upright = {tuple(group[0]._replace(angle=0) for group in scene) for scene in noisy}
        if len(upright) == CANDIDATES:
            return noisy


ANSWERS: dict[str, Callable[[Random, Layout, Sequence[Plan], Scene], list[Scene]]] = {
    "i-raven": impartial_answers,
    "raven": raven_answers,
    "raven-fair": fair_answers,
}


class _Editor:
    """Hands out single edits of a scene, never the same one twice."""

    def __init__(
        self, rng: Random, plans: Sequence[Plan], scene: Scene, banned: tuple[str, ...] = ()
    ) -> None:
        self.rng, self.scene, self.banned = rng, scene, banned
        self.streams: dict[Edit, Iterator[Group]] = {
            edit: _variations(rng, plans[edit.component], scene[edit.component], edit.attribute)
            for edit in allowed_edits(plans, scene)
            if edit.attribute not in banned
        }

    def edit(self) -> tuple[str, Scene] | None:
        """Returns an attribute and the edited scene, or None if that attribute is used up."""
        edit = _pick(self.rng, list(self.streams))
        group = next(self.streams[edit], None)
        if group is None:
            del self.streams[edit]
            return None
        return edit.attribute, _with_group(self.scene, edit.component, group)


def _wrong_values(scenes: int, is_last: bool) -> int:
    """Returns how many wrong values an attribute takes. The last one fills up the candidates."""
    return CANDIDATES // scenes - 1 if is_last else 1


def _three_of(rng: Random, layout: Layout, allowed: list[Edit]) -> list[Edit]:
    """Returns up to three edits in a random order, of which an overlay has at least one."""
    above = [edit for edit in allowed if layout.components[edit.component].is_overlay]
    if above and len(allowed) > _EDITS:
        below = [edit for edit in allowed if edit not in above]
        count = rng.randint(1, len(above))
        allowed = rng.sample(above, count) + rng.sample(below, _EDITS - count)
    return rng.sample(allowed, min(_EDITS, len(allowed)))


def _pick(rng: Random, options: Sequence[T]) -> T:
    if not options:
        raise TooFewEdits
    return rng.choice(options)


def _recounted(
    rng: Random, plan: Plan, scenes: list[Scene], component: int, wrong: int, positions: int
) -> list[Scene]:
    """Returns `wrong` copies of each scene with other numbers of its objects.

    Scenes that differ in position get different slots, so that they still differ.
    """
    group, total = scenes[0][component], len(plan.component.slots)
    unused = {count: list(slot_sets(total, count)) for count in _other_counts(plan, group)}
    counts: list[int] = []
    recounted = []
    for _ in range(wrong):
        counts = counts or [count for count, sets in unused.items() if len(sets) >= positions]
        count = _pick(rng, counts)
        counts.remove(count)
        copies, remainder = divmod(count, len(group))
        kept = [*range(len(group))] * copies + rng.sample(range(len(group)), remainder)
        new_slots: dict[Slots, Slots] = {}
        for scene in scenes:
            objects = scene[component]
            old = tuple(shape.slot for shape in objects)
            if old not in new_slots:
                new_slots[old] = unused[count].pop(rng.randrange(len(unused[count])))
            new = moved([objects[index] for index in kept], new_slots[old])
            recounted.append(_with_group(scene, component, new))
    return recounted


def _with_noise(rng: Random, plan: Plan, group: Group) -> Group:
    """Returns the objects with random levels of the attributes that have no rule."""
    noise = {
        look: rng.choice(plan.component.levels(look)) for look in LOOKS if look not in plan.rules
    }
    return tuple(shape._replace(**noise) for shape in group)


def _with_group(scene: Scene, component: int, group: Group) -> Scene:
    """Returns a scene with one component's objects replaced."""
    return (*scene[:component], group, *scene[component + 1 :])


def _with_levels(group: Group, look: str, levels: Sequence[int]) -> Group:
    """Returns the objects, each with a new level of one attribute."""
    return tuple(
        shape._replace(**{look: level}) for shape, level in zip(group, levels, strict=True)
    )


def _other_slots(rng: Random, plan: Plan, group: Group) -> list[Slots]:
    """Returns every other set of as many slots, shuffled."""
    own = tuple(sorted(shape.slot for shape in group))
    sets = [slots for slots in slot_sets(len(plan.component.slots), len(own)) if slots != own]
    rng.shuffle(sets)
    return sets


def _other_counts(plan: Plan, group: Group) -> list[int]:
    """Returns every other number of objects."""
    return [count for count in range(1, len(plan.component.slots) + 1) if count != len(group)]


def _other_levels(
    rng: Random, plan: Plan, group: Group, look: str, alike: bool
) -> list[tuple[int, ...]]:
    """Returns new levels for the objects, such that none gets a level twice.

    Levels that merely change places are left out: where objects move, they would be right.
    """
    own = [getattr(shape, look) for shape in group]
    unused = [[new for new in plan.component.levels(look) if new != old] for old in own]
    while True:
        if alike:
            rng.shuffle(unused[0])
            choices = [(level,) * len(own) for level in unused[0]]
        else:
            for levels in unused:
                rng.shuffle(levels)
            choices = list(zip(*unused, strict=True))
        if not choices or sorted(choices[0]) != sorted(own):
            return [choice for choice in choices if sorted(choice) != sorted(own)]


def _variations(rng: Random, plan: Plan, group: Group, attribute: str) -> Iterator[Group]:
    """Yields different changes to one attribute as RAVEN makes them, until they run out."""
    if attribute == "position":
        for slots in _other_slots(rng, plan, group):
            yield moved(group, slots)
    elif attribute == "number":
        total = len(plan.component.slots)
        unused = {count: list(slot_sets(total, count)) for count in _other_counts(plan, group)}
        while counts := [count for count, sets in unused.items() if sets]:
            sets = unused[rng.choice(counts)]
            yield plan.new_objects(rng, sets.pop(rng.randrange(len(sets))))
    else:
        for levels in _other_levels(rng, plan, group, attribute, alike=False):
            yield _with_levels(group, attribute, levels)
