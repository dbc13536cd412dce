"""From text to token numbers, and back."""

import base64
import dataclasses
import functools
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from scl_jax.core.errors import UserError, optional

PAD, START, END, UNKNOWN = range(4)
_SPECIAL = ("<pad>", "<start>", "<end>", "<unknown>")
_PATTERNS = {"words": re.compile(r"\S+"), "atoms": re.compile(r"\[[^\]]*\]|Br|Cl|%\d\d|\S")}
_FEWEST_SUBWORDS = 400
# Any text comes back as it was, with its indentation and line breaks.
_BPE: dict[str, Any] = {
    "model_type": "bpe",
    "byte_fallback": True,
    "hard_vocab_limit": False,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
    "max_sentence_length": 1 << 20,
    "minloglevel": 2,
    "pad_id": PAD,
    "bos_id": START,
    "eos_id": END,
    "unk_id": UNKNOWN,
}


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """The tokens of a dataset. The fields are plain JSON, and are stored with data and weights.

    Attributes:
      kind: `words`, `atoms` (of SMILES), or `subwords` (BPE).
      tokens: All of them, in the order of their numbers.
      model: SentencePiece's, in base 64.
    """

    kind: str
    tokens: Sequence[str]
    model: str = ""

    @classmethod
    def fit(cls, kind: str, texts: Iterable[str], size: int) -> "Vocabulary":
        """Learns from training texts. `size` bounds only subwords."""
        if kind != "subwords":
            found = {token for text in texts for token in _PATTERNS[kind].findall(text)}
            return cls(kind, [*_SPECIAL, *sorted(found - set(_SPECIAL))])
        if size < _FEWEST_SUBWORDS:
            raise UserError(f"data.vocabulary must be {_FEWEST_SUBWORDS} or more, not {size}.")
        library, model = optional("sentencepiece", "text"), io.BytesIO()
        try:
            library.SentencePieceTrainer.train(
                sentence_iterator=(line for text in texts for line in text.splitlines()),
                model_writer=model,
                vocab_size=size,
                **_BPE,
            )
        except RuntimeError as error:
            raise UserError(
                f"Cannot learn {size} subwords. Raise data.vocabulary: {error}"
            ) from None
        pieces = library.SentencePieceProcessor(model_proto=model.getvalue())
        tokens = [pieces.id_to_piece(k) for k in range(len(pieces))]
        return cls(kind, tokens, base64.b64encode(model.getvalue()).decode())

    def encode(self, text: str) -> list[int]:
        """Returns a text's token numbers."""
        if self.kind == "subwords":
            return self._tokenizer.encode(text)
        return [self._numbers.get(token, UNKNOWN) for token in _PATTERNS[self.kind].findall(text)]

    def decode(self, numbers: Iterable[int]) -> str:
        """Returns the text up to the first end."""
        kept = list(itertools.takewhile(lambda number: number != END, map(int, numbers)))
        if self.kind == "subwords":
            return self._tokenizer.decode(kept)
        separator = " " if self.kind == "words" else ""
        return separator.join(self.tokens[number] for number in kept)

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        return {token: k for k, token in enumerate(self.tokens) if k >= len(_SPECIAL)}

    @functools.cached_property
    def _tokenizer(self) -> Any:
        library = optional("sentencepiece", "text")
        return library.SentencePieceProcessor(model_proto=base64.b64decode(self.model))
