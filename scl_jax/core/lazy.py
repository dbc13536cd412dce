"""Names that a package imports on first use."""

import importlib
from collections.abc import Callable
from typing import Any


def lazy(package: str, **homes: str) -> Callable[[str], Any]:
    """Returns a package's `__getattr__`. It imports each name from its module on first use."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = importlib.import_module(f"{package}.{homes[name]}")
        is_module = homes[name] == name
        return home if is_module else getattr(home, name)

    return find
