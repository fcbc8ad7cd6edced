"""``CategoryColumn.code_of`` as ONNX nodes, which can look up and match text, but not fold it.

The spellings of training are looked up. Others are matched by a pattern for each category.
"""

import math
import re
import unicodedata
from collections.abc import Callable

from mercer.io.onnx.graph import DOUBLE, Graph
from mercer.tables.schema.category_column import CategoryColumn, spelled
from mercer.tables.schema.cells import NO_VALUE, folded

ML_DOMAIN = "ai.onnx.ml"

_SPACE = "[\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]"
_LONGEST_PATTERN = 20_000
"""Within the memory that RE2 allows itself."""
_GROUPED = re.compile(r"(?<![\d.])\d{4,}")


def _literal(text: str) -> str:
    """Return a pattern for the text with any spacing, and with composed or decomposed accents."""
    parts = []
    for letter in text:
        decomposed = unicodedata.normalize("NFD", letter)
        if letter == " ":
            parts.append(_SPACE + "+")
        elif decomposed != letter:
            parts.append(f"(?:{letter}|{re.escape(decomposed)})")
        else:
            parts.append(re.escape(letter))
    return "".join(parts)


def _pattern(column: CategoryColumn, code: int) -> str:
    level = column.categories[code]
    forms = [_literal(text) for text in (level, level + ".0") if spelled(text) == level]
    word = folded(level)
    if column.folded_codes.get(word) == code:
        texts = [text for text in (word, word + ".0", word + ".") if folded(text) == word]
        loose = [_literal(text) for text in texts]
        if word.isdecimal():
            loose.append("0+" + word)
        if loose:
            forms.append(f"(?i:{'|'.join(loose)})")
    return "|".join(forms)


def _as_files_write(level: str) -> list[str]:
    """Return a level such as 1000+ or 2.5 with each convention's thousands and decimal marks."""
    texts = []
    for thousands, decimal in (",.", ".,", " ,", " .", "'."):
        marks = str.maketrans({"_": thousands, ".": decimal})
        grouped = _GROUPED.sub(lambda digits: re.sub(r"\B(?=(\d{3})+$)", "_", digits[0]), level)
        texts += [grouped.translate(marks), level.translate(marks)]
    return texts


def _known_spellings(column: CategoryColumn) -> dict[str, int]:
    texts = [*column.categories, *(column.spellings or ())]
    texts += [text for level in column.categories for text in _as_files_write(level)]
    return {text: code for text in texts if (code := column.code_of(text)) >= 0}


def _groups(column: CategoryColumn) -> list[dict[int, str]]:
    """Return the categories' patterns, in groups that one expression can hold."""
    groups: list[dict[int, str]] = []
    room = 0
    for code in range(len(column.categories)):
        pattern = _pattern(column, code)
        if not 0 < len(pattern) <= _LONGEST_PATTERN:
            continue
        if len(pattern) > room:
            groups.append({})
            room = _LONGEST_PATTERN
        groups[-1][code] = pattern
        room -= len(pattern)
    return groups


def _matched_code(graph: Graph, patterns: dict[int, str], texts: str, otherwise: str) -> str:
    """Return the code of the pattern that each text matches, or else ``otherwise``.

    Each expression gives one bit of that pattern's position, counted from 1.
    """
    place = graph.constant(0)
    for bit in (2**power for power in range(len(patterns).bit_length())):
        choices = (each for k, each in enumerate(patterns.values(), 1) if k & bit)
        expression = f"{_SPACE}*(?:{'|'.join(choices)}){_SPACE}*"
        is_set = graph("RegexFullMatch", texts, pattern=expression)
        place = graph("Add", place, graph("Where", is_set, bit, 0))
    return graph("Max", graph("Gather", [-1, *patterns], place), otherwise)


def _replaced(
    graph: Graph, values: str, is_marked: str, texts: str, read: Callable[[str], str]
) -> str:
    """Return the values with ``read`` of the marked texts. Matching all of them would be slow."""
    rows = graph("Squeeze", graph("NonZero", is_marked), [0])
    return graph("ScatterElements", values, rows, read(graph("Gather", texts, rows)))


def blanks_as_nan(graph: Graph, column: CategoryColumn, texts: str, codes: str) -> str:
    """Return the codes, with NaN for an unknown text that is empty or means a missing value."""
    words = "|".join(map(_literal, sorted(NO_VALUE.union(column.missing))))

    def read(unknown: str) -> str:
        is_blank = graph("RegexFullMatch", unknown, pattern=f"{_SPACE}*(?i:{words}){_SPACE}*")
        return graph("Where", is_blank, math.nan, -1.0)

    return _replaced(graph, codes, graph("Less", codes, 0.0), texts, read)


def category_codes(graph: Graph, column: CategoryColumn, texts: str) -> str:
    """Return the category of each text as a float, or -1."""

    def matched(new_spellings: str) -> str:
        codes = graph("Expand", -1, graph.n_rows(new_spellings))
        for patterns in _groups(column):
            codes = _matched_code(graph, patterns, new_spellings, codes)
        return codes

    known = {"": -1} | _known_spellings(column)
    codes = graph(
        "LabelEncoder",
        texts,
        domain=ML_DOMAIN,
        keys_strings=list(known),
        values_int64s=list(known.values()),
        default_int64=-2,
    )
    codes = _replaced(graph, codes, graph("Equal", codes, -2), texts, matched)
    return graph("Cast", codes, to=DOUBLE)
