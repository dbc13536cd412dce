"""Finds the letter that a language model's reply gives as its answer, if that is beyond doubt."""

import re
import unicodedata

_MARKUP = re.compile(r"[*_`$\"“”]|\\text(bf)?")
_WORD = "(?:option|choice|candidate|letter|panel)"
# A letter that ends its clause. In "A triangle" or in "C or D", none does.
_LETTER = r"[(\[{']?([A-Z])[)\]}']?(?= *(?:$|[\n;:!<]|\.(?!\w)|,(?! *(?:or|and|[A-Z])\b)| because))"
_STATEMENTS = [
    re.compile(pattern)
    for pattern in (
        rf"\A(?i:{_WORD} )?{_LETTER}\.?\Z",
        rf"\b(?i:(?<!wrong )(?<!incorrect )answer(?: is:?|:)\s*(?:{_WORD} )?){_LETTER}",
        rf"\b(?i:correct {_WORD}(?: is:?|:)\s*){_LETTER}",
        r"<answer>\s*([A-Z])\s*</answer>",
        r"\\boxed\{+\(?([A-Z])\)?\}",
    )
]
_HINT = re.compile(rf"\b(?i:answer(?: is:?|:)\s*(?:{_WORD} )?)\(?([A-Z])\b")  # Enough for a doubt.
_SPACES = re.compile(r"[^\S\n]+")


def letter_in_reply(reply: str) -> str | None:
    """Returns C for `**C**` or for `So the answer is (C).` A reply that states two gives None."""
    text = _SPACES.sub(" ", _MARKUP.sub("", unicodedata.normalize("NFKC", reply))).strip()
    letters = {letter for pattern in _STATEMENTS for letter in pattern.findall(text)}
    is_clear = len(letters) == 1 and letters.issuperset(_HINT.findall(text))
    return letters.pop() if is_clear else None
