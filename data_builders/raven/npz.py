"""RAVEN's `.npz` files: reading them, and writing them for other people's loaders."""

from typing import Any

import numpy as np
from jaxtyping import UInt8

from data_builders.common.errors import UserError
from data_builders.common.examples import PANELS, Example
from data_builders.common.npz import packed, read_arrays, target_of, unpacked
from data_builders.raven.layouts import KNOWN
from data_builders.raven.problem import Problem, rules_of, unlabelled

# The columns of `meta_structure`.
_NODES = (
    *("Singleton", "Left_Right", "Up_Down", "Out_In"),
    *("Left", "Right", "Up", "Down", "Out", "In", "Grid"),
    *("Center_Single", "Distribute_Four", "Distribute_Nine"),
    *(f"{name}_Center_Single" for name in ("Left", "Right", "Up", "Down", "Out", "In")),
    "In_Distribute_Four",
)


def read_problem(data: bytes) -> Example:
    """Returns a file's panels and target, and its rules and layout if it has them."""
    arrays = read_arrays(data, ["image", "target", "meta_matrix", "structure"])
    example = {"panels": panels_of(arrays.get("image")), "target": target_of(arrays)}
    if (matrix := arrays.get("meta_matrix")) is not None:
        if matrix.shape not in ((8, 9), (12, 9)) or not np.isin(matrix, (0, 1)).all():
            raise UserError("its 'meta_matrix' is not 8 or 12 rows of 9 bits")
        padded = unlabelled()["meta_matrix"]
        padded[: len(matrix)] = matrix
        example |= {"meta_matrix": padded, "rules": rules_of(padded)}
    nodes = set(np.ravel(arrays.get("structure", [])).astype(str))
    for index, layout in KNOWN.items():
        if nodes.issuperset(layout.structure):
            example["layout"] = index
    return example


def write_problem(problem: Problem, panels: UInt8[np.ndarray, "panel side side"]) -> bytes:
    """Returns a compressed file with the seven arrays of the original."""
    matrix = problem.to_arrays()["meta_matrix"][:8]
    structure = problem.layout.structure
    return packed(
        target=np.int64(problem.target),
        predict=np.int64(problem.target),
        image=panels,
        meta_matrix=matrix,
        meta_structure=np.isin(_NODES, structure).astype(np.uint8),
        meta_target=matrix.max(axis=0),
        structure=np.array(structure, dtype="S"),
    )


def panels_of(image: Any) -> UInt8[np.ndarray, "panel side side"]:
    """Returns the panels of an `image`."""
    panels = unpacked(image, PANELS)
    if image.shape != panels.shape:
        raise UserError(
            f"its 'image' has the shape {image.shape}, as PGM's have: use configs/pgm.py"
        )
    return panels
