"""Files that sum up the runs in a folder. They are replaced as the runs go on."""

import hashlib
from pathlib import Path

from scl_jax.core.errors import UserError
from scl_jax.files.writing import write_file

_CHECKSUMS = ".summaries"  # This folder lies beside the summaries of several runs.


def check_replaceable(path: Path) -> None:
    """Refuses a file that exists, and is not as `write_summary` left it."""
    checksums = _checksums_of(path)
    ours = checksums.read_text().split() if checksums.exists() else []
    if path.exists() and _checksum(path.read_bytes()) not in ours:
        raise UserError(
            f"{path} is not as scl-jax wrote it, and is never overwritten.\n"
            "Move it away, or use another --workdir."
        )


def write_summary(path: Path, text: str) -> None:
    """Writes or replaces a file that sums up the runs in a folder, and keeps its checksum.

    By that, a file which a user has written or edited is never replaced. The old summary's
    checksum is kept too, in case the write breaks off.
    """
    check_replaceable(path)
    data = text.encode(errors="backslashreplace")
    versions = [data, path.read_bytes()] if path.exists() else [data]
    _checksums_of(path).parent.mkdir(exist_ok=True)
    write_file(_checksums_of(path), "\n".join(map(_checksum, versions)), replace=True)
    write_file(path, data, replace=True)


def _checksums_of(path: Path) -> Path:
    return path.parent / _CHECKSUMS / f"{path.name}.sha256"


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
