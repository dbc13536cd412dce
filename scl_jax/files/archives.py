"""Reads the files of a folder, a zip or a tar one by one, without unpacking anything."""

import bz2
import dataclasses
import hashlib
import lzma
import os
import posixpath
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from zlib_ng import gzip_ng, zlib_ng

from scl_jax.core import limits
from scl_jax.core.errors import UserError
from scl_jax.files.writing import DRAFT

MAX_BYTES = {".npz": limits.NPZ_BYTES, ".xml": limits.XML_BYTES}
ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".xz", ".txz", ".bz2", ".zst", ".7z", ".rar")
_LITTER = ("__MACOSX", ".ipynb_checkpoints", ".DS_Store", "Thumbs.db", "desktop.ini")
_PUZZLES = tuple(MAX_BYTES)
_ANY_SUFFIX = ("",)
_JOB_BYTES, _JOB_FILES = 4 * limits.MIB, 64
_LONG_HEADERS = (b"L", b"K", b"x", b"X", b"g")  # A tar's types for long names and attributes.

READ_ERRORS: tuple[type[Exception], ...] = (
    OSError,
    EOFError,
    RuntimeError,  # An encrypted zip, or an unknown method of compression.
    zlib.error,
    cast(type[Exception], zlib_ng.error),
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
)
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip_ng.open,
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

    @property
    def size(self) -> int:
        """The bytes that it holds."""
        return len(self.data)


@dataclasses.dataclass(frozen=True)
class Entry:
    """A file of a source that has not been read yet. In a tar, that must be before the next.

    Attributes:
      opener: Opens it. None if it is a link in a tar, or no plain file.
      path: Where it lies, unless it is in an archive.
    """

    name: str
    size: int = 0
    opener: Callable[[], Any] | None = None
    link: str = ""
    path: Path | None = None

    def open(self) -> IO[bytes]:
        """Opens it, whatever its size."""
        if self.opener is None:
            raise UserError(f"{self.name} is a link, or not a plain file.")
        return self.opener()

    def read(self) -> Member:
        """Reads it whole, unless it is absurdly large."""
        if self.opener is None:
            fault = "" if self.link else "it does not exist, or is not a plain file"
            return Member(self.name, fault=fault, link=self.link)
        limit = MAX_BYTES.get(suffix(self.name), limits.NPZ_BYTES)
        if self.size > limit:
            fault = f"it is too large to be a problem (the limit is {limit // limits.MIB} MiB)"
            return Member(self.name, fault=fault)
        try:
            with self.opener() as file:
                return Member(self.name, file.read(self.size))
        except READ_ERRORS as error:
            cause = getattr(error, "strerror", None) or error  # Without the path, as it is stored.
            return Member(self.name, fault=f"it cannot be read ({cause})")


