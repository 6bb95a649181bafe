"""Differences of a word or two that change a question's answer, and that embeddings barely notice."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import combinations, pairwise

from jitney_runtime.cache import vocabulary

_TOKEN = re.compile(r"(?:(?<![\w.])\.)?\d+(?:[.,:/]\d+)*|[^\W\d_]+(?:'[^\W\d_]+)?|\S")
_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+(\.\d+)?")
_MINUS = re.compile(r"(?<![^\W\d])-(?=\s*[\d(])|(?<=\b[^\W\d])-(?=\w\b)")
_BITS = re.compile(r"[KMGT]b")
_WORD = re.compile(r"[^\W\d_]+")
_PUNCTUATION = frozenset(".,;:!?'\"-\u2013\u2014\u201c\u201d\u2026\u00bf\u00a1")


@dataclass(frozen=True)
class _Reading:
    words: list[str]  # in lower case, without plural and possessive endings
    numbers: list[str]
    symbols: list[str]
    units: list[str]
    names: set[str]
    negations: int


def objection(first: str, second: str) -> str | None:
    """The kind of difference that forbids answering one question with the other's answer."""
    if not (_is_latin(first) and _is_latin(second)):
        return "script"
    a, b = _read(first), _read(second)
    differences = {
        "number": a.numbers != b.numbers,
        "symbol": a.symbols != b.symbols,
        "unit": a.units != b.units,
        "negation": a.negations != b.negations,
        "name": not (a.names <= set(b.words) and b.names <= set(a.words)),
        "order": _swaps_roles(a.words, b.words) or _reverses_direction(a.words, b.words),
    }
    return next((kind for kind, differs in differences.items() if differs), None)


def with_same_capitals(first: str, second: str) -> tuple[str, str]:
    """Spells a name that only one of them capitalizes alike in both."""
    tokens = [_TOKEN.findall(text) for text in (first, second)]
    names = {
        name.lower(): name for each in tokens for token in _capitalized(each) for name in _WORD.findall(token)
    }

    def respell(text: str) -> str:
        return _WORD.sub(lambda word: names.get(word[0], word[0]), text)

    return respell(first), respell(second)


def _is_latin(text: str) -> bool:
    """The rules below rest on capitals and spaces, so elsewhere only exact matches are safe."""
    return all(c.isascii() or not c.isalpha() or unicodedata.name(c, "").startswith("LATIN") for c in text)


def _read(text: str) -> _Reading:
    text = unicodedata.normalize("NFKC", text).replace("\u2019", "'")
    tokens = _TOKEN.findall(_MINUS.sub("\u2212", text))
    lower = [token.casefold() for token in tokens]
    words = [_stem(word) for word in lower if word[0].isalnum() or _number(word)]
    return _Reading(
        words=words,
        numbers=[number for word in lower if (number := _number(word))],
        symbols=_symbols(lower),
        units=_units(lower) + [token for token in tokens if _BITS.fullmatch(token)],
        names={_stem(token.casefold()) for token in _capitalized(tokens)} | (set(words) & vocabulary.TIMES),
        negations=sum(word in vocabulary.NEGATIONS or word.endswith("n't") for word in lower),
    )


def _stem(word: str) -> str:
    word = word.partition("'")[0]
    return word[:-1] if len(word) > 3 and word.endswith("s") and not word.endswith("ss") else word


def _number(word: str) -> str | None:
    if word[-1].isdigit():
        return word.replace(",", "") if _THOUSANDS.fullmatch(word) else word
    return vocabulary.NUMBERS.get(word)


def _symbols(tokens: list[str]) -> list[str]:
    symbols = []
    for before, token in zip([".", *tokens], tokens, strict=False):
        is_prose = token[-1].isalnum() or token in _PUNCTUATION or token in vocabulary.UNITS
        is_factorial = token == "!" and before.isdigit()
        if token in vocabulary.OPERATORS and _number(before):
            symbols.append(vocabulary.OPERATORS[token])
        elif is_factorial or not is_prose:
            symbols.append(token)
    # Brackets set off an aside in prose, but among other symbols they say what comes first.
    return symbols if set(symbols) - set("()") else []


def _units(tokens: list[str]) -> list[str]:
    units = []
    for before, token in zip(["", *tokens], tokens, strict=False):
        unit = vocabulary.UNITS.get(token) or vocabulary.UNITS.get(_stem(token))
        if not unit and before and _number(before):
            unit = vocabulary.UNITS_AFTER_A_NUMBER.get(_stem(token))
        if unit:
            units.append(unit)
    return units


def _capitalized(tokens: list[str]) -> list[str]:
    """Words with a capital that the start of a sentence does not explain."""
    return [
        token
        for before, token in zip([".", *tokens], tokens, strict=False)
        if token[0].isalpha()
        and not (token[1:] if before in ".!?:" else token).islower()
        and _stem(token.casefold()) not in vocabulary.FILLERS
    ]


def _swaps_roles(first: list[str], second: list[str]) -> bool:
    """Whether two words trade places around a third: "Paris to Rome" and "Rome to Paris".

    A phrase that only moves, as in "in Python, sort a list", reverses no three words.
    """
    counts = Counter(first), Counter(second)
    once = [w for w in first if counts[0][w] == counts[1][w] == 1 and w not in vocabulary.WEAK_PIVOTS]
    places = [second.index(word) for word in once]
    return any(
        once[i] not in vocabulary.FILLERS
        and once[k] not in vocabulary.FILLERS
        and places[i] > places[k]
        and any(places[i] > between > places[k] for between in places[i + 1 : k])
        for i, k in combinations(range(len(once)), 2)
    )


def _reverses_direction(first: list[str], second: list[str]) -> bool:
    """Whether a word that follows "from" in one follows "to" in the other."""

    def ends(words: list[str]) -> tuple[set[str], set[str]]:
        pairs = list(pairwise(word for word in words if word not in vocabulary.WEAK_PIVOTS))
        origins = {word for before, word in pairs if before == "from"}
        goals = {word for before, word in pairs if before in ("to", "into")}
        return origins - goals, goals - origins

    (origins, goals), (other_origins, other_goals) = ends(first), ends(second)
    return bool(origins & other_goals or goals & other_origins)
