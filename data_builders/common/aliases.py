"""Import paths that are not files: those of earlier releases, and names that load on first use."""

import importlib
import pkgutil
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# An old path, the modules that now hold its names, and any words that fill the braces.
# Both are within the package that is the key.
_TABLE = {
    "data_builders": [
        ("{}", "common.{}", "errors panels shards vocabulary workers"),
        ("npz", "common.npz common.panels", ""),
        ("tables", "common.lines common.tables", ""),
        ("layouts", "raven.layouts", ""),
        ("raven_{}", "raven.{}", "npz spool xml"),
        ("pgm_{}", "pgm.{}", "checker npz problem stream"),
        ("generate.pgm_{}", "pgm.{}", "drawing rules"),
        ("generate.{}", "raven.{}", "answers edits rules"),
        ("generate.matrices", "raven.matrices raven.scenes", ""),
        ("generate", "raven", ""),
        ("generate.drawing", "raven.drawing raven.layouts", ""),
        ("generate.problems", "raven.generator", ""),
        ("generate.pgm_problems", "pgm.generator", ""),
        ("{}", "common.examples raven.scenes raven.checker raven.problem", "checker problem"),
        ("{}", "common.sources common.files", "sources json_files"),
        ("folders", "common.inventory raven.builder pgm.builder", ""),
    ],
    "scl_jax": [
        ("{}", "runtime.{}", "machine messages"),
        ("{}", "storage.{}", "torch_checkpoint weights"),
        ("{}", "inference.{}", "puzzle_files solver"),
        ("{}", "api data.building", "trainer data.prepare"),
        ("{}", "cli.flags cli.printing", "flags tables"),
        ("analysis.explanation", "inference.explanation", ""),
        ("can", "models.can", ""),
        ("can.{}", "models.can.{}", "classifier levels network raven sequences"),
        ("can.{}", "tasks.{}", "measures objective"),
        ("can.{}", "tasks.objective tasks.texts tasks.registry", "solver tasks"),
        ("data.devices", "runtime.devices", ""),
        ("experiments.table", "storage.tables", ""),
        ("models.{}", "models.scl.{}", "encoder native_encoder"),
        ("models.{}", "models.scl_plus.{}", "relations windows"),
        ("models.scl_plus_pgm", "models.scl_plus.pgm", ""),
        ("models.candidates_only", "models.baselines.candidates_only", ""),
        ("training.{}", "storage.{}", "checkpoints metrics"),
        ("training.run_folder", "storage.run_files storage.run_folder", ""),
        ("training.{}", "tasks.{}", "puzzles task"),
        ("training.task_choice", "tasks.registry", ""),
        ("training.evaluation", "inference.evaluation", ""),
        ("training.run", "training.assembly training.session", ""),
    ],
}
# Names that went with their modules, and what does their work now.
_REPLACED = {
    "scl_jax.can.solver": {"TextSolver": "scl_jax.inference.solver:Solver"},
    "scl_jax.training.run": {"train_and_test": "scl_jax.api:train"},
}
_MOVED = {
    f"{package}.{old.format(word)}": [f"{package}.{x}" for x in new.format(word).split()]
    for package, rows in _TABLE.items()
    for old, new, words in rows
    for word in words.split(" ")
}


class _OldPaths:
    """A finder and loader, for `sys.meta_path`."""

    def find_spec(self, name: str, *unused: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__
        homes = [importlib.import_module(name) for name in _MOVED[old]]
        if len(homes) == 1 and not hasattr(homes[0], "__path__"):
            sys.modules[old] = homes[0]
        for home in homes:
            vars(module).update({k: x for k, x in vars(home).items() if not k.startswith("__")})
        vars(module).update({k: pkgutil.resolve_name(x) for k, x in _REPLACED.get(old, {}).items()})


def install() -> None:
    """Makes the old paths importable."""
    sys.meta_path.insert(0, _OldPaths())


def lazy(package: str, **homes: str) -> Callable[[str], Any]:
    """Returns a package's `__getattr__`. It imports each name from its module on first use."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = importlib.import_module(f"{package}.{homes[name]}")
        return home if homes[name] == name else getattr(home, name)

    return find
