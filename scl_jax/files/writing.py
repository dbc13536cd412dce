"""Checks the name of an output, and writes a file or fills a folder whole or not at all."""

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

# Any other ending, as in `model.v2` or `rate-0.5`, is just a part of the name.
_FORMATS = {
    "weights": "safetensors onnx pt pth ckpt pkl pickle joblib bin h5 hdf5 keras pb tflite gguf "
    "msgpack mlmodel mlpackage engine torchscript npy npz mat",
    "tables": "csv tsv json jsonl ndjson xls xlsx ods parquet arrow feather tfrecord db sqlite",
    "documents": "html htm pdf md txt tex doc docx odt rtf pptx ipynb xml yaml yml toml py",
    "pictures": "png jpg jpeg gif bmp tif tiff webp avif svg eps ps mp4",
    "archives": "zip tar gz tgz bz2 xz zst 7z rar",
}
_SUFFIXES = {f".{name}" for names in _FORMATS.values() for name in names.split()}

DRAFT = ".scl-jax-draft"  # The ending of a file or a folder that is still being written.


def check_file_name(name: str | os.PathLike[str], suffix: str) -> None:
    """Refuses the name of an output file, if it promises another format than that of `suffix`."""
    promised = _promised(name)
    if promised and promised != suffix:
        raise UserError(
            f"{name} would hold {suffix[1:]}, and not {promised[1:]}. End its name in {suffix}."
        )


def check_folder_name(name: str | os.PathLike[str], cure: str) -> None:
    """Refuses the name of a folder that is still to be made, if it promises a file."""
    promised = _promised(name)
    if promised and not os.path.isdir(os.path.expanduser(name)):
        raise UserError(f"{name} would be a folder, and not a {promised} file. {cure}")


def _promised(name: str | os.PathLike[str]) -> str | None:
    suffix = Path(name).suffix.lower()
    return suffix if suffix in _SUFFIXES else None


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
        raise UserError(f"{folder} exists and is not an empty folder. Choose another folder.")


@contextlib.contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yields a draft to fill. Only once that is done does `folder` get its contents."""
    check_unused(folder)
    # An empty folder stays in place: it may be a mount point, or the current one.
    draft = folder / DRAFT if folder.exists() else _draft_of(folder)
    draft.mkdir(parents=True, exist_ok=True)
    contents = draft / "contents"
    with locked(draft, f"Another command is writing {folder}. Choose another folder."):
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
