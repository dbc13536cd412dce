"""RAVEN's `.npz` files: reading them, and writing them for other people's loaders."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import UInt8

from data_builders.raven.answers import differences
from data_builders.raven.layouts import KNOWN, MOST_COMPONENTS, MOST_PARTS, RANDOM
from data_builders.raven.lines import MESH_ATTRIBUTES, MESH_PLACE
from data_builders.raven.problem import META_MATRIX_SHAPE, ROWS_PER_COMPONENT, Problem, rules_of
from data_builders.raven.scenes import ATTRIBUTES
from scl_jax.core.errors import UserError
from scl_jax.core.examples import ABSENT, Example
from scl_jax.core.geometry import CANDIDATES, CONTEXT, PANELS
from scl_jax.core.panels import grey_values, unpacked
from scl_jax.files.npz import packed, read_arrays, target_of

# The columns of `meta_structure`.
_NODES = (
    *("Singleton", "Left_Right", "Up_Down", "Out_In"),
    *("Left", "Right", "Up", "Down", "Out", "In", "Grid"),
    *("Center_Single", "Distribute_Four", "Distribute_Nine"),
    *(f"{name}_Center_Single" for name in ("Left", "Right", "Up", "Down", "Out", "In")),
    "In_Distribute_Four",
)
_COLUMNS = "rules_down_columns"  # An array of our own.
ARRAYS = ("image", "target", "meta_matrix", "structure", _COLUMNS)  # Those that are read.
_ORIGINAL_ROWS = MOST_COMPONENTS * ROWS_PER_COMPONENT  # Of `meta_matrix`, in RAVEN's own files.
_MOST_NODES = 100  # Of a `structure`. RAVEN's have up to 16.


def read_problem(data: bytes) -> Example:
    """Returns a file's panels and target, and its rules and layout if it has them."""
    return problem_in(read_arrays(data, ARRAYS))


def problem_in(arrays: Mapping[str, np.ndarray]) -> Example:
    """Does the same, given the file's arrays."""
    example = {"panels": _panels_of(arrays.get("image")), "target": target_of(arrays)}
    words = np.ravel(arrays.get("structure", []))[:_MOST_NODES].tolist()
    nodes = {x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in words}
    is_random = nodes.issuperset(RANDOM.structure)
    if is_random:
        example["layout"] = RANDOM.index
    if np.array_equal(arrays.get(_COLUMNS, 0), 1):
        example["columns"] = np.ones(1, np.int8)
    if "meta_matrix" in arrays:
        example |= _rule_labels(arrays["meta_matrix"], is_random)
    for index, layout in KNOWN.items():
        if nodes.issuperset(layout.structure):
            example["layout"] = index
    return example


def write_problem(
    problem: Problem, panels: UInt8[np.ndarray, "panel side side"], later_form: bool = False
) -> bytes:
    """Returns a compressed file with the original's seven arrays, and any mark of column rules.

    The `later_form` is that of A-I-RAVEN, which a problem with a mesh always takes. It has twelve
    rows of rules, a `structure` in Unicode, and an eighth array.
    """
    later_form = later_form or problem.layout.has_overlay
    matrix = problem.to_arrays()["meta_matrix"]
    if not later_form and not problem.layout.is_random:
        matrix = matrix[:_ORIGINAL_ROWS]
    structure = problem.layout.structure
    arrays = {
        "target": np.int64(problem.target),
        "predict": np.int64(problem.target),
        "image": panels,
        "meta_matrix": matrix,
        "meta_structure": np.isin(_NODES, structure).astype(np.uint8),
        "meta_target": matrix.max(axis=0),
        "structure": np.array(structure, dtype="U" if later_form else "S"),
    }
    if later_form:
        arrays["meta_answer_mods"] = _answer_mods(problem)
    if problem.columns:
        arrays[_COLUMNS] = np.int64(1)
    return packed(**arrays)


def _panels_of(image: Any) -> UInt8[np.ndarray, "panel side side"]:
    """Returns the panels of an `image`."""
    panels = unpacked(image, PANELS)
    is_reshaped = image.ndim == 3 and image.shape != panels.shape
    if is_reshaped and np.array_equal(panels.ravel(), grey_values(image).ravel()):
        raise UserError(
            f"its 'image' has the shape {image.shape}, as PGM's have: use configs/pgm.py"
        )
    return panels


def _rule_labels(matrix: np.ndarray, is_random: bool) -> Example:
    """Returns the labels that a file's `meta_matrix` gives, which may have any shape or type."""
    rows, bits = META_MATRIX_SHAPE
    is_bits = matrix.dtype.kind in "biuf" and np.isin(matrix, (0, 1)).all()
    if matrix.shape not in ((_ORIGINAL_ROWS, bits), (rows, bits)) or not is_bits:
        raise UserError(f"its 'meta_matrix' is not {_ORIGINAL_ROWS} or {rows} rows of {bits} bits")
    padded = np.zeros(META_MATRIX_SHAPE, np.uint8)
    padded[: len(matrix)] = matrix
    rules = rules_of(padded, MOST_PARTS)
    if is_random:  # The last rows are those of a third part, and not of a mesh.
        return {"meta_matrix": padded, "rules": rules}
    labels = {"meta_matrix": padded, "rules": rules[:MOST_COMPONENTS]}
    mesh_rules = rules[MESH_PLACE, : len(MESH_ATTRIBUTES)]
    if (mesh_rules != ABSENT).any():
        labels["mesh_rules"] = mesh_rules
    return labels


def _answer_mods(problem: Problem) -> UInt8[np.ndarray, "row attribute"]:
    """Marks what differs from the right answer, in a row for each candidate and component."""
    places = max(problem.place_of(len(problem.rules) - 1) + 1, MOST_COMPONENTS)
    mods = np.zeros((CANDIDATES, places, len(ATTRIBUTES)), np.uint8)
    candidates = problem.scenes[CONTEXT:]
    for own, scene in zip(mods, candidates, strict=True):
        for component, attribute in differences(candidates[problem.target], scene):
            own[problem.place_of(component), ATTRIBUTES.index(attribute)] = 1
    return mods.reshape(-1, len(ATTRIBUTES))
