"""Reads which candidate a cell names: by a number, a letter, or a language model's reply.

A reply's answer is the last plain statement of one, outside any thinking. The patterns read a
form of it that has no markup, and in which only the candidates' letters are capitals.
"""

import re
import string
import unicodedata

from scl_jax.core.geometry import CANDIDATES
from scl_jax.files.tables import number_in

NO_ANSWER = -1
LETTERS = len(string.ascii_uppercase)  # The most candidates that letters can name.

_MOST_CANDIDATES = 256
_THOUGHT = r"(?:think(?:ing)?|thought|reasoning|analysis|scratchpad)"
_THINKING = re.compile(
    rf"([<\[◁]/{_THOUGHT}[>\]▷]|<\|end_of_thought\|>|<\|channel\|>final)"
    rf"|[<\[◁]{_THOUGHT}[>\]▷]|<\|begin_of_thought\|>|<\|channel\|>analysis",
    re.IGNORECASE,
)
_NOUN = "(?:option|choice|candidate|panel|figure|image|piece|letter|opção|opción)"
_MARKUP = [
    (r"(?i)\\boxed|[<\[](?:final_)?answer[>\]]|<\|begin_of_box\|>|#### (?=\w\s*\Z)", " answer: "),
    (r"</?\w+>|<\|\w+\|>|\\(?:text|math)\w*|\\[()\[\]]|(?i:\Aassistant:)", " "),
    (r"(?<!\w)[*_`$\"'“{(\[]{1,4} ?([A-Za-z]) ?[*_`$\"'”})\]]{1,4}", r" \1) "),
    (r"[*_`$\"“”{}\[\]#>✅]|\B'|'\B|\((?= ?[A-Za-z]\))", " "),
    (r"[^\S\n]+", " "),
    (r" ?\n\s*(?:[-•] )?", "\n"),
    (r" (?=[.,:;!?)])", ""),
    (r"\){2,}", ")"),
]
_AFTER_A = "(?:is|was|has|and|or|but|because|since|as|best|fits|matches|completes|works|fails|does)"
_CANDIDATE = re.compile(  # Neither the article, nor a part of "e.g." or of "I'd".
    rf"(?<![A-Za-z0-9'’])(?<![A-Za-z]\.)(?i:{_NOUN} )?"
    rf"([B-HJ-Z]|[AI](?! \w|['’])|A(?= {_AFTER_A}\b)|[a-z](?=[).,:!\n]|\Z)|(?<=option )[b-z])"
    r"(?![A-Za-zÀ-ÿ0-9]|\.[a-z]\.|-[a-z])"
)

_LETTER = r"([A-Z])\)?"
_END = r"(?=[.!;。]|$|,? (?:because|since|as|which)\b)"
_ADVERBS = r"(?:,? (?:\w+ly|most|therefore|thus|then|indeed|also),?){0,2}"
_IS = rf"{_ADVERBS} (?:is|(?:would|must|should|(?:has|appears|seems) to) be){_ADVERBS}"
_BEST = r"(?:correct|right|best|final|missing|selected|closest|most (?:\w+ly|logical|\w+[ia]ble))"
_ANSWER = rf"(?:answer|ans|solution|conclusion|(?:my|{_BEST}) (?:{_NOUN}|guess|match|fit|pick|one))"
_NAMED = rf"\s?(?:the one labell?ed )?{_LETTER}(?! (?:is|has|was|does|would|can)|'s| ?[=+])"
_STATEMENTS = [  # Each replaces what was said before.
    rf"\b(?:{_ANSWER}|(?:choice|prediction|result|final)(?=:))"
    rf"(?: (?:to|for|here)\b[a-z ]{{0,40}}?)?(?:{_IS}:?|['’]s| ?[:=\n–—-]){_NAMED}",
    rf"\bi(?:['’](?:ll|d|m)| will| would| am)?{_ADVERBS} (?:choose|pick|select|go(?:ing)? with|say"
    rf"|answer|meant|lean towards?|change my answer to):?{_NAMED}",
    rf"{_LETTER}{_IS} (?:the |my )?(?:{_BEST} )?{_ANSWER}(?:{_END}| (?:here|for|to)\b)",
    rf"(?:答案|答え|정답|应选|ответ|respuesta|resposta|risposta|réponse|antwort)(?: corre\w+)?"
    rf" ?(?:[:是为は은èé]|es|est|ist|lautet)(?: l?a)?{_NAMED}|应选{_NAMED}",
]
_HINTS = [  # Each counts only if nothing else was said.
    rf"^{_LETTER}(?:[.!:。]?$|,? (?:because|since|as)\b)",
    rf"{_LETTER}(?:{_IS} (?:correct|right){_END}| (?:best )?(?:completes|fits) the (?:matrix|pat))",
    rf"\b(?:so|thus|hence|therefore|leaves|i\.e\.|it['’]s|(?:it|that|which) is|most likely"
    rf"|it should be|corresponds to|matches|replaced by),? {_LETTER}(?:{_END}|, (?:the|an?) )",
    rf" that (?:best )?(?:completes|fits|satisfies|belongs)[a-z ]{{0,60}}{_IS}{_NAMED}",
    rf"(?:\b(?:missing|only|fits|matches|complet\w+|replace)[a-z ,]{{0,80}} (?:is|be|by|choose):?"
    rf"|^(?:probably|definitely|letter:)|→)\s{_LETTER}\.?\Z",
    rf"{_LETTER} (?:is the (?:one|only|most)|fits|works)\b(?:(?!but|not)[a-z ,]){{0,99}}\.?\Z",
]
_EVENTS = {
    "statement": "|".join(_STATEMENTS),
    "hint": "|".join(_HINTS),
    "item": r"^([A-Z])(?:[).:]| [-–—(])(?= ?\w)",
    "praise": rf"{_LETTER}[a-z ]{{0,30}} (?:better|best|fits|works|matches|(?:correct|right){_END})"
    rf"|\b(?:answer|better|instead|prefer|rather|final|go with|change|switch|be)\b"
    rf"[a-z ,:]{{0,20}}{_LETTER}",
    "rejection": rf"\b(?:not|n['’]t be|cannot be|rules? out) {_LETTER}|{_LETTER}[:.]?(?: is)?"
    r"(?: (?:does |is |can ?)?not| \w+n['’]t| wrong| incorrect| fails| too)\b",
    "retraction": r"\b(?:wait|hmm+|actually|correction|sorry|mistake|second thought|reconsider"
    r"|edit|disagree|(?:that|this)(?:['’]s| is| was) (?:wrong|incorrect|not)|no[.,!])(?!\w)",
}
_SENTENCE_END = re.compile(r"(?<!i\.e)(?<!e\.g)[.!?](?!\w)|[\n。]")
_CLAUSE_END = re.compile(r"[,;]|\b(?:but|so|therefore|thus|hence)\b")
_SUPPOSED = re.compile(
    r"\b(?:if(?! i had to)|suppos\w+|assum\w+|when|whether|si|wenn|если|form(?:at)?|example|thought"
    r"|tempt\w+|said|previously|initially|at first|(?:might|may|could) (?:say|think))\b|如果|\?"
)
_DENIED = re.compile(
    r"n['’]t\b|不|\b(?:not|no(?! doubt|:)|none|never|nothing|neither|nor|cannot|unlikely"
    r"|(?<!no )doubt|wrong|incorrect|another|second|next|alternative|pas|nicht|не)\b"
)
_RIVAL = re.compile(r"\)? ?(?:[,/&-]|and) ?[A-Z]|.*\b(?:or|maybe|perhaps|possibly|but)\b.*[A-Z]")
_LONGEST, _CONTEXT = 50_000, 300  # Characters: of a reply's end, and to each side of a letter.
_DOUBT = "?"


