"""Checks the shapes and types of every call to a function whose signature names a shape."""

import inspect
import os
import re

import beartype
import jaxtyping

_SHAPE = re.compile(r"jaxtyping\.")
_jaxtyped = jaxtyping.jaxtyped

if os.environ.get("LENIENT_SHAPES"):

    class ShapeWarning(UserWarning): ...

    check = beartype.beartype(
        conf=beartype.BeartypeConf(violation_type=ShapeWarning, is_pep484_tower=True)
    )
else:
    check = beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))


def _only_with_shapes(typechecker):
    """The generators make millions of small calls, and checking them all would take minutes."""

    def decorate(function):
        annotations = inspect.get_annotations(function).values()
        if any(_SHAPE.search(repr(annotation)) for annotation in annotations):
            return _jaxtyped(function, typechecker=typechecker)
        return function

    return decorate


def install(*packages):
    """Applies to the modules that are imported from now on."""
    jaxtyping.jaxtyped = _only_with_shapes
    jaxtyping.install_import_hook(packages, f"{__name__}.check")