def signature(source: Path, suffixes: tuple[str, ...] = _PUZZLES) -> tuple[str, int]:
    """Returns a digest that changes whenever a file of the source does, and their bytes."""
    if not source.exists():
        raise UserError(f"The source {source} does not exist.")
    digest, size = hashlib.sha256(os.fsencode(source)), 0
    files = _walk(source, (*suffixes, *ARCHIVES)) if source.is_dir() else [("", source)]
    for name, path in files:
        status = path.stat() if path.exists() else path.lstat()
        # The change time catches edits that put the modification time back.
        digest.update(repr((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
        size += status.st_size
    return digest.hexdigest(), size


def members(source: Path) -> Iterator[Member]:
    """Yields a source's `.npz` and `.xml` files, less the litter of macOS and Jupyter."""
    return (entry.read() for entry in entries(source))


def entries(
    source: Path, suffixes: tuple[str, ...] = _PUZZLES, with_others: bool = False
) -> Iterator[Entry]:
    """Yields the files with these endings, or `with_others` all files, without reading them."""
    wanted = _ANY_SUFFIX if with_others else suffixes
    try:
        if source.is_dir():
            yield from (_on_disk(path, name) for name, path in _walk(source, wanted))
        elif source.name.lower().endswith(suffixes):
            yield _on_disk(source, _tidy(source.name))
        else:
            with source.open("rb") as file:
                magic = file.read(8)
            found = _zip_entries(source) if magic[:2] == b"PK" else _tar_entries(source, magic)
            yield from (entry for entry in found if _is_wanted(entry.name, wanted))
    except READ_ERRORS as error:
        raise UserError(
            f"Cannot read {source} as a folder, a zip or a tar ({error}). Is it cut off?"
        ) from error


def in_jobs(files: Iterable[Member]) -> Iterator[list[Member]]:
    """Groups files into jobs that are worth sending to a worker, and small enough to queue."""
    job, size = [], 0
    for member in files:
        job.append(member)
        size += max(member.size, _JOB_BYTES // _JOB_FILES)
        if size >= _JOB_BYTES:
            yield job
            job, size = [], 0
    if job:
        yield job


def read_file(path: Path, name: str) -> Member:
    """Reads one file on disk, unless it is absurdly large."""
    return _on_disk(path, name).read()


def suffix(name: str) -> str:
    """Returns a name's extension in lower case."""
    return posixpath.splitext(name)[1].lower()


def _on_disk(path: Path, name: str) -> Entry:
    if not path.is_file():
        return Entry(name)
    return Entry(name, path.stat().st_size, partial(path.open, "rb"), path=path)


def _tidy(name: str) -> str:
    """Returns a name in one form, whichever system and archiver wrote it."""
    printable = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", posixpath.normpath(printable))


def _is_wanted(name: str, suffixes: tuple[str, ...]) -> bool:
    is_litter = any(
        part in _LITTER or part.startswith("._") or part.endswith(DRAFT) for part in name.split("/")
    )
    return name.lower().endswith(suffixes) and not is_litter


def _walk(root: Path, suffixes: tuple[str, ...]) -> Iterator[tuple[str, Path]]:
    def fail(error: OSError) -> None:
        raise UserError(f"Cannot list {error.filename}: {error.strerror}.")

    seen = set()
    for folder, subfolders, files in os.walk(root, followlinks=True, onerror=fail):
        real = os.path.realpath(folder)
        if real in seen:  # A link has made a loop, or a second way in.
            subfolders.clear()
            continue
        seen.add(real)
        subfolders.sort(key=lambda name: (os.path.islink(os.path.join(folder, name)), name))
        prefix = os.path.relpath(folder, root)
        for file in sorted(files):
            path, name = Path(folder, file), _tidy(f"{prefix}/{file}")
            if not suffix(name) and not path.exists():
                raise UserError(f"{path} is a link to a folder that does not exist.")
            if _is_wanted(name, suffixes):
                yield name, path


def _zip_entries(source: Path) -> Iterator[Entry]:
    with zipfile.ZipFile(source) as archive:
        for entry in archive.infolist():
            name = _tidy(entry.filename.replace("\\", "/"))
            if not entry.is_dir():
                yield Entry(name, entry.file_size, partial(archive.open, entry))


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

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """Refuses a huge header, which `tarfile` would read into memory.

        Its source names this method as the one to override, and it has no public limit.
        """
        if self.type in _LONG_HEADERS:
            limits.check_bytes("A header in the archive", self.size, limits.ARCHIVE_HEADER_BYTES)
        return super()._proc_member(archive)  # type: ignore[misc]


def _tar_entries(source: Path, magic: bytes) -> Iterator[Entry]:
    opener: Callable[..., Any] = open
    for start, decompressor in _DECOMPRESSORS.items():
        if magic.startswith(start):
            opener = decompressor
    with (
        opener(source, "rb") as stream,
        tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16, tarinfo=_StrictHeader) as archive,
    ):
        extract: Callable[..., Any] = archive.extractfile
        while entry := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
            name = _tidy(entry.name)
            if entry.isfile():
                yield Entry(name, entry.size, partial(extract, entry))
            elif entry.issym() or entry.islnk():
                folder = posixpath.dirname(name) if entry.issym() else ""
                link = _tidy(posixpath.join(folder, entry.linkname))
                yield Entry(name, link=link)
        while stream.read(limits.MIB):  # The checksum comes last.
            pass
