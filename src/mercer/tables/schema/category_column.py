"""A categorical column, and which spellings are one category."""

import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mercer.runtime.arrays import Floats, Indices
from mercer.tables.schema.cells import NO_NUMBER, NO_VALUE, SAMPLE_SIZE, Cells, folded, text_of
from mercer.tables.schema.columns import Column, FeatureSpec
from mercer.tables.schema.messages import FeatureNote, abridged, listed
from mercer.tables.schema.number_marks import plain_number
from mercer.tables.schema.quantities import number_in

NEARLY_ALL = 0.9
FEW_LEVELS = 20
_SURELY_FREE_TEXT = (1 + NEARLY_ALL) / 2
"""With this share of distinct cells, nearly all occur once."""
_MAX_VARIANT_SHARE = 0.15


def spelled(text: str) -> str:
    """Return text with its spacing and accents normalised, and a whole number without its .0."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return re.sub(r"^(-?\d+)\.0$", r"\1", text) if text.endswith(".0") else text


def _is_word(text: str) -> bool:
    letters = list(filter(str.isalpha, text))
    return len(letters) > 2 and len(set(letters)) > 1


def _is_cased_as_prose(text: str) -> bool:
    return text in (text.lower(), text.upper(), text.title(), text.capitalize())


def _mean_the_same(groups: dict[str, Counter[str]]) -> bool:
    """Say whether to merge spellings: yes for words (Yes, yes) or rare ones, not codes (AA, Aa)."""
    mixed = [spellings for spellings in groups.values() if len(spellings) > 1]
    are_words = 2 * sum(map(_is_word, groups)) >= len(groups)
    if not mixed or (are_words and all(_is_cased_as_prose(t) for each in mixed for t in each)):
        return True
    n_variants = sum(spellings.total() - max(spellings.values()) for spellings in mixed)
    return len(groups) > 1 and n_variants <= _MAX_VARIANT_SHARE * sum(
        each.total() for each in mixed
    )


def find_levels(
    name: object, counts: dict[str, int], is_declared: bool, notes: list[str]
) -> tuple[Counter[str], bool]:
    """Return each level's count, under its commonest spelling, and whether they are folded."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for text, count in sorted(counts.items()):
        if (word := folded(text)) not in NO_VALUE or is_declared:
            groups[word][spelled(text)] += count
    if is_declared or not _mean_the_same(groups):
        return Counter({text: n for each in groups.values() for text, n in each.items()}), False
    if mixed := [listed(each) for each in groups.values() if len(each) > 1]:
        advice = "To keep them apart, declare the column categorical."
        notes.append(f"In column {name!r}, spellings such as {mixed[0]} are read as one. {advice}")
    return Counter({each.most_common(1)[0][0]: each.total() for each in groups.values()}), True


