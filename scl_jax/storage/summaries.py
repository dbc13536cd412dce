"""Files that sum up the runs in a folder. They are replaced as the runs go on.

The folder may hold a user's files too. So a checksum of each summary is kept, and a file that
someone else wrote, or has edited since, is never replaced.
"""

import hashlib
from pathlib import Path

from scl_jax.core.errors import UserError
from scl_jax.files.writing import write_file

_CHECKSUMS = ".summaries"


def check_replaceable(path: Path, beginning: str | None = None) -> None:
    """Refuses a file that is not as `write_summary` left it.

    Args:
      path: It need not exist.
      beginning: The first release kept no checksums, so its files are known by how they begin.
        None is for a kind of file that it did not write.
    """
    if not path.exists():
        return
    if (checksums := _checksums_of(path)).exists():
        is_ours = _checksum(path.read_bytes()) in checksums.read_text().split()
    else:
        is_ours = beginning is not None and path.read_bytes().startswith(beginning.encode())
    if not is_ours:
        raise UserError(
            f"{path} is not as scl-jax wrote it, and is never overwritten.\n"
            "Move it away, or use another --workdir."
        )


def write_summary(path: Path, text: str, beginning: str | None = None) -> None:
    """Writes or replaces a summary. Until that is done, the checksum of the old one holds too."""
    check_replaceable(path, beginning)
    data = text.encode(errors="backslashreplace")
    versions = [data, path.read_bytes()] if path.exists() else [data]
    _checksums_of(path).parent.mkdir(exist_ok=True)
    write_file(_checksums_of(path), "\n".join(map(_checksum, versions)), replace=True)
    write_file(path, data, replace=True)


def _checksums_of(path: Path) -> Path:
    return path.parent / _CHECKSUMS / f"{path.name}.sha256"


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
