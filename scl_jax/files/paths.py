"""Paths: as users give them, as libraries can take them, and as they may be shared.

What is shared names neither the folders of the user's machine nor the user.
"""

import collections
import functools
import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from scl_jax.core.errors import UserError

# Orbax and TFDS take `[`, `*` and `?` for a pattern, and a backslash for a slash. TensorStore
# keeps `.__lock` for itself. Libraries in C++ and Rust take only names that are valid UTF-8.
_MISREAD = re.compile(r"[*[?\\\ud800-\udfff]|\.__lock")

_ANYONE = "USER"  # Stands for a folder that is called after the user.
_PATH_SETTINGS = ("source", "dir", "init_from", "detector")
# A path begins a word, and its folders may have spaces in their names.
_BEFORE_A_PATH = r"""\s"'(=\["""
_FOLDERS = rf"(?<![^{_BEFORE_A_PATH}])(?:~|\.\.)?/(?=\S)(?:[^/\n]*[^/{_BEFORE_A_PATH}]/)*"


def local_path(path: str | os.PathLike[str]) -> Path:
    """Returns a path made absolute, with `~` and links resolved. Refuses URLs."""
    if "://" in str(path):
        raise UserError(f"{path} is a URL. Download or mount it, and give a local path.")
    return Path(os.path.realpath(os.path.expanduser(path)))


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


def without_folders(text: str) -> str:
    """Returns a sentence or a log, with only the last name of each path in it."""
    users = "|".join(map(re.escape, _user_names()))
    pattern = rf"{_FOLDERS}(?P<user>(?:{users})(?![\w-]|\.\w))?"
    return re.sub(pattern, lambda match: _ANYONE if match["user"] else "", text)


def shareable_path(path: str) -> str:
    """Returns `./NAME` for a path that tells of the machine, and one like `runs/a` as it is."""
    parts, users = PurePosixPath(path).parts, _user_names()
    if not path.startswith(("/", "~", "..")) and users.isdisjoint(parts):
        return path
    return f"./{_ANYONE if parts[-1] in users else parts[-1]}"


def shareable_paths(paths: Iterable[str]) -> dict[str, str]:
    """Returns each path's shareable form. Those that would be the same are numbered, in order."""
    alike = collections.defaultdict(list)
    for path in dict.fromkeys(paths):
        alike[shareable_path(path)].append(path)
    return {
        path: name if len(group) == 1 else f"{name} ({number})"
        for name, group in alike.items()
        for number, path in enumerate(group, 1)
    }


def below_home(name: str) -> str:
    """Shortens the name of a file in an archive, which `tar` may have begun at the root."""
    parts = name.split("/")
    homes = [place for place, part in enumerate(parts[:-1]) if part in _user_names()]
    return "/".join(parts[homes[-1] + 1 :]) if homes else name


def shareable_setting(name: str, value: Any) -> Any:
    """Returns a setting's value, or a tree of settings, with each path made shareable."""
    if isinstance(value, Mapping):
        return {key: shareable_setting(str(key), x) for key, x in value.items()}
    if isinstance(value, (list, tuple)):
        return [shareable_setting(name, x) for x in value]
    if not isinstance(value, str):
        return value
    is_path = name.rpartition(".")[2] in _PATH_SETTINGS or _leads_into_a_folder(value)
    return shareable_path(value) if is_path else value


def _leads_into_a_folder(value: str) -> bool:
    """Tells a path from other text with slashes. A setting of a user's model may be either."""
    if value.startswith("~/"):
        value = os.path.expanduser(value)
    top = re.match(r"/?[^/]+(?=/)", value)
    return top is not None and os.path.isdir(top[0])


def _user_names() -> set[str]:
    home = os.path.basename(os.path.expanduser("~"))
    names = {name for name in (home, os.environ.get("USER")) if name}
    return names or {_ANYONE}