@dataclass(frozen=True)
class CategoryColumn(Column):
    """Categories, encoded one-hot or as one ordinal code. An unknown one counts as missing."""

    kind = "category"
    is_text = True

    categories: tuple[str, ...] = ()
    is_folded: bool = True
    """Whether categories match whatever their case."""
    rare_share: float | None = None
    is_coded: bool = False
    spellings: tuple[str, ...] | None = None
    """The categories' other spellings in training, for exports that cannot fold text."""

    @classmethod
    def from_counts(
        cls,
        name: Hashable,
        counts: dict[str, int],
        is_declared: bool,
        is_coded: bool,
        notes: list[str],
    ) -> Self:
        """Return the column for texts with these counts. Unique texts get no categories."""
        remarks: list[str] = []
        levels = Counter(counts)
        is_folded = True
        if is_declared or len(counts) <= max(SAMPLE_SIZE, _SURELY_FREE_TEXT * levels.total()):
            levels, is_folded = find_levels(name, counts, is_declared, remarks)
        # Nothing can be learnt from a level that occurs once.
        common = [level for level, count in levels.most_common() if count > 1 or is_declared]
        n_rare = len(levels) - len(common)
        rare_share = n_rare / max(1, levels.total())
        if rare_share > NEARLY_ALL:
            common = []
            text = (
                f"Column {name!r} is left out: it is an identifier, "
                f"with {len(levels):,} different values in {levels.total():,} rows."
            )
            remarks = [text]
        elif n_rare > FEW_LEVELS and rare_share > 1 - NEARLY_ALL:
            text = f"In column {name!r}, {n_rare:,} values occur only once, and count as missing."
            remarks.append(text)
        notes += map(FeatureNote, remarks)
        if is_folded:
            common = [folded(level) for level in common]
        categories = tuple(common if is_coded else sorted(common))
        # The Good-Turing estimate: the rows whose level would be no category without them.
        n_fragile = sum(count for count in levels.values() if count <= (1 if is_declared else 2))
        column = cls(name, categories, is_folded, n_fragile / max(1, levels.total()), is_coded)
        others = sorted(counts.keys() - set(categories)) if categories else []
        spellings = tuple(text for text in others if column.code_of(text) >= 0)
        return replace(column, spellings=spellings)

    @cached_property
    def specs(self) -> tuple[FeatureSpec, ...]:
        if self.is_coded and self.categories:
            return (FeatureSpec("code", n_levels=len(self.categories)),)
        return tuple(FeatureSpec("indicator", f"={level}") for level in self.categories)

    def describe(self) -> str:
        if not self.categories:
            return "left out: its values do not repeat"
        noun = "categories" if len(self.categories) > 1 else "category"
        return f"{len(self.categories)} {noun}: {abridged(self.categories)}"

    def read(self, values: Any) -> Floats:
        return self.codes(values, checks=False)

    def encode(self, values: Any, checks: bool) -> list[Floats]:
        return [self.codes(values, checks)]

    def encode_cell(self, cell: Any, checks: bool) -> list[float]:
        code = self._training_codes.get("" if cell is None else text_of(cell))
        return super().encode_cell(cell, checks) if code is None else [code]

    @cached_property
    def _training_codes(self) -> dict[str, int]:
        return self._exact_codes | {text: self.code_of(text) for text in self.spellings or ()}

    @cached_property
    def _exact_codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.categories)} | {"": -1}

    @cached_property
    def folded_codes(self) -> dict[str, int]:
        """The code of each folded category. Numbers and booleans match in any spelling."""
        codes: dict[str, int] = {}
        for code, level in enumerate(self.categories):
            if self.is_folded or not np.isnan(number_in(level)):
                codes[folded(level)] = -1 if folded(level) in codes else code
        return codes

    def code_of(self, text: str) -> int:
        """Return the position of a word's category, or -1."""
        if (code := self._exact_codes.get(text)) is not None:
            return code
        spellings = [text]
        if self.rare_share is not None:  # A file's reader has made a band such as 1,000+ plain.
            spellings += [plain_number(text, mark) for mark in ".,"]
        for each in spellings:
            code = self._exact_codes.get(spelled(each), self.folded_codes.get(folded(each)))
            if code is not None:
                return code
        return -1

    def codes(self, values: Any, checks: bool = True) -> Indices:
        """Return the position of each cell's category, or -1, of shape (n_rows,)."""
        cells = Cells.from_series(values)
        codes = [self.code_of(text) for text in cells.texts]
        if checks and any(code < 0 and text for code, text in zip(codes, cells.texts, strict=True)):
            self._check_unseen(cells.blanked(self.missing), np.array(codes)[cells.codes])
        return np.array(codes)[cells.codes]

    def _check_unseen(self, cells: Cells, codes: Indices) -> None:
        """Warn of more new words than training suggests."""
        blanks = NO_NUMBER if self.rare_share is None else NO_VALUE
        is_unseen = (codes < 0) & cells.map(lambda text: folded(text) not in blanks)
        n_unseen = int(is_unseen.sum())
        n_known = n_unseen + int((codes >= 0).sum())
        expected = n_known * (self.rare_share or 0)
        if n_unseen <= expected + 3 * expected**0.5:
            return
        cell, place = cells.first(is_unseen)
        warnings.warn(
            f"Column {self.name!r} has values that were absent or rare in training in {n_unseen:,} "
            f"of {len(codes):,} rows, such as {cell[:60]!r} in {place}. "
            "They count as none of its categories.",
            stacklevel=2,
        )
