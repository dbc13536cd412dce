"""Other names for paths that a library would misread."""

import functools
import re
import tempfile
from pathlib import Path

# Orbax and TFDS take `[`, `*` and `?` for a pattern, and a backslash for a slash. TensorStore
# keeps `.__lock` for itself. Libraries in C++ and Rust take only names that are valid UTF-8.
_MISREAD = re.compile(r"[*[?\\\ud800-\udfff]|\.__lock")


def plain_path(path: Path) -> Path:
    """Returns a name that no library misreads: the path, or a link that ends with this process."""
    if not _MISREAD.search(str(path.absolute())):
        return path
    return Path(_folder_with_link(path.absolute()).name, "link")


@functools.cache
def _folder_with_link(target: Path) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="scl-jax-")
    Path(folder.name, "link").symlink_to(target)
    return folder
