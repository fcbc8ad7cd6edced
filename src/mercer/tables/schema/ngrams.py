"""TF-IDF of hashed n-grams: words, pairs of words, and 3 or 4 characters within a word."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mercer.runtime.arrays import Array, Floats, Indices, Rows
from mercer.runtime.jit import compiled, inlined

N_HASHES = 2**22
"""Words and pairs hash to the lower half, and characters to the upper half."""
_MAX_TERMS = 200_000
_CHARACTERS_PER_BATCH = 500_000
_SPACE = ord(" ")


class _Spacing(dict[int, str]):
    """A table for ``str.translate``, which makes a word of each sign, emoji and ideograph."""

    def __missing__(self, point: int) -> str:
        character = chr(point)
        is_letter = unicodedata.category(character)[0] in "LMN"
        is_alone = not is_letter or unicodedata.east_asian_width(character) == "W"
        self[point] = f" {character} " if is_alone else character
        return self[point]


_SPACING = _Spacing()


def tokenised(text: str) -> str:
    """Return the words of a text in lower case, with one space between them."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().translate(_SPACING).split())


@inlined
def _hash(points: Array, start: int, stop: int) -> int:
    """Return the FNV-1a hash of some code points, mixed and cut to half of ``N_HASHES``."""
    value = np.uint64(0xCBF29CE484222325)
    for index in range(start, stop):
        value = (value ^ np.uint64(points[index])) * np.uint64(0x100000001B3)
    value = (value * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)
    return int(np.int64(value) % (N_HASHES // 2))


@compiled
def _hash_ngrams(points: Array, ends: Indices, hashes: Array, starts: Array) -> None:
    """Fill the arrays of a CSR matrix. Each text starts with a space, and so does its end."""
    count, first = 0, 0
    for row in range(len(ends)):
        word, previous = first, -1
        for index in range(first + 1, ends[row] + 1):
            for length in (3, 4):
                if index + 1 - length >= word:
                    hashes[count] = N_HASHES // 2 + _hash(points, index + 1 - length, index + 1)
                    count += 1
            if points[index] == _SPACE and index > word + 1:
                for start in (word, previous):
                    if start >= 0:
                        hashes[count] = _hash(points, start, index)
                        count += 1
                word, previous = index, word
        starts[row + 1], first = count, ends[row]


def _counts(texts: Sequence[str]) -> Iterator[Rows]:
    """Yield the tokenised texts' counts of each hash, as CSR matrices of some texts each."""
    ends = np.cumsum([len(text) + 1 for text in texts])
    cuts = np.flatnonzero(np.diff(ends // _CHARACTERS_PER_BATCH)) + 1
    for first, last in zip([0, *cuts], [*cuts, len(texts)], strict=True):
        joined = f" {' '.join(texts[first:last])} ".encode("utf-32-le", "surrogatepass")
        points = np.frombuffer(joined, np.uint32)
        hashes, starts = np.empty(3 * len(points), np.int32), np.zeros(last - first + 1, np.int32)
        _hash_ngrams(points, ends[first:last] - (ends[first - 1] if first else 0), hashes, starts)
        ones = np.ones(starts[-1], np.float32)
        counts = sparse.csr_matrix((ones, hashes[: len(ones)], starts), (last - first, N_HASHES))
        counts.sum_duplicates()
        yield counts


@dataclass(frozen=True)
class Vocabulary:
    """The hashes that occur in two or more training texts."""

    hashes: Indices
    """Ascending."""
    idf: Floats

    @classmethod
    def fit(cls, texts: Sequence[str]) -> "Vocabulary":
        """Return the vocabulary of distinct, tokenised texts."""
        frequencies = np.zeros(N_HASHES, np.int32)
        for counts in _counts(texts):
            np.add.at(frequencies, counts.indices, np.int32(1))
        hashes = np.flatnonzero(frequencies > 1)
        hashes = np.sort(hashes[np.argsort(-frequencies[hashes], kind="stable")[:_MAX_TERMS]])
        return cls(hashes, 1 + np.log((1 + len(texts)) / (1 + frequencies[hashes])))

    @cached_property
    def _positions(self) -> Array:
        """Each hash's position in the vocabulary, counted from 1, or 0."""
        positions = np.zeros(N_HASHES, np.int32)
        positions[self.hashes] = np.arange(1, len(self.hashes) + 1)
        return positions

    def __getstate__(self) -> dict[str, Floats]:
        return {"hashes": self.hashes, "idf": self.idf}

    def tfidf(self, texts: Sequence[str]) -> Iterator[Rows]:
        """Yield float32 CSR matrices of some tokenised texts each, with a column for each hash.

        Counts are sublinear. A row's words have a length of 1, and so have its characters.
        """
        for counts in _counts(texts):
            positions = self._positions[counts.indices]
            known = np.flatnonzero(positions)
            columns, starts = positions[known] - 1, known.searchsorted(counts.indptr)
            values = (1 + np.log(counts.data[known])) * self.idf[columns]
            rows = np.repeat(np.arange(counts.shape[0]), np.diff(starts))
            halves = 2 * rows + (counts.indices[known] >= N_HASHES // 2)
            values /= np.sqrt(np.bincount(halves, values**2))[halves]
            shape = counts.shape[0], len(self.hashes)
            yield sparse.csr_matrix((values.astype(np.float32), columns, starts), shape)
