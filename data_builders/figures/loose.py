"""Items that are made for training, and not for people: more varied than `figures`, and less fair.

Their figures may be tiny, cross one another or roam the whole cell. Any attributes may go together,
and some may change at random. Nothing checks that a person could see every rule.
"""

import dataclasses

import numpy as np
from numpy.random import Generator

from data_builders.figures.attributes import ATTRIBUTES
from data_builders.figures.chance import pick, shuffled
from data_builders.figures.distractors import PEOPLES, Distractors
from data_builders.figures.generator import FiguresGenerator, random_guides
from data_builders.figures.item import Item, Layer, Variable
from data_builders.figures.layers import Unfit
from data_builders.figures.matrices import Matrix
from data_builders.figures.rules import NOMINAL, NUMBER, SET, Scale, directions_of
from data_builders.figures.scenes import Drafter

REVISION = 1

_DIRECTION_WEIGHTS = {"rows": 3, "columns": 1.3, "falling": 1, "rising": 1, "both": 1}
_FREE = 0.08  # So often an attribute without a rule changes at random.


class LooseGenerator(FiguresGenerator):
    """Takes the settings of `FiguresGenerator`, of which `distractors` has no effect."""

    def _item(self, rng: Generator, rules: int, layers: int) -> Item:
        drafts = Drafter(rng, self.families, self.geometry.cells == 4).layers()
        variables = [x.variable(k) for k, (_, options) in enumerate(drafts) for x in options]
        matrices = [np.full(self.geometry.cells, _any_level(rng, x)) for x in variables]
        wanted = rules + int(rng.integers(len(drafts)))
        wishes = [x.wish for _, options in drafts for x in options]
        for rank, index in enumerate(rng.permutation(len(variables))):
            if wishes[index] or rank < wanted:
                ruled = self._with_rule(rng, variables[index], wishes[index])
                variables[index], matrices[index] = ruled
        is_free = np.array([x.rule is None and rng.random() < _FREE for x in variables])
        bound = np.flatnonzero(~is_free)

        cells = np.array(matrices).T
        maker = Distractors(
            rng, self.selection.matrices, [variables[k] for k in bound], cells[:, bound]
        )
        candidates = maker.balanced() if rng.random() < 0.4 else maker.of_kinds(PEOPLES)
        levels = np.array(
            [[_any_level(rng, x) for x in variables] for _ in range(self.geometry.panels)]
        )
        levels[:, bound] = np.concatenate([cells[:-1, bound], candidates.levels])
        item = Item(
            self.geometry,
            tuple(Layer("the figure", look, frozenset()) for look, _ in drafts),
            tuple(variables),
            levels,
            candidates.target,
            tuple(candidates.kinds),
            random_guides(rng),
            self._wear(rng, len(drafts)),
        )
        return _scattered(rng, item)

    def _with_rule(
        self, rng: Generator, variable: Variable, wish: tuple[str, ...]
    ) -> tuple[Variable, Matrix]:
        options = [
            (rule, direction)
            for rule in self.selection.rules.get(variable.attribute.name, ())
            if variable.scale.kind in rule.kinds
            for direction in directions_of(rule, self.geometry)
        ]
        while options:
            weights = [min(rule.weight, 1.5) * _DIRECTION_WEIGHTS[way] for rule, way in options]
            names = [(rule.name, way) for rule, way in options]
            choice = names.index(wish) if wish in names else pick(rng, range(len(names)), weights)
            rule, way = options.pop(choice)
            matrix = self.selection.matrices.sample(rng, rule, way, variable.scale)
            if matrix is not None:
                return dataclasses.replace(variable, rule=rule, direction=way), matrix
        raise Unfit


def _any_level(rng: Generator, variable: Variable) -> int:
    """Returns a level at which the layer shows."""
    levels = variable.scale.levels
    return pick(
        rng, [x for x in levels if x > 0] if variable.scale.kind in (SET, NUMBER) else levels
    )


def _scattered(rng: Generator, item: Item) -> Item:
    """Now and then, the copies that a rule counts take any of their places in each panel."""
    variables, levels = list(item.variables), item.levels.copy()
    for index, variable in enumerate(variables):
        places = variable.values[-1]
        if variable.attribute is not ATTRIBUTES["count"] or rng.random() < 0.6:
            continue
        # Each panel gets a value of its own. A layer that is left out keeps its negative level.
        counts = levels[:, index].clip(0)
        values = [tuple(shuffled(rng, places)[:count]) for count in counts]
        scale = Scale(NOMINAL, range(len(values)))
        variables[index] = dataclasses.replace(variable, values=values, scale=scale)
        levels[:, index] = np.where(levels[:, index] < 0, levels[:, index], scale.levels)
    return dataclasses.replace(item, variables=tuple(variables), levels=levels)
