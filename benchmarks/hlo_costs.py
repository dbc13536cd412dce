"""Counts the kernels of a compiled GPU program, and the bytes that each moves.

A kernel is a fusion, a library call or a copy. It moves its operands and its results, but:

- A library call's workspace does not count.
- An operand that a fusion only slices or gathers from counts as the parts taken.
- An operand that a fusion updates in place counts as the update, and so does that result.
"""

import dataclasses
import math
import re
from collections.abc import Iterator

_KERNELS = ("fusion", "custom-call", "copy")
_TAKING = ("slice", "dynamic-slice", "gather")
_RENAMING = ("bitcast", "reshape")
_ARRAY = re.compile(r"\b(pred|[a-z]+\d+)\[([\d,]*)\]")
_HEADER = re.compile(r"(ENTRY )?%(\S+) \(.*\{$")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][a-z\-]*)\((.*?)\)(?:, (.*))?$")


@dataclasses.dataclass(frozen=True)
class Kernel:
    """`source` is JAX's name for the operation that it came from."""

    name: str
    source: str
    bytes: int


@dataclasses.dataclass(frozen=True)
class _Instruction:
    name: str
    shape: str
    opcode: str
    operands: list[str]
    attributes: str

    def attribute(self, key: str) -> str:
        found = re.search(rf'\b{key}=["%]([^",]*)', self.attributes)
        return found[1] if found else ""

    @property
    def sizes(self) -> list[int]:
        """The bytes of each array in the result."""
        return [
            math.prod(map(int, filter(None, sides.split(",")))) * _item_bytes(kind)
            for kind, sides in _ARRAY.findall(self.shape)
        ]


Computation = dict[str, _Instruction]


class Program:
    """The text of an optimised HLO module, as `Compiled.as_text()` gives it."""

    def __init__(self, text: str) -> None:
        self._computations: dict[str, Computation] = {}
        for line in text.splitlines():
            if header := _HEADER.match(line):
                current = self._computations[header[2]] = {}
                if header[1]:
                    self._entry = current
            elif found := _INSTRUCTION.match(line):
                name, shape, opcode, inside, attributes = found.groups("")
                operands = [inside] if opcode == "parameter" else re.findall(r"%([^\s,]+)", inside)
                current[name] = _Instruction(name, shape, opcode, operands, attributes)

    def kernels(self) -> list[Kernel]:
        """Returns the kernels in order. A loop counts as one turn."""
        return [
            Kernel(x.name, self._source(x), self._bytes(x, computation))
            for x, computation in self._walk(self._entry)
            if x.opcode in _KERNELS
        ]

    def waits(self) -> list[str]:
        """Returns the sources of the branches and open-ended loops, which the host decides."""
        return [
            x.attribute("op_name")
            for x, _ in self._walk(self._entry)
            if x.opcode == "conditional"
            or (x.opcode == "while" and "known_trip_count" not in x.attributes)
        ]

    def _walk(self, computation: Computation) -> Iterator[tuple[_Instruction, Computation]]:
        for x in computation.values():
            yield x, computation
            inner = {"while": "body", "call": "to_apply", "async-start": "calls"}.get(x.opcode)
            if inner:
                yield from self._walk(self._computations[x.attribute(inner)])

    def _source(self, x: _Instruction) -> str:
        """A kernel without a source takes that of the last operation in it that has one."""
        inside = self._computations.get(x.attribute("calls"), {}).values()
        return next(filter(None, (y.attribute("op_name") for y in (x, *reversed(inside)))), "")

    def _bytes(self, x: _Instruction, computation: Computation) -> int:
        read = [sum(computation[name].sizes) for name in x.operands]
        written = sum(x.sizes)
        if x.opcode == "custom-call" and re.search(r", [us]8\[\d*\]\S*\)$", x.shape):
            written -= x.sizes[-1]
        if x.opcode != "fusion":
            return sum(read) + written
        inside = self._computations[x.attribute("calls")]
        for parameter in (y for y in inside.values() if y.opcode == "parameter"):
            index, users = int(parameter.operands[0]), list(_users(parameter, inside))
            if not users or not all(is_first for _, is_first in users):
                continue
            user, _ = users[0]
            if all(y.opcode in _TAKING for y, _ in users):
                read[index] = min(read[index], sum(sum(y.sizes) for y, _ in users))
            elif len(users) == 1 and _updates_in_place(user, x):
                update = sum(inside[user.operands[1]].sizes)
                written += update - read[index]
                read[index] = update
        return sum(read) + written


def _users(x: _Instruction, inside: Computation) -> Iterator[tuple[_Instruction, bool]]:
    """Yields what uses a value, and whether as its first operand."""
    for y in inside.values():
        if x.name in y.operands:
            if y.opcode in _RENAMING:
                yield from _users(y, inside)
            else:
                yield y, y.operands[0] == x.name


def _updates_in_place(x: _Instruction, fusion: _Instruction) -> bool:
    return x.opcode == "dynamic-update-slice" and x.sizes == fusion.sizes


def _item_bytes(kind: str) -> int:
    return 1 if kind == "pred" else max(int(re.sub(r"\D", "", kind)) // 8, 1)
