"""Digests of a user's own code, by which a stored result knows whether that code has changed.

They are taken from the compiled functions, so comments, docstrings and layout do not count,
and a notebook's cell serves as well as a file. They hold for one minor version of Python.

Run folders and the names of datasets hold these digests. So the description of a value, down to
its lists, tuples and order, is a stored format and must not change.
"""

import bisect
import dataclasses
import dis
import functools
import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

_PACKAGES = [str(Path(__file__).parents[2] / name) for name in ("scl_jax", "data_builders")]
_INSTALLED = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
_LIBRARIES = [Path(folder).resolve() for folder in (*_PACKAGES, *_INSTALLED)]
_PLAIN = (bool, int, float, complex, str, bytes, range, type(None))
_FILLERS = ("NOP", "EXTENDED_ARG")  # They come and go with the layout of the lines.
_ADDED_BY_FLAX = ("_state", "_parent_ref", "_compact_name_scope_methods", "scope", "parent", "name")


def is_users(file: str) -> bool:
    """Returns whether a source file is neither Python's, nor a library's, nor ours."""
    if file.startswith(("<frozen", "<string")):  # Python made this code up.
        return False
    path = Path(file).resolve()
    return not any(path.is_relative_to(library) for library in _LIBRARIES)


def digests(*roots: Any) -> dict[str, str]:
    """Returns, by name, a digest of each function and class of the user's that the roots use."""
    walk = _Walk()
    walk.describe(roots)
    return walk.digests


def digest_of(value: Any) -> str:
    """Returns one digest of a value, in which a library's function counts by its name."""
    walk = _Walk()
    return _digest(repr((walk.describe(value), walk.digests)).encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _is_own(value: Any) -> bool:
    """Returns whether a module, a class or a function is the user's."""
    name = value.__name__ if isinstance(value, ModuleType) else (value.__module__ or "")
    if file := getattr(sys.modules.get(name), "__file__", None):
        return name == "__main__" or is_users(file)
    # A config file or a notebook's cell leaves no module with a file behind.
    return name.partition(".")[0] not in sys.stdlib_module_names


class _Walk:
    """Follows names from function to function. The constants that one reads are a part of it."""

    def __init__(self) -> None:
        self.digests: dict[str, str] = {}
        self._seen: dict[int, Any] = {}

    def describe(self, value: Any) -> Any:
        """Returns a value whose `repr` is the same in every process."""
        if isinstance(value, _PLAIN):
            return value
        if isinstance(value, (tuple, list)):
            return [self.describe(x) for x in value]
        if isinstance(value, (set, frozenset)):
            return sorted(repr(self.describe(x)) for x in value)
        if isinstance(value, dict):
            return self._once(value, lambda: self.describe(list(value.items())))
        if isinstance(value, functools.partial):
            return self.describe((value.func, value.args, value.keywords))
        if isinstance(value, (staticmethod, classmethod)) or inspect.ismethod(value):
            return self.describe(value.__func__)
        if isinstance(value, property):
            return self.describe(value.fget)
        if isinstance(value, ModuleType):
            return value.__name__
        if callable(value) and isinstance(named := inspect.unwrap(value), (type, FunctionType)):
            return self._named(named)
        if hasattr(value, "__array__"):
            return _digest(value.__array__().tobytes())
        is_record = dataclasses.is_dataclass(value) or isinstance(value, SimpleNamespace)
        fields = getattr(value, "__dict__", {}) if is_record or _is_own(type(value)) else {}
        public = {key: x for key, x in fields.items() if not key.startswith("_")}
        name = getattr(value, "__name__", None)  # That of a function written in C.
        return self._named(type(value)), name, self._once(value, lambda: self.describe(public))

    def _once(self, value: Any, describe: Callable[[], Any]) -> Any:
        """Describes a value only the first time that it is met, which ends any loop."""
        if id(value) in self._seen:
            return None
        self._seen[id(value)] = value  # While it is kept, no other value gets its `id`.
        return describe()

    def _named(self, value: type | FunctionType) -> str:
        """Returns a class's or a function's name. If it is the user's, notes its digest too."""
        name = value.__qualname__
        if not _is_own(value):
            return name

        def describe_parts() -> Any:
            parts = self._members(value) if isinstance(value, type) else self._body(value)
            return self.describe(parts)

        if described := self._once(value, describe_parts):
            # Several lambdas have one name, so the digest also covers any earlier one's.
            self.digests[name] = _digest(repr((self.digests.get(name), described)).encode())
        return name

    def _members(self, owner: type) -> list[Any]:
        """Returns a class's bases and members, less those that Flax and `dataclasses` add."""
        written = ["__call__", "__post_init__"]
        if not dataclasses.is_dataclass(owner):
            written.append("__init__")
        members = [
            (name, member)
            for name, member in sorted(vars(owner).items())
            if name in written or not (name.startswith("__") or name in _ADDED_BY_FLAX)
        ]
        return [owner.__bases__, members]

    def _body(self, function: FunctionType) -> list[Any]:
        """Returns a function's instructions, the outer values that it reads, and its defaults."""
        steps = steps_in(dis.get_instructions(function.__code__))
        names = {argument for _, argument in steps if isinstance(argument, str)}
        read = {argument for operation, argument in steps if operation == "LOAD_GLOBAL"}
        used = {name: function.__globals__.get(name) for name in read}
        used |= inspect.getclosurevars(function).nonlocals
        for module in [x for x in used.values() if isinstance(x, ModuleType) and _is_own(x)]:
            used |= {f"{module.__name__}.{x}": vars(module)[x] for x in names & vars(module).keys()}
        return [steps, sorted(used.items()), function.__defaults__, function.__kwdefaults__]


def steps_in(code: Iterable[dis.Instruction]) -> list[tuple[str, Any]]:
    """Returns the instructions with their arguments, those of inner functions included."""
    steps = []
    instructions = [x for x in code if x.opname not in _FILLERS]
    offsets = [x.offset for x in instructions]
    for instruction in instructions:
        if isinstance(instruction.argval, CodeType):
            steps += steps_in(dis.get_instructions(instruction.argval))
        elif instruction.opcode in dis.hasjrel:
            steps.append((instruction.opname, bisect.bisect_left(offsets, instruction.argval)))
        else:
            steps.append((instruction.opname, instruction.argval))
    return steps
