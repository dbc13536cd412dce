"""Reads the files of a folder, a zip or a tar one by one, without unpacking anything."""

import bz2
import dataclasses
import gzip
import hashlib
import lzma
import os
import posixpath
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from data_builders.errors import UserError

# The largest real files are PGM's, at 3.3 MB, and RAVEN's XML, at 0.2 MB.
MAX_BYTES = {".npz": 64 << 20, ".xml": 8 << 20}

READ_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,  # An encrypted zip, or an unknown method of compression.
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
)
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh": bz2.open,
}


@dataclasses.dataclass(frozen=True)
class Member:
    """An `.npz` or `.xml` file of a source.

    Attributes:
      name: Its path within the source.
      fault: Why it could not be read, if so.
      link: The name of the member that holds its data, if it is a link in a tar.
    """

    name: str
    data: bytes = b""
    fault: str = ""
    link: str = ""


Reader = Callable[[], Member]


def local_path(path: str | os.PathLike[str]) -> Path:
    """Returns a path made absolute, with `~` and links resolved. Refuses URLs."""
    if "://" in str(path):
        raise UserError(f"{path} is a URL. Download or mount it, and give a local path.")
    return Path(os.path.realpath(os.path.expanduser(path)))


def signature(source: Path) -> tuple[str, int]:
    """Returns a digest that changes whenever a file of the source does, and their bytes."""
    if not source.exists():
        raise UserError(f"The source {source} does not exist.")
    digest, size = hashlib.sha256(os.fsencode(source)), 0
    for name, path in _walk(source) if source.is_dir() else [("", source)]:
        status = path.stat() if path.exists() else path.lstat()
        # The change time catches edits that put the modification time back.
        digest.update(repr((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
        size += status.st_size
    return digest.hexdigest(), size


def members(source: Path) -> Iterator[Member]:
    """Yields a source's `.npz` and `.xml` files, less the litter of macOS and Jupyter."""
    return (read() for _, read in entries(source))


def entries(source: Path) -> Iterator[tuple[str, Reader]]:
    """Yields the name of each of `members`, and a function that reads it until the next."""
    try:
        if source.is_dir():
            yield from ((name, partial(read_file, path, name)) for name, path in _walk(source))
        elif source.suffix.lower() == ".npz":
            yield source.name, partial(read_file, source, source.name)
        else:
            with source.open("rb") as file:
                magic = file.read(8)
            yield from _zip_entries(source) if magic[:2] == b"PK" else _tar_entries(source, magic)
    except READ_ERRORS as error:
        raise UserError(
            f"Cannot read {source} as a folder, a zip or a tar ({error}). Is it cut off?"
        ) from error


def read_file(path: Path, name: str) -> Member:
    """Reads one file on disk, unless it is absurdly large."""
    if not path.is_file():
        return Member(name, fault="it does not exist, or is not a plain file")
    return _read(name, path.stat().st_size, path.open, "rb")


def suffix(name: str) -> str:
    """Returns a name's extension in lower case."""
    return posixpath.splitext(name)[1].lower()


def _read(name: str, size: int, opener: Callable[..., IO[bytes]], *arguments: Any) -> Member:
    if size > MAX_BYTES.get(suffix(name), MAX_BYTES[".npz"]):
        return Member(name, fault=f"at {size:,} bytes it is too large to be a problem")
    try:
        with opener(*arguments) as file:
            return Member(name, file.read(size))
    except READ_ERRORS as error:
        return Member(name, fault=f"it cannot be read ({error})")


def _tidy(name: str) -> str:
    printable = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", posixpath.normpath(printable))


def _is_wanted(name: str) -> bool:
    is_litter = any(
        part in ("__MACOSX", ".ipynb_checkpoints") or part.startswith("._")
        for part in name.split("/")
    )
    return suffix(name) in MAX_BYTES and not is_litter


def _walk(root: Path) -> Iterator[tuple[str, Path]]:
    def fail(error: OSError) -> None:
        raise UserError(f"Cannot list {error.filename}: {error.strerror}.")

    seen = set()
    for folder, subfolders, files in os.walk(root, followlinks=True, onerror=fail):
        if (real := os.path.realpath(folder)) in seen:  # A loop, or a second way in.
            subfolders.clear()
            continue
        seen.add(real)
        subfolders.sort(key=lambda name: (os.path.islink(os.path.join(folder, name)), name))
        prefix = os.path.relpath(folder, root)
        for file in sorted(files):
            path = Path(folder, file)
            if _is_wanted(name := _tidy(f"{prefix}/{file}")):
                yield name, path
            elif not suffix(name) and not path.exists():
                raise UserError(f"{path} is a link to a folder that does not exist.")


def _zip_entries(source: Path) -> Iterator[tuple[str, Reader]]:
    with zipfile.ZipFile(source) as archive:
        for entry in archive.infolist():
            name = _tidy(entry.filename.replace("\\", "/"))
            if _is_wanted(name) and not entry.is_dir():
                yield name, partial(_read, name, entry.file_size, archive.open, entry)


class _StrictHeader(tarfile.TarInfo):
    """`tarfile` takes a cut-off or damaged header for the archive's end. This does not."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from error


def _tar_entries(source: Path, magic: bytes) -> Iterator[tuple[str, Reader]]:
    opener = next((f for start, f in _DECOMPRESSORS.items() if magic.startswith(start)), open)
    with (
        opener(source, "rb") as stream,
        tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16, tarinfo=_StrictHeader) as archive,
    ):
        extract: Callable[..., Any] = archive.extractfile
        while entry := archive.next():
            vars(archive)["members"].clear()  # It would keep every header.
            if not _is_wanted(name := _tidy(entry.name)):
                continue
            if entry.isfile():
                yield name, partial(_read, name, entry.size, extract, entry)
            elif entry.issym() or entry.islnk():
                folder = posixpath.dirname(name) if entry.issym() else ""
                link = _tidy(posixpath.join(folder, entry.linkname))
                yield name, partial(Member, name, link=link)
        while stream.read(1 << 20):  # The checksum comes last.
            pass