def choice_in(cell: str, candidates: int = LETTERS) -> int | str | None:
    """Returns a whole number as it was written, or a capital letter, or else None."""
    number = number_in(cell)
    if number is None:
        return letter_in_reply(cell, candidates)
    return int(number) if number.is_integer() and NO_ANSWER <= number < _MOST_CANDIDATES else None


def number_of(choice: int | str | None) -> int:
    """Returns 0 for A, and -1 for None."""
    if isinstance(choice, str):
        return ord(choice) - ord("A")
    return NO_ANSWER if choice is None else choice


def letter_in_reply(reply: str, candidates: int = CANDIDATES) -> str | None:
    """Returns C for `**C**`, or for `If the answer is A, the row repeats. So I choose C.`."""
    text = _plain(_without_thinking(reply)[-_LONGEST:])
    events = [(x, kind) for kind, form in _EVENTS.items() for x in re.finditer(form, text, re.M)]
    named: set[str] = set()  # The letters that may be its answer, so far.
    is_stated = False
    for match, kind in sorted(events, key=lambda event: event[0].end()):
        if kind == "retraction":
            # It takes back a plain statement. After mere hints, it is unclear which it means.
            named = {_DOUBT} if named and not is_stated else set()
            is_stated = False
            continue
        place = match.start(match.lastindex or 0)
        letter = text[place]
        before, after = _sentence_around(text, place)
        if kind == "rejection" or _DENIED.search(_CLAUSE_END.split(before)[-1]):
            if letter in named:
                named.add(_DOUBT)
        elif kind == "praise" or _SUPPOSED.search(before + after):
            if named - {letter} and not re.search("would|might|could", before + after):
                named.add(_DOUBT)
        elif _RIVAL.match(after) or re.search(r"[A-Z]\)?(?: or | and |[/-])$", before):
            named.add(_DOUBT)
        elif kind == "statement":
            named, is_stated = {letter}, True
        elif kind == "hint" or not is_stated:
            begins_list = kind == "item" and letter == "A" and place > 0
            named.add(_DOUBT if begins_list else letter)
    is_clear = len(named) == 1 and 0 <= number_of(min(named)) < candidates
    return named.pop() if is_clear else None


def _sentence_around(text: str, place: int) -> tuple[str, str]:
    """Returns the parts of a letter's sentence that come before it and after it."""
    before = _SENTENCE_END.split(text[max(place - _CONTEXT, 0) : place])[-1]
    rest = text[place + 1 : place + _CONTEXT]
    end = _SENTENCE_END.search(rest)
    return before, rest[: end.end()] if end else rest


def _without_thinking(reply: str) -> str:
    """Thinking may lack its first tag, which the prompt had, or its last, if it was cut off."""
    pieces = _THINKING.split(reply)
    texts = pieces[::2]
    closes = [tag is not None for tag in pieces[1::2]]  # The pattern captures only closing tags.
    after_opening = [False, *(not is_closing for is_closing in closes)]
    before_closing = [*closes, False]
    sides = zip(texts, after_opening, before_closing, strict=True)
    return "\n".join(text for text, is_opened, is_closed in sides if not (is_opened or is_closed))


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text)
    for pattern, replacement in _MARKUP:
        text = re.sub(pattern, replacement, text)
    pieces = _CANDIDATE.split(text.strip())  # Every second piece is a candidate's letter.
    return "".join(x.upper() if index % 2 else x.lower() for index, x in enumerate(pieces))
