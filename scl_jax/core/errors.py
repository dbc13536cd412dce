"""Errors that the user can put right, as opposed to bugs."""

import difflib
import importlib
from collections.abc import Iterable
from typing import Any


class UserError(ValueError):
    """A mistake in a file, a setting or a command. The message names the cause."""


class Busy(UserError):
    """Another process holds a folder."""


def unknown(kind: str, name: object, known: Iterable[str]) -> UserError:
    """Returns the error for a name that is not among the known ones."""
    known = list(known)
    close = difflib.get_close_matches(str(name), known, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(known)}."
    return UserError(f"Unknown {kind} {name!r}. {hint}")


def bad_file(name: str, source: object, fault: str) -> UserError:
    """Returns the error for a file of a source that cannot be used."""
    return UserError(
        f"Bad file {name} in {source}: {fault}.\n"
        "Mend it, or leave such files and rows out with --config.data.skip_bad_files=True."
    )


def first_line(error: BaseException) -> str:
    """Returns as much of a library's message as fits into one of ours."""
    return str(error).strip().partition("\n")[0][:200]


def optional(module: str, extra: str) -> Any:
    """Imports a module that only an extra installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f'This needs {error.name}. Install the extra: pip install ".[{extra}]"'
        ) from None


def check_format_version(found: object, supported: int, what: object) -> None:
    """Refuses stored data whose format this release cannot read."""
    if not isinstance(found, int) or found < 1:
        raise UserError(f"{what} has no valid format version: scl-jax did not write it.")
    if found > supported:
        raise UserError(
            f"{what} has format version {found}, newer than the {supported} "
            "that this release reads. Upgrade scl-jax."
        )
