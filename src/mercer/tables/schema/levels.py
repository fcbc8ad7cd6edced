"""Decides which spellings are one category."""

import re
import unicodedata
from collections import Counter, defaultdict

from mercer.tables.schema.cells import NO_VALUE, folded
from mercer.tables.schema.messages import Note
from mercer.tables.schema.messages import listed as listed

_MAX_STRAYS = 0.15


def spelled(text: str) -> str:
    """Return text as a person sees it, and a whole number as it was before it became a float."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return re.sub(r"^(-?\d+)\.0$", r"\1", text) if text.endswith(".0") else text


def _is_word(text: str) -> bool:
    letters = list(filter(str.isalpha, text))
    return len(letters) > 2 and len(set(letters)) > 1


def _is_cased_as_prose(text: str) -> bool:
    return text in (text.lower(), text.upper(), text.title(), text.capitalize())


def _mean_the_same(groups: dict[str, Counter[str]]) -> bool:
    """Spellings differ idly in words (Yes, yes), or if they are rare; not in codes (AA, Aa)."""
    mixed = [spellings for spellings in groups.values() if len(spellings) > 1]
    are_words = 2 * sum(map(_is_word, groups)) >= len(groups)
    if not mixed or (are_words and all(_is_cased_as_prose(t) for each in mixed for t in each)):
        return True
    n_strays = sum(spellings.total() - max(spellings.values()) for spellings in mixed)
    return len(groups) > 1 and n_strays <= _MAX_STRAYS * sum(each.total() for each in mixed)


def find_levels(
    name: object, counts: dict[str, int], is_declared: bool, notes: list[Note]
) -> tuple[Counter[str], bool]:
    """Count each level under its commonest spelling, and say whether spellings are folded."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for text, count in sorted(counts.items()):
        if (word := folded(text)) not in NO_VALUE or is_declared:
            groups[word][spelled(text)] += count
    if is_declared or not _mean_the_same(groups):
        return Counter({text: n for each in groups.values() for text, n in each.items()}), False
    if mixed := [listed(each) for each in groups.values() if len(each) > 1]:
        notes.append(
            Note(
                "categories",
                f"In column {name!r}, spellings such as {mixed[0]} are read as one. "
                "To keep them apart, declare the column categorical.",
            )
        )
    return Counter({each.most_common(1)[0][0]: each.total() for each in groups.values()}), True
