"""Published accuracies in per cent, by model, variant and column.

They are from "The Scattering Compositional Learner" (Wu et al. 2020) unless a note in
`catalogue` says otherwise. A figure that we could not read in a source is left out.
"""

from data_builders.raven.layouts import LAYOUTS

Published = dict[tuple[str, str], dict[str, float]]

_LAYOUTS = [layout.name for layout in LAYOUTS]


def _joint(rows: dict[str, tuple[float, ...]]) -> Published:
    columns = ("test", *_LAYOUTS)
    return {(model, ""): dict(zip(columns, row, strict=False)) for model, row in rows.items()}


def _single(rows: dict[str, tuple[float, ...]]) -> Published:
    return {
        (model, variant): {"test": value}
        for model, row in rows.items()
        for variant, value in zip(("mean", *_LAYOUTS), row, strict=True)
    }


_HUMANS: dict[str, tuple[float, ...]] = {
    "Humans, on RAVEN": (84.4, 95.5, 81.8, 79.6, 86.4, 81.8, 86.4, 81.8)
}

TABLE_1 = _joint(
    {
        "lstm": (18.9, 26.2, 16.7, 15.1, 14.6, 16.5, 21.9, 21.1),
        "wren": (23.8, 29.4, 26.8, 23.5, 21.9, 21.4, 22.5, 21.5),
        "resnet18": (40.3, 44.7, 29.3, 27.9, 51.2, 47.4, 46.2, 35.8),
        "wild_resnet": (44.3, 50.9, 33.1, 30.8, 53.1, 52.6, 50.9, 38.7),
        "len": (39.0, 45.5, 27.9, 26.6, 44.2, 43.6, 50.5, 34.9),
        "copinet": (46.3, 54.4, 33.4, 30.1, 56.8, 55.6, 54.3, 39.0),
        "sran": (63.9, 80.1, 53.3, 46.0, 72.8, 74.5, 71.0, 49.6),
        "scl": (95.0, 99.0, 96.2, 89.5, 97.9, 97.1, 97.6, 87.7),
        "predrnet": (97.2,),
    }
    | _HUMANS
)
TABLE_2 = _joint({"scl": (88.9,), "predrnet": (99.1,), "t_len": (70.3,), "mxgnet": (66.7,)})
TABLE_3 = _joint({"scl": (12.2,), "copinet": (95.0,)})
TABLE_5: Published = {
    ("scl", "mean"): {"test": 90.0, "drop": 2.0},
    ("copinet", "mean"): {"test": 34.7, "drop": 14.6},
}
TABLE_6 = _single(
    {
        "lstm": (12.5, 12.3, 13.3, 12.8, 12.7, 10.3, 12.9, 13.1),
        "wren": (17.8, 23.3, 18.1, 17.4, 16.5, 15.2, 16.8, 17.3),
        "cnn_mlp": (12.9, 12.9, 13.2, 12.7, 11.5, 13.5, 12.9, 13.7),
        "resnet18": (14.5, 20.8, 12.9, 14.3, 13.2, 13.4, 13.8, 12.9),
        "len": (28.4, 42.5, 21.1, 19.9, 27.6, 28.1, 32.9, 27.0),
        "copinet": (38.6, 50.4, 30.9, 28.5, 40.0, 40.8, 42.7, 36.9),
        "scl": (85.4, 99.8, 72.4, 64.2, 99.5, 99.4, 98.6, 64.2),
    }
)
TABLE_7 = _joint(
    {
        "lstm": (13.1, 13.2, 14.1, 13.7, 12.8, 12.5, 12.5, 12.9),
        "wren": (14.7, 13.1, 28.6, 28.3, 7.5, 6.3, 8.4, 10.6),
        "cnn_mlp": (37.0, 33.6, 30.3, 33.5, 39.4, 41.3, 43.2, 37.5),
        "resnet18": (53.4, 52.8, 41.9, 44.2, 58.8, 60.2, 63.2, 53.1),
        "len": (72.9, 80.2, 57.5, 62.1, 73.5, 81.2, 84.4, 71.5),
        "copinet": (91.4, 95.1, 77.5, 78.6, 99.1, 99.7, 98.5, 91.4),
        "scl": (91.6, 98.1, 91.0, 82.5, 96.8, 96.5, 96.0, 80.1),
    }
    | _HUMANS
)
TABLE_11: Published = {
    ("scl", "Rel-1"): {"Rel-1": 99.9, "Rel-2": 99.9, "Rel-3": 99.7},
    ("scl", "Rel-2"): {"Rel-1": 99.9, "Rel-2": 99.9, "Rel-3": 99.8},
    ("scl", "Rel-3"): {"Rel-1": 99.0, "Rel-3": 99.7},
}
TABLE_15: Published = {
    ("scl", "type/Constant"): {"test": 100.0, "drop": 0.0},
    ("scl", "type/Progression"): {"test": 98.1, "drop": 0.7},
    ("scl", "type/Distribute_Three"): {"test": 83.3, "drop": 16.4},
    ("scl", "size/Constant"): {"test": 99.9, "drop": 0.0},
    ("scl", "size/Progression"): {"test": 100.0, "drop": -0.1},
    ("scl", "size/Distribute_Three"): {"test": 98.8, "drop": 1.1},
    ("scl", "color/Constant"): {"test": 100.0, "drop": 0.0},
    ("scl", "color/Progression"): {"test": 99.8, "drop": 0.1},
    ("scl", "color/Distribute_Three"): {"test": 100.0, "drop": 0.0},
    ("scl", "mean"): {"test": 97.8, "drop": 2.2},
    ("copinet", "mean"): {"drop": 14.1},
    ("len", "mean"): {"drop": 5.3},
}
