"""CodeSearchNet (Husain et al. 2019) and CNN/DailyMail (Hermann et al. 2015; See et al. 2017)."""

import json
import re
from collections.abc import Iterator

from data_builders.can.texts import Row, TextBuilder
from scl_jax.files.tables import SUFFIXES, read_lines

# A string that stands alone as the first statement after a colon, and any comments.
_DOCSTRING = re.compile(
    r"""(:[ \t]*(?:\#.*)?\r?\n(?:\s*\#.*\n)*?)\s*[rRuU]?"""
    r"""(?:("{3}|'{3})(?:\\[\s\S]|[^\\])*?\2|(["'])(?:\\.|[^\\\n])*?\3)[ \t]*(?:\r?\n|\Z)"""
)


def without_docstring(code: str, docstring: str) -> str:
    """Returns a function without the docstring, which would give the input away."""
    start = docstring.strip()[:20].partition("\\")[0].partition("\n")[0]
    for match in _DOCSTRING.finditer(code):
        if " ".join(start.split()) in " ".join(match[0].replace("\\", "").split()):
            return code[: match.end(1)] + code[match.end() :]
    return code


class Code(TextBuilder, skip_registration=True):  # type: ignore[call-arg]
    """CodeSearchNet: the first paragraph of a docstring, and its function. Husain et al. 2019."""

    SUFFIXES = (".jsonl", ".jsonl.gz")
    LENGTHS = (64, 192)

    def _rows(self) -> Iterator[Row]:
        for name, stem, file in self._files_of_one_dataset():
            split = self._split_of(name)
            for number, line in read_lines(file, name):
                try:
                    entry = json.loads(line)
                    docstring, code = (
                        entry[key].encode().decode() for key in ("docstring", "code")
                    )
                except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                    fault = "the line is not one JSON object with a docstring and code"
                    self.inventory.reject(f"{name}:{number}", fault)
                    continue
                summary = " ".join(re.split(r"\n\s*\n", docstring.strip())[0].split())
                yield Row(split, f"{stem}:{number}", summary, without_docstring(code, docstring))


class Summaries(TextBuilder, skip_registration=True):  # type: ignore[call-arg]
    """CNN/DailyMail: news articles and their highlights, from a table for each split."""

    SUFFIXES = SUFFIXES
    LENGTHS = (400, 100)

    def _rows(self) -> Iterator[Row]:
        for name, stem, file in self._files_of_one_dataset():
            split = self._split_of(name)
            for line, row in self._table(file, name, ("article", "highlights")):
                yield Row(
                    split, row.get("id") or f"{stem}:{line}", row["article"], row["highlights"]
                )
