"""Lets TFDS find our builders by name, as in `tfds.builder("raven")`.

TFDS is slow to import, and many commands do not need it. So if it is not there yet, it is told
once something else imports it. A builder of the user's that has one of our names comes first.
"""

import importlib.util
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_TFDS = "tensorflow_datasets"
_BUILDERS = {
    "raven": "data_builders.raven.builder:Raven",
    "pgm": "data_builders.pgm.builder:Pgm",
    "figures": "data_builders.figures.builder:Figures",
}


class _Provider:
    """What TFDS calls a `DatasetBuilderProvider`."""

    def has_dataset(self, name: str) -> bool:
        return name in _BUILDERS

    def get_builder_cls(self, name: str) -> Any:
        return pkgutil.resolve_name(_BUILDERS[name])


class _AfterImport:
    """A finder, for `sys.meta_path`. It leaves the work to the others, and then tells TFDS."""

    def __init__(self) -> None:
        self._is_asking = False

    def find_spec(self, name: str, *unused: Any) -> ModuleSpec | None:
        if name != _TFDS or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        if spec is None:
            return None
        run = spec.loader.exec_module

        def run_and_tell(module: ModuleType) -> None:
            run(module)
            _tell_tfds()

        spec.loader.exec_module = run_and_tell
        return spec


def install() -> None:
    """Makes the names known, now or when TFDS is imported."""
    if _TFDS in sys.modules:
        _tell_tfds()
    else:
        sys.meta_path.insert(0, _AfterImport())


def _tell_tfds() -> None:
    importlib.import_module(f"{_TFDS}.core").add_dataset_builder_provider(_Provider())
