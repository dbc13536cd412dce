"""RAVEN's `.npz` files: reading them, and writing them for other people's loaders."""

import io

import numpy as np
from jaxtyping import UInt8

from data_builders.errors import UserError
from data_builders.layouts import LAYOUTS
from data_builders.npz import grey_values, read_arrays, target_of
from data_builders.problem import Example, Problem, rules_of, unlabelled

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
    for index, layout in enumerate(LAYOUTS):
        if nodes.issuperset(layout.structure):
            example["layout"] = index
    return example


def write_problem(problem: Problem, panels: UInt8[np.ndarray, "16 side side"]) -> bytes:
    """Returns a compressed file with the seven arrays of the original."""
    matrix = problem.to_arrays()["meta_matrix"][:8]
    structure = problem.layout.structure
    file = io.BytesIO()
    np.savez_compressed(
        file,
        target=np.int64(problem.target),
        predict=np.int64(problem.target),
        image=panels,
        meta_matrix=matrix,
        meta_structure=np.isin(_NODES, structure).astype(np.uint8),
        meta_target=matrix.max(axis=0),
        structure=np.array(structure, dtype="S"),
    )
    return file.getvalue()


def panels_of(image: np.ndarray | None) -> UInt8[np.ndarray, "16 side side"]:
    """Returns the panels of an `image`."""
    if image is None:
        raise UserError("it has no 'image' array, so it is not a RAVEN problem")
    if image.ndim != 3 or len(image) != 16 or image.shape[1] != image.shape[2] or not image.size:
        hint = " (PGM's: use configs/pgm.py)" if image.shape == (160, 160, 16) else ""
        raise UserError(f"its 'image' has the shape {image.shape}{hint}, not (16, side, side)")
    return grey_values(image)
