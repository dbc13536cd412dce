"""The regimes of A-I-RAVEN (Małkiński and Mańdziuk 2025), which withhold rules until the test."""

from collections.abc import Mapping
from typing import NamedTuple

from data_builders.common.regimes import plain_name
from data_builders.raven.rules import Rule, options
from data_builders.raven.scenes import Region
from scl_jax.core.errors import unknown


class Regime(NamedTuple):
    """A regime of A-I-RAVEN (Małkiński and Mańdziuk 2025).

    Its attributes have one rule in training and validation, and any other in the test.
    """

    attributes: tuple[str, ...]
    rule: str = "Constant"

    def governed(self, component: Region) -> list[str]:
        """Returns those that can vary in a component, as `choose_rules` names them."""
        names = ["number" if name == "position" else name for name in self.attributes]
        return [name for name in names if len(component.levels(name)) > 1]

    def suits(self, component: Region) -> bool:
        """Returns whether each governed attribute can have the regime's rule, and another too."""
        for attribute in self.governed(component):
            names = {rule.name for rule in options(component, attribute)}
            if self.rule not in names or len(names) == 1:
                return False
        return True

    def admits(self, rules: Mapping[str, Rule], component: Region, is_test: bool) -> bool:
        """Returns whether a component may have these rules in that split."""
        return all((rules[name].name != self.rule) == is_test for name in self.governed(component))


REGIMES = {
    "color": Regime(("color",)),
    "position": Regime(("position",)),
    "size": Regime(("size",)),
    "type": Regime(("type",)),
    "color-size": Regime(("color", "size")),
    "color-type": Regime(("color", "type")),
    "size-type": Regime(("size", "type")),
    "color-progression": Regime(("color",), "Progression"),
    "color-arithmetic": Regime(("color",), "Arithmetic"),
    "color-distributethree": Regime(("color",), "Distribute_Three"),
}


def withheld_in(folder: str) -> list[str]:
    """Returns the attributes whose rules are withheld, if a folder is named after a regime."""
    regime = REGIMES.get(plain_name(folder))
    if regime is None:
        return []
    if "position" in regime.attributes:  # Number and position share one rule.
        return ["number", *regime.attributes]
    return list(regime.attributes)


def regime_name(folder: str) -> str:
    """Returns the key in `REGIMES` of a regime that is named as its folder is."""
    name = plain_name(folder)
    if name not in REGIMES:
        raise unknown("data.regime of A-I-RAVEN", folder, REGIMES)
    return name
