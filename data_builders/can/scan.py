"""SCAN (Lake and Baroni 2018): its files, its grammar, and its builder."""

import itertools
import posixpath
import re
import zlib
from collections.abc import Iterator
from random import Random
from typing import IO

from data_builders.can.texts import Row, TextBuilder
from scl_jax.core.errors import UserError, unknown
from scl_jax.files.tables import read_lines

_NAME = re.compile(r"tasks_(train|test)_(.+)\.txt")
_LINE = re.compile(r"IN:(.*)\bOUT:(.*)")
_PRIMITIVES = {"addprim_jump": "jump", "addprim_turn_left": "turn left"}
_SUBSETS = ("simple", "length", *_PRIMITIVES)
_LONGEST_IN_TRAINING = 22
_VALIDATION = 25  # One training command in so many.


def commands() -> dict[str, str]:
    """Returns all 20,910 commands of the grammar, each with its actions."""
    verbs = {verb: [f"I_{verb.upper()}"] for verb in ("walk", "look", "run", "jump")}
    phrases = dict(verbs)
    for (verb, act), side in itertools.product([*verbs.items(), ("turn", [])], ("left", "right")):
        turn = [f"I_TURN_{side.upper()}"]
        phrases[f"{verb} {side}"] = turn + act
        phrases[f"{verb} opposite {side}"] = 2 * turn + act
        phrases[f"{verb} around {side}"] = 4 * (turn + act)
    counts = {"": 1, " twice": 2, " thrice": 3}
    clauses = {
        phrase + word: n * acts for phrase, acts in phrases.items() for word, n in counts.items()
    }
    sentences = dict(clauses)
    for (a, first), (b, second) in itertools.product(clauses.items(), repeat=2):
        sentences[f"{a} and {b}"], sentences[f"{a} after {b}"] = first + second, second + first
    return {command: " ".join(acts) for command, acts in sentences.items()}


class Scan(TextBuilder, skip_registration=True):  # type: ignore[call-arg]
    """SCAN: commands and their actions. Lake and Baroni 2018.

    SCAN has no validation split, so 4% of the training commands make one. The bare primitive
    of an `addprim` split is repeated on purpose, and always stays in training.
    """

    SUFFIXES = (".txt",)
    TOKENS = "words"
    LENGTHS = (9, 48)

    def _describe(self) -> str:
        if self.source:
            return super()._describe()
        if self.subset == "simple":
            return f"generated SCAN, simple, drawn with seed {self.seed}"
        return f"generated SCAN, {self.subset}"

    def _rows(self) -> Iterator[Row]:
        self.subset = self.subset or "simple"
        rows = self._read() if self.source else self._generate()
        for row in rows:
            is_aside = zlib.crc32(row.input.encode()) % _VALIDATION == 0
            is_val = row.split == "train" and is_aside and row.input not in _PRIMITIVES.values()
            yield row._replace(split="val") if is_val else row

    def _read(self) -> Iterator[Row]:
        seen: set[tuple[str, str]] = set()
        for name, file in self._files():
            match = _NAME.fullmatch(posixpath.basename(name).lower())
            if not match:
                self.inventory.left_out[name] = "its name is not like tasks_train_simple.txt"
                continue
            split, subset = match.groups()
            if subset == self.subset and (split, subset) in seen:
                raise UserError(f"{self.source} has two files called {match[0]}.")
            seen.add((split, subset))
            if subset == self.subset:
                with self._naming_if_empty(name):
                    yield from self._rows_of(file, name, split)
        if not seen:
            raise UserError(f"{self.source} has no file like tasks_train_simple.txt.")
        subsets = sorted({subset for _, subset in seen})
        if self.subset not in subsets:
            raise unknown("data.subset", self.subset, subsets)

    def _rows_of(self, file: IO[bytes], name: str, split: str) -> Iterator[Row]:
        id_start = posixpath.basename(name).lower()
        for number, line in read_lines(file, name):
            if parts := _LINE.fullmatch(line):
                texts = (" ".join(part.split()) for part in parts.groups())
                yield Row(split, f"{id_start}:{number}", *texts)
            else:
                self.inventory.reject(f"{name}:{number}", "the line is not IN: ... OUT: ...")

    def _generate(self) -> Iterator[Row]:
        if self.subset not in _SUBSETS:
            raise unknown("data.subset of generated SCAN:", self.subset, _SUBSETS)
        pairs, primitive = commands(), _PRIMITIVES.get(self.subset)
        if primitive:
            test = {command for command in pairs if primitive in command} - {primitive}
        elif self.subset == "length":
            test = {c for c, acts in pairs.items() if len(acts.split()) > _LONGEST_IN_TRAINING}
        else:
            test = set(Random(self.seed).sample(list(pairs), len(pairs) // 5))
        repeats = []
        if primitive:  # As in the published files, it makes up a tenth of the training rows.
            others = len(pairs) - len(test) - 1
            repeats = [primitive] * (others // 9 - 1)
        for number, command in enumerate([*pairs, *repeats]):
            yield Row("test" if command in test else "train", str(number), command, pairs[command])
