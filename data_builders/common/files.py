"""Paths, and the one way to write a file."""

import json
import os
from pathlib import Path
from typing import Any

from data_builders.common.errors import UserError

DRAFT = ".scl-jax-draft"  # The ending of a file that is still being written.


def local_path(path: str | os.PathLike[str]) -> Path:
    """Returns a path made absolute, with `~` and links resolved. Refuses URLs."""
    if "://" in str(path):
        raise UserError(f"{path} is a URL. Download or mount it, and give a local path.")
    return Path(os.path.realpath(os.path.expanduser(path)))


def check_unused(folder: Path) -> None:
    """Refuses an output folder that holds anything."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} exists and is not an empty folder. Choose another --out.")


def write_file(path: Path, data: bytes | str, replace: bool = False, sync: bool = True) -> None:
    """Writes a file whole or not at all.

    Args:
      path: It gets this name only once it is whole.
      data: Text becomes UTF-8.
      replace: Whether it may take the place of a file that exists.
      sync: Whether it must also outlast a power cut, which costs milliseconds.
    """
    if path.exists() and not replace:
        raise FileExistsError(f"{path} exists, and is never overwritten.")
    draft = path.with_name(path.name + DRAFT)
    try:
        with draft.open("wb") as file:
            file.write(data.encode() if isinstance(data, str) else data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Writes or replaces a JSON file."""
    write_file(path, json.dumps(value, indent=2) + "\n", replace=True)
