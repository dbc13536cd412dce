"""Paths, and the one way to write a file or to fill a folder."""

import contextlib
import json
import os
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scl_jax.core.errors import UserError
from scl_jax.files.locks import locked

DRAFT = ".scl-jax-draft"  # The ending of a file or a folder that is still being written.


def local_path(path: str | os.PathLike[str]) -> Path:
    """Returns a path made absolute, with `~` and links resolved. Refuses URLs."""
    if "://" in str(path):
        raise UserError(f"{path} is a URL. Download or mount it, and give a local path.")
    return Path(os.path.realpath(os.path.expanduser(path)))


def check_absent(name: str | os.PathLike[str]) -> Path:
    """Returns the path of an output file. Refuses one that exists, even as a broken link."""
    path = Path(os.path.expanduser(name))
    if os.path.lexists(path):
        raise UserError(f"{path} exists, and is never overwritten. Remove it, or name another.")
    return path


def check_unused(folder: Path) -> None:
    """Refuses an output folder that holds anything but the draft of a killed command."""
    if not folder.exists():
        return
    if not folder.is_dir() or set(os.listdir(folder)) - {DRAFT}:
        raise UserError(f"{folder} exists and is not an empty folder. Choose another --out.")


@contextlib.contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yields a draft to fill. Only once that is done does `folder` get its contents."""
    check_unused(folder)
    # An empty folder stays in place: it may be a mount point, or the current one.
    draft = folder / DRAFT if folder.exists() else _draft_of(folder)
    draft.mkdir(parents=True, exist_ok=True)
    contents = draft / "contents"
    with locked(draft, f"Another command is writing {folder}. Choose another --out."):
        try:
            shutil.rmtree(contents, ignore_errors=True)
            contents.mkdir()
            yield contents
            check_unused(folder)
            if folder.exists():
                for path in sorted(contents.iterdir()):
                    path.rename(folder / path.name)
            else:
                contents.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def write_file(path: Path, data: bytes | str, replace: bool = False, sync: bool = True) -> None:
    """Writes a file whole or not at all.

    Args:
      path: It gets this name only once it is whole.
      data: Text becomes UTF-8.
      replace: Whether it may take the place of a file that exists.
      sync: Whether it must also outlast a power cut, which costs milliseconds.
    """
    if os.path.lexists(path) and not replace:
        raise FileExistsError(f"{path} exists, and is never overwritten.")
    draft = _draft_of(path)
    try:
        with draft.open("wb") as file:
            file.write(data.encode(errors="backslashreplace") if isinstance(data, str) else data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Writes or replaces a JSON file."""
    write_file(path, json.dumps(value, indent=2) + "\n", replace=True)


def _draft_of(path: Path) -> Path:
    """Returns the name of a path's draft. The path's own may be too long to extend."""
    return path.with_name(f".{zlib.crc32(os.fsencode(path.name)):08x}{DRAFT}")
