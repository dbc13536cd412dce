"""Checks the shapes and types of every call to a function whose signature names a shape."""

import inspect

import beartype
import jaxtyping

check = beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))  # An int is a float.
_jaxtyped = jaxtyping.jaxtyped


def _only_with_shapes(typechecker):
    """The generators make millions of small calls, and checking them all would take minutes."""

    def decorate(function):
        annotations = inspect.get_annotations(function).values()
        if any("jaxtyping." in repr(annotation) for annotation in annotations):
            return _jaxtyped(function, typechecker=typechecker)
        return function

    return decorate


def install(*packages):
    """Applies to the modules that are imported from now on."""
    jaxtyping.jaxtyped = _only_with_shapes
    jaxtyping.install_import_hook(packages, f"{__name__}.check")
