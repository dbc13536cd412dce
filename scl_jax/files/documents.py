"""Reads the JSON files that scl-jax wrote, which may since have been cut off or edited."""

import json
from pathlib import Path
from typing import Any

from scl_jax.core import limits
from scl_jax.core.errors import UserError

NUMBER = (int, float)


class Damaged(UserError):
    """A stored file does not hold what was written."""


def read_json(path: Path, form: Any = dict) -> Any:
    """Returns a file's value, which must have the form that `check_form` describes."""
    limits.check_bytes(path, path.stat().st_size, limits.JSON_BYTES)
    return parse_json(path.read_bytes(), path, form)


def parse_json(text: bytes | str, where: object, form: Any = dict) -> Any:
    """Does the same for JSON that is only a part of a file."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Damaged(f"{where} is damaged ({error}).") from error
    check_form(value, form, where)
    return value


def check_form(value: Any, form: Any, where: object, name: str = "its content") -> None:
    """Refuses a value that lacks an entry, or has one of another type.

    Args:
      value: As JSON gives it.
      form: A type, a tuple of types, or a dict of the entries' forms. A key that ends in `?`
        may be absent, and the key `*` stands for every entry.
      where: The file, for the message.
      name: The value, for the message.
    """
    expected = dict if isinstance(form, dict) else form
    if not isinstance(value, expected):
        raise Damaged(f"{where} is damaged: {name} cannot be {json.dumps(value)[:40]}.")
    if not isinstance(form, dict):
        return
    for pattern, inner in form.items():
        keys = list(value) if pattern == "*" else [pattern.removesuffix("?")]
        for key in keys:
            if key in value:
                check_form(value[key], inner, where, repr(key))
            elif not pattern.endswith("?"):
                raise Damaged(f"{where} is damaged: it has no {key!r}.")
