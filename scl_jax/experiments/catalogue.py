"""What each experiment trains, and the budgets that it can be run at."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from data_builders.raven.drawing import SIDE
from data_builders.raven.generator import REGIMES
from data_builders.raven.layouts import LAYOUTS, RANDOM
from scl_jax.experiments import published
from scl_jax.experiments.published import Published
from scl_jax.models.scl.recipe import SCL_METHOD

Overrides = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Experiment:
    """One run for each model, variant and seed.

    Attributes:
      settings: Those that all runs share.
      variants: The settings that each variant adds, by its name.
      columns: Each is `val`, `test`, their difference `drop`, a layout, or one of `other_tests`.
      other_tests: The data settings of each further test set, by its name.
      pick: `best` reports the best-validated seed, and `mean` the mean of the seeds.
      has_mean: Whether a row gives the mean over the variants.
      by_model: The settings that some models add.
      starts: For a variant that starts from another run, the settings in which that run differs.
    """

    title: str
    models: tuple[str, ...] = ("scl",)
    settings: Overrides = dataclasses.field(default_factory=dict)
    variants: Mapping[str, Overrides] = dataclasses.field(default_factory=lambda: {"": {}})
    columns: tuple[str, ...] = ("val", "test")
    other_tests: Mapping[str, Overrides] = dataclasses.field(default_factory=dict)
    pick: str = "best"
    has_mean: bool = False
    published: Published = dataclasses.field(default_factory=dict)
    note: str = ""
    by_model: Mapping[str, Overrides] = dataclasses.field(default_factory=dict)
    starts: Mapping[str, Overrides] = dataclasses.field(default_factory=dict)

    @property
    def takes_weights(self) -> bool:
        """Whether trained weights can stand in for a model, since no row varies the training."""
        return len(self.variants) == 1 and set(self.columns) <= set(self.other_tests)

    @property
    def varied_settings(self) -> set[str]:
        """The names of the settings in which its variants differ."""
        return {name for settings in self.variants.values() for name in settings}

    @property
    def withholds_rules(self) -> bool:
        """Whether its figures mean something only for weights that never met certain rules."""
        return bool(self.varied_settings & {"data.held_out", "data.regime", "data.relations"})


@dataclasses.dataclass(frozen=True)
class Budget:
    """Settings for all models, and more for some."""

    description: str
    settings: Overrides
    by_model: Mapping[str, Overrides] = dataclasses.field(default_factory=dict)


def _short(steps: int, batch: int, side: int, cooldown: float, eval_every: int) -> Overrides:
    return {
        "train.steps": steps,
        "train.batch_size": batch,
        "data.image_size": side,
        "train.cooldown": cooldown,
        "train.eval_every": eval_every,
    }


_WITH_SOAP = {
    "train.optimizer": "soap",
    "train.learning_rate": 0.004,
    "train.warmup_steps": 50,
    "train.clip_norm": 1.0,
    "train.weight_decay": 0.1,
    "train.decay_all": False,
}
_AT_80, _AS_DRAWN = {"data.image_size": 80}, {"data.image_size": SIDE}
BUDGETS = {
    "paper": Budget("each model's own recipe, five seeds", {"seeds": (0, 1, 2, 3, 4)}),
    "large": Budget(
        "2,000 steps of 64 problems at side 96 with a falling rate, one seed; scl with our recipe, "
        "and scl_objects at side 160",
        _short(steps=2000, batch=64, side=96, cooldown=0.5, eval_every=1000),
        {
            "scl": SCL_METHOD | {"train.learning_rate": 0.004, "train.cooldown": 0.5},
            "scl_objects": _AS_DRAWN,
        },
    ),
    "medium": Budget(
        "2,400 steps of 32 problems at side 80 with a falling rate, one seed; scl with our recipe, "
        "and scl_objects at side 160",
        _short(steps=2400, batch=32, side=80, cooldown=0.6, eval_every=1200),
        {"scl": SCL_METHOD | {"train.refresh_every": 40}, "scl_objects": _AS_DRAWN},
    ),
    "small": Budget(
        "1,500 steps of 32 problems at side 48 with a falling rate, one seed; scl with SOAP, "
        "scl_plus at side 80, and scl_objects at side 160",
        _short(steps=1500, batch=32, side=48, cooldown=0.5, eval_every=500),
        {"scl": _WITH_SOAP, "scl_plus": _AT_80, "scl_plus_pgm": _AT_80, "scl_objects": _AS_DRAWN},
    ),
    "tiny": Budget(
        "two steps on a few problems, which shows only that it runs",
        {"train.steps": 2, "train.batch_size": 2, "data.image_size": 32}
        | {"data.problems_per_layout": 10},
    ),
}

# What each model's authors change for PGM.
_ON_PGM: dict[str, Overrides] = {
    "scl": {"train.learning_rate": 0.0007},
    "sran": {"model.columns": True, "model.rule_bits": 12},
    "predrnet": {"model.columns": True, "model.head_dropout": 0.5}
    | {"train.batch_size": 256, "train.weight_decay": 1e-7},
}

_BY_LAYOUT = ("test", *(layout.name for layout in LAYOUTS))
_BASELINES = ("lstm", "wren", "cnn_mlp", "resnet18", "len", "copinet")
_PAIRS = {
    f"{attribute}/{rule}": {"data.held_out": (attribute, rule)}
    for attribute in ("type", "size", "color")
    for rule in ("Constant", "Progression", "Distribute_Three")
}
_RELATIONS = {f"Rel-{k}": {"data.relations": k} for k in (1, 2, 3)}
# The paper leaves open how often an attribute without a rule is drawn.
_REL_TESTS = _RELATIONS | {
    f"Rel-{k}/{unruled}": {"data.relations": k, "data.unruled": unruled}
    for unruled in ("cell", "problem")
    for k in (1, 2)
}
_OURS = ("scl_objects", "scl_plus")
# Stored as drawn, one copy of a test set serves models of every side.
_EACH_LAYOUT = {x.name: _AS_DRAWN | {"data.layouts": (x.name,)} for x in (*LAYOUTS, RANDOM)}
_APPEARANCES = (
    *("place", "shrink", "line", "shapes", "color"),
    *("blur", "noise", "jpeg", "coarse", "all"),
)
_CHANGES: dict[str, Overrides] = {
    "plain": _AS_DRAWN | {"data.appearance": ()},
    **{name: _AS_DRAWN | {"data.appearance": (name,)} for name in _APPEARANCES},
    "columns": _AS_DRAWN | {"data.columns": True},
    RANDOM.name: _EACH_LAYOUT[RANDOM.name],
}
_SEEN_LAYOUTS = (("Center", "2x2", "L-R"), ("3x3", "O-IC"))
_GIVEN = "scl_objects has a detector pretrained on drawings, and scl_plus windows on RAVEN's slots."
_CARRYING = {"scl_objects": {"model.carry_over": True}}
_MEASURES = "scl_objects also starts from built-in measures of shade, size and corners."
_SHARES = {f"1/{n}": {"train.share": 1 / n} for n in (64, 32, 16, 8, 4, 2, 1)}
_AFTER = {f"after-{name}": share for name, share in _SHARES.items()}
_PLAIN = {"data.mesh": False, "data.source": "", "data.regime": "", "train.share": 1.0}
_QUOTED = "PredRNet's figures, and SCL's on PGM, are as in github.com/ZjjConan/AVR-PredRNet."
_OUR_COUNTS = "We could not read the paper's table, so the head counts are our choice."


def _held_out(title: str, models: tuple[str, ...], figures: Published, *layouts: str) -> Experiment:
    return Experiment(
        title,
        models,
        {"data.layouts": layouts},
        variants=_PAIRS,
        columns=("val", "test", "drop"),
        has_mean=True,
        published=figures,
    )


def _rel(layout: str, figures: Published | None = None) -> Experiment:
    return Experiment(
        f"Training on Rel-k and testing on each, in {layout}",
        ("scl", "copinet"),
        {"data.layouts": (layout,)},
        variants=_RELATIONS,
        columns=tuple(_REL_TESTS),
        other_tests=_REL_TESTS,
        published=figures or {},
    )


EXPERIMENTS = {
    "table1": Experiment(
        "Joint training on I-RAVEN",
        ("lstm", "wren", "resnet18", "wild_resnet", "len", "copinet", "sran", "predrnet", "scl"),
        columns=_BY_LAYOUT,
        published=published.TABLE_1,
        note=_QUOTED,
    ),
    "table2": Experiment(
        "PGM, neutral",
        (*_BASELINES, "mxgnet", "t_len", "sran", "predrnet", "scl"),
        {"data.name": "pgm"},
        published=published.TABLE_2,
        by_model=_ON_PGM,
        note=f"{_QUOTED} So is MXGNet's. T-LEN's follows from SCL's stated gain over it.",
    ),
    "table3": Experiment(
        "RAVEN with the context masked, in training too",
        ("scl", "copinet"),
        {"data.answers": "raven", "data.mask_context": True},
        published=published.TABLE_3,
    ),
    "table5": _held_out("Held-out pairs, joint", ("scl", "copinet"), published.TABLE_5),
    "table6": Experiment(
        "One layout of I-RAVEN at a time",
        (*_BASELINES, "scl"),
        variants={layout.name: {"data.layouts": (layout.name,)} for layout in LAYOUTS},
        has_mean=True,
        published=published.TABLE_6,
    ),
    "table7": Experiment(
        "Joint training on RAVEN",
        (*_BASELINES, "scl"),
        {"data.answers": "raven"},
        columns=_BY_LAYOUT,
        published=published.TABLE_7,
    ),
    "table8": Experiment(
        "Sharing against no sharing",
        variants={"shared": {"model.shared": True}, "separate": {"model.shared": False}},
        pick="mean",
    ),
    "table9": Experiment(
        "Attribute heads, on Center",
        settings={"data.layouts": ("Center",)},
        variants={str(n): {"model.attribute_heads": n} for n in (1, 4, 10, 20, 40, 80)},
        pick="mean",
        note=_OUR_COUNTS,
    ),
    "table10": Experiment(
        "Object heads",
        variants={str(n): {"model.object_heads": n} for n in (1, 2, 5, 10, 20)},
        pick="mean",
        note=_OUR_COUNTS,
    ),
    "table11": _rel("Center", published.TABLE_11),
    "table12": _rel("L-R"),
    "table13": _rel("U-D"),
    "table14": _rel("O-IC"),
    "table15": _held_out(
        "Held-out pairs, on L-R", ("scl", "len", "copinet"), published.TABLE_15, "L-R"
    ),
    "robustness": Experiment(
        "Training on plain I-RAVEN, and testing on changed problems",
        _OURS,
        columns=tuple(_CHANGES),
        other_tests=_CHANGES,
        pick="mean",
        note=_GIVEN,
    ),
    "layouts": Experiment(
        "Training on some layouts, and testing on each",
        _OURS,
        variants={"+".join(names): {"data.layouts": names} for names in _SEEN_LAYOUTS},
        columns=tuple(_EACH_LAYOUT),
        other_tests=_EACH_LAYOUT,
        pick="mean",
        note=_GIVEN,
    ),
    "data-efficiency": Experiment(
        "Training on a share of I-RAVEN's training and validation problems",
        _OURS,
        variants=_SHARES,
        pick="mean",
        note=_GIVEN,
    ),
    "a-i-raven": Experiment(
        "A-I-RAVEN: an attribute's rules are withheld until the test",
        _OURS,
        variants={name: {"data.regime": name} for name in REGIMES},
        columns=("val", "test", "2x2", "3x3", "O-IG"),
        pick="mean",
        has_mean=True,
        by_model=_CARRYING,
        note=f"{_GIVEN} {_MEASURES} In the regime position, only the three grids change.",
    ),
    "mesh": Experiment(
        "I-RAVEN-Mesh: from scratch, and after generated I-RAVEN on a share of its problems",
        _OURS,
        {"data.mesh": True},
        variants={"scratch": {"train.share": 1.0}} | _AFTER,
        pick="mean",
        by_model=_CARRYING,
        starts=dict.fromkeys(_AFTER, _PLAIN),
        note=f"{_GIVEN} {_MEASURES} Its way of finding lines is built in too.",
    ),
    "search": Experiment(
        "The search over rate and decay",
        variants={
            f"{rate}/{decay}": {"train.learning_rate": rate, "train.weight_decay": decay}
            for rate in (0.007, 0.005, 0.001, 0.0007, 0.0005)
            for decay in (0.0, 0.001, 0.01)
        },
        columns=("val",),
        note="A search chooses on validation alone, so it shows no test figures.",
    ),
}
