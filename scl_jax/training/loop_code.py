"""A digest of a user's own loop, by which its run folder knows whether it has been edited.

It covers the `with` block that holds the folder, the user's functions that the block calls, and
the statements that define the names which they read. It is of code alone, never of values, so
that a clock or a list of results does not keep a run from resuming.
"""

import dis
import hashlib
import inspect
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType, FunctionType

from ml_collections import ConfigDict

from scl_jax.core import user_code

_READS = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF")
_WRITES = ("STORE_NAME", "STORE_GLOBAL", "STORE_FAST", "STORE_DEREF")
_ENDS = ("STORE_", "POP_TOP", "RESUME")  # What follows one of these is another statement.

Code = Sequence[dis.Instruction]


def loop_digest(caller: FrameType, trainer: object) -> str:
    """Returns the digest of the block that `caller` is about to enter."""
    values, block = {**caller.f_globals, **caller.f_locals}, _block(caller)
    written = {x.argval for x in block if x.opname.startswith(_WRITES)}
    # The settings have their own check, which lets a run be lengthened.
    done = {name for name, x in values.items() if x is trainer or isinstance(x, ConfigDict)}
    parts = [block]
    for part in parts:  # It grows as names are followed.
        for name in sorted(_names_read(part) - done):
            done.add(name)
            parts += _definitions(name, caller)
            if name not in written:
                parts += _body_of(values.get(name))
    steps = [user_code.steps_in(part) for part in parts]
    return hashlib.sha256(repr(steps).encode()).hexdigest()[:16]


def _block(frame: FrameType) -> Code:
    """Returns the instructions whose errors would reach the handler of the block being entered."""
    code = dis.Bytecode(frame.f_code)
    entries = code.exception_entries  # type: ignore[attr-defined]

    def handlers(offset: int) -> Iterator[int]:
        """Yields the handlers that an error at an offset would reach, from the innermost out."""
        for entry in entries:
            if entry.start <= offset < entry.end:
                yield entry.target
                yield from handlers(entry.target)
                return

    first = next(x.offset for x in code if x.offset > frame.f_lasti)
    own = next(handlers(first), None)
    return [x for x in code if own is None or own in handlers(x.offset)]


def _body_of(value: object) -> list[Code]:
    """Returns the code of a user's function, which may be from another cell or file."""
    function = inspect.unwrap(value) if callable(value) else None
    if not isinstance(function, FunctionType):
        return []
    is_own = function.__module__ == "__main__" or user_code.is_users(function.__code__.co_filename)
    return [list(dis.get_instructions(function))] if is_own else []


def _names_read(code: Code) -> set[str]:
    names = set()
    for instruction in code:
        argument = instruction.argval
        if isinstance(argument, CodeType):
            names |= _names_read(list(dis.get_instructions(argument)))
        elif instruction.opname.startswith(_READS):
            names |= set(argument) if isinstance(argument, tuple) else {argument}
    return names


def _definitions(name: str, frame: FrameType | None) -> Iterator[Code]:
    """Yields the statements that have assigned to a name, in the caller and in its script."""
    module = frame.f_globals if frame else None
    while frame and frame.f_globals is module:
        statement: list[dis.Instruction] = []
        for instruction in dis.get_instructions(frame.f_code):
            if instruction.offset >= frame.f_lasti:
                break
            is_write = instruction.opname.startswith(_WRITES)
            if not is_write and statement and statement[-1].opname.startswith(_ENDS):
                statement = []
            statement.append(instruction)
            if is_write and instruction.argval == name:
                yield list(statement)
        frame = frame.f_back
