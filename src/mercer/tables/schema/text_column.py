"""A column of free text."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mercer.runtime.arrays import Array, Floats, Indices
from mercer.tables.schema.category_column import NEARLY_ALL, CategoryColumn
from mercer.tables.schema.cells import NO_VALUE, Cells, sample_of
from mercer.tables.schema.columns import Column, FeatureSpec
from mercer.tables.schema.ngrams import Vocabulary, tokenised

_MIN_TEXTS = 33
_MIN_PHRASE_SHARE = 0.2


def is_free_text(counts: dict[str, int]) -> bool:
    """Say whether texts with these counts may tell more by their words than as categories.

    They must be many, and either phrases or often unique. Unique texts that differ in one number
    alone, such as "order 1041", are identifiers.
    """
    if len(counts) < _MIN_TEXTS:
        return False
    sample = sample_of(list(counts))
    unique_share = sum(count == 1 for count in counts.values()) / sum(counts.values())
    if unique_share > NEARLY_ALL:
        patterns = Counter(re.sub(r"\d+", "0", text, count=1) for text in sample)
        return max(patterns.values()) < NEARLY_ALL * len(sample)
    phrase_share = np.mean([" " in tokenised(text) for text in sample])
    return bool(phrase_share > _MIN_PHRASE_SHARE or unique_share > 1 - NEARLY_ALL)


def fingerprints(texts: Sequence[str]) -> Indices:
    """Return a 64-bit hash of each text, of shape (n_texts,)."""
    encoded = (text.encode(errors="surrogatepass") for text in texts)
    digests = (hashlib.blake2b(text, digest_size=8).digest() for text in encoded)
    return np.frombuffer(b"".join(digests), "<i8")


@dataclass(frozen=True)
class TextFeatures:
    """Linear functions of a text's TF-IDF: first scores of the target, then SVD components."""

    vocabulary: Vocabulary
    coef: Array
    """Of shape (n_hashes, n_features), in float32."""
    intercept: Floats
    known: Indices
    """The ``fingerprints`` of the training texts, ascending."""
    known_scores: Floats
    """Their scores from a fit to other texts, of shape (n_known, n_scores).

    They are used in prediction too, so that a training row does not get its own target back.
    """

    def __call__(self, texts: Sequence[str]) -> Floats:
        """Return the features of tokenised texts, of shape (n_texts, n_features)."""
        batches = [rows @ self.coef for rows in self.vocabulary.tfidf(texts)]
        features = np.vstack(batches) + self.intercept
        if len(self.known):
            hashes = fingerprints(texts)
            places = self.known.searchsorted(hashes).clip(max=len(self.known) - 1)
            is_known = self.known[places] == hashes
            features[is_known, : self.known_scores.shape[1]] = self.known_scores[places[is_known]]
        return features


@dataclass(frozen=True)
class TextColumn(Column):
    """Free text, as a category where it repeats, its length, and ``features`` of its n-grams."""

    kind = "text"
    is_text = True

    levels: CategoryColumn
    features: TextFeatures | None = None
    """Learnt with the target, and so after the column's kind is inferred."""

    @cached_property
    def specs(self) -> tuple[FeatureSpec, ...]:
        specs = [*self.levels.specs, FeatureSpec("length", " (length)")]
        if self.features is not None:
            n_scores = self.features.known_scores.shape[1]
            n_components = len(self.features.intercept) - n_scores
            specs += [FeatureSpec("score", f" (score {k})") for k in range(n_scores)]
            specs += [FeatureSpec("component", f" (component {k})") for k in range(n_components)]
        return tuple(specs)

    def tokenised(self, values: Any) -> Cells:
        """Return the cells as tokenised texts. A missing one is empty."""
        cells = Cells.from_series(values).blanked(self.missing)
        texts = ["" if text.lower() in NO_VALUE else tokenised(text) for text in cells.texts]
        return replace(cells, texts=texts)

    def read(self, values: Any) -> Floats:
        cells = self.tokenised(values)
        codes: dict[str, int] = {"": -1}
        return cells.map(lambda text: codes.setdefault(text, len(codes) - 1))

    def encode(self, values: Any, checks: bool) -> list[Floats]:
        stored = self.levels.encode(values, checks=False) if self.levels.width else []
        cells = self.tokenised(values)
        stored.append(np.log1p(cells.map(len)))
        if self.features is not None:
            stored += list(self.features(cells.texts)[cells.codes].T)
        return stored

    def describe(self) -> str:
        n_levels = len(self.levels.categories)
        return f"free text, and {n_levels:,} categories that repeat" if n_levels else "free text"
