"""The three ways to make wrong answers. Each returns the right scene, then seven wrong ones."""

from collections.abc import Callable, Iterator, Sequence
from random import Random

from data_builders.raven import edits
from data_builders.raven.edits import Edit
from data_builders.raven.layouts import Layout, draw
from data_builders.raven.matrices import Plan, moved
from data_builders.raven.rules import Slots, T, slot_sets
from data_builders.raven.scenes import LOOKS, Group, Scene
from scl_jax.core.geometry import CANDIDATES

_EDITS = 3  # Each is made or not, which gives eight candidates.


class TooFewEdits(Exception):
    """A scene has too few wrong neighbours. That happens only in layouts smaller than RAVEN's."""


def raven_answers(rng: Random, layout: Layout, plans: Sequence[Plan], right: Scene) -> list[Scene]:
    """RAVEN (Zhang et al. 2019): each wrong answer is one edit away from the right one."""
    editor = _Editor(rng, plans, right)
    scenes = [right]
    while len(scenes) < CANDIDATES:
        if made := editor.edit():
            scenes.append(made[1])
    return scenes


def fair_answers(rng: Random, layout: Layout, plans: Sequence[Plan], right: Scene) -> list[Scene]:
    """RAVEN-FAIR (Benny et al. 2021): each is one edit away from any earlier candidate."""
    pool = [_Editor(rng, plans, right)]
    images = {draw(layout, [right]).tobytes()}
    while len(pool) < CANDIDATES:
        parent = _pick(rng, [member for member in pool if member.streams])
        if made := parent.edit():
            attribute, scene = made
            if (image := draw(layout, [scene]).tobytes()) not in images:
                images.add(image)
                pool.append(_Editor(rng, plans, scene, (*parent.banned, attribute)))
    return [member.scene for member in pool]


def impartial_answers(
    rng: Random, layout: Layout, plans: Sequence[Plan], right: Scene
) -> list[Scene]:
    """I-RAVEN (Hu et al. 2021): all combinations of right and wrong in three attributes."""
    chosen = _three_of(rng, layout, edits.allowed_edits(plans, right))
    chosen.sort(key=lambda edit: edit.attribute == "number")
    scenes = [right]
    for edit in chosen:
        # The last attribute takes as many values as it needs to make eight candidates.
        wrong = CANDIDATES // len(scenes) - 1 if edit == chosen[-1] else 1
        plan, group = plans[edit.component], right[edit.component]
        if edit.attribute == "number":
            # With a mesh, a position in any component keeps a wrong count from filling this one.
            moving = [x.component for x in chosen if x.attribute == "position"]
            positions = 2 if edit.component in moving or (moving and layout.has_overlay) else 1
            scenes += _recounted(rng, plan, scenes, edit.component, wrong, positions)
            continue
        if edit.attribute == "position":
            slots = edits.other_slots(rng, plan, group)[0]
            groups = [moved(scene[edit.component], slots) for scene in scenes]
        else:
            look = edit.attribute
            levels = edits.other_levels(rng, plan, group, look, plan.alike(look))[0]
            groups = [edits.with_levels(scene[edit.component], look, levels) for scene in scenes]
        scenes += [
            edits.with_group(scene, edit.component, new)
            for scene, new in zip(scenes, groups, strict=True)
        ]
    if len(scenes) < CANDIDATES:
        raise TooFewEdits
    return scenes


def partial_answers(
    rng: Random, layout: Layout, plans: Sequence[Plan], right: Scene
) -> list[Scene]:
    """Rel-k: as I-RAVEN on the ruled attributes, with the others random in each candidate."""
    allowed = edits.allowed_edits(plans, right)
    if len(allowed) >= _EDITS:
        scenes = impartial_answers(rng, layout, plans, right)
    else:
        rng.shuffle(allowed)
        allowed.sort(key=lambda edit: len(plans[edit.component].component.levels(edit.attribute)))
        scenes = [right]
        for index, look in allowed:
            wrong = CANDIDATES // len(scenes) - 1 if (index, look) == allowed[-1] else 1
            levels = edits.other_levels(rng, plans[index], right[index], look, alike=True)
            # The right value occurs once. Repeating a single wrong one hides it best.
            levels += levels[:1] * wrong
            scenes += [
                edits.with_group(scene, index, edits.with_levels(scene[index], look, new))
                for new in levels[:wrong]
                for scene in scenes
            ]
    while True:
        noisy = [
            tuple(_with_noise(rng, plan, group) for plan, group in zip(plans, scene, strict=True))
            for scene in scenes
        ]
        if len({tuple(group[0][:4] for group in scene) for scene in noisy}) == CANDIDATES:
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
            edit: edits.variations(rng, plans[edit.component], scene[edit.component], edit[1])
            for edit in edits.allowed_edits(plans, scene)
            if edit.attribute not in banned
        }

    def edit(self) -> tuple[str, Scene] | None:
        """Returns an attribute and the edited scene, or None if that attribute is used up."""
        edit = _pick(self.rng, list(self.streams))
        group = next(self.streams[edit], None)
        if group is None:
            del self.streams[edit]
            return None
        return edit.attribute, edits.with_group(self.scene, edit.component, group)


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
    unused = {count: list(slot_sets(total, count)) for count in edits.other_counts(plan, group)}
    counts: list[int] = []
    recounted = []
    for _ in range(wrong):
        counts = counts or [count for count, sets in unused.items() if len(sets) >= positions]
        counts.remove(count := _pick(rng, counts))
        copies, remainder = divmod(count, len(group))
        kept = [*range(len(group))] * copies + rng.sample(range(len(group)), remainder)
        new_slots: dict[Slots, Slots] = {}
        for scene in scenes:
            objects = scene[component]
            old = tuple(shape.slot for shape in objects)
            if old not in new_slots:
                new_slots[old] = unused[count].pop(rng.randrange(len(unused[count])))
            new = moved([objects[index] for index in kept], new_slots[old])
            recounted.append(edits.with_group(scene, component, new))
    return recounted


def _with_noise(rng: Random, plan: Plan, group: Group) -> Group:
    noise = {
        look: rng.choice(plan.component.levels(look)) for look in LOOKS if look not in plan.rules
    }
    return tuple(shape._replace(**noise) for shape in group)
