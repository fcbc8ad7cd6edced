"""LIBSVM's text: on each line a label, then index:value pairs."""

import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import IO, Any, NoReturn

import numpy as np
import pyarrow as pa
from scipy import sparse

from mercer.io.files import FilePath, read_line, reading
from mercer.runtime.arrays import Array, Floats, Indices, Rows, spans, with_width
from mercer.runtime.memory import check_room
from mercer.runtime.thread_caps import within_thread_caps
from mercer.tables.schema.number_marks import PLAIN_NUMBER

LARGEST_INDEX = 100_000_000
_CHUNK_CHARACTERS = 2**21
_PARSING_THREADS = 2
_IS_SPACE = np.array([bytes([code]).isspace() for code in range(ord(" "))])


@dataclass(frozen=True)
class Lines:
    """Parsed lines. Column j of ``rows`` is index j, so the first is empty in most files."""

    leading: Floats
    """The numbers before the pairs: a label, or a support vector's coefficients."""
    rows: Rows

    @property
    def labels(self) -> Floats:
        """The first number of each line."""
        return self.leading[:, 0]

    @property
    def first_index(self) -> int:
        """0 if any line has that index, and otherwise 1."""
        return int(self.rows.indices.min(initial=1))

    def features(self, first_index: int) -> Rows:
        """Return the rows from this index on, with at least one column."""
        rows = with_width(self.rows, max(self.rows.shape[1], first_index + 1))
        if first_index == 0:
            return rows
        if self.first_index < first_index:
            return rows[:, first_index:]
        shape = rows.shape[0], rows.shape[1] - first_index
        return sparse.csr_array((rows.data, rows.indices - first_index, rows.indptr), shape)


def _require(is_true: Any) -> None:
    if not is_true:
        raise ValueError


def _characters(text: str) -> Array:
    """Return the bytes, without comments or query numbers."""
    if "#" in text or "q" in text:
        text = re.sub(r"#.*|[ \t]qid:\S+", "", text)
    if not text.isascii():
        text = re.sub(r"[^\S\n]", " ", text)
    return np.frombuffer(text.encode(), np.uint8)


def _marks(characters: Array) -> tuple[Indices, Indices, int]:
    """Return where the numbers start and end, where the lines end, and the count of colons."""
    # Separate flags would go back to the system after each chunk, at a third of the whole cost.
    is_control, is_colon, is_gap, is_edge = np.empty((4, len(characters) + 2), bool)
    controls = np.flatnonzero(np.less(characters, ord(" "), out=is_control[1:-1]))
    _require(_IS_SPACE[characters[controls]].all())
    n_colons = np.count_nonzero(np.equal(characters, ord(":"), out=is_colon[1:-1]))
    np.less_equal(characters, ord(" "), out=is_gap[1:-1])
    is_gap |= is_colon
    is_gap[[0, -1]] = True
    edges = np.flatnonzero(np.not_equal(is_gap[1:], is_gap[:-1], out=is_edge[1:]))
    return edges, controls[characters[controls] == ord("\n")], int(n_colons)


def _numbers_between(characters: Array, edges: Indices) -> Floats:
    """Return the number from edge 0 to edge 1, that from 2 to 3, and so on.

    Arrow reads them in place, as an array of strings in which every second one is null.
    """
    if not len(edges):
        return np.zeros(0)
    n_strings = len(edges) - 1
    is_valid = np.full(n_strings // 8 + 1, 0b01010101, np.uint8)
    buffers = [pa.py_buffer(each) for each in (is_valid, edges, characters)]
    numbers = pa.Array.from_buffers(pa.large_string(), n_strings, buffers).cast(pa.float64())
    # Arrow's own conversion imports pandas, which takes as long as a large file does.
    return np.frombuffer(numbers.buffers()[1], np.float64, n_strings)[::2]


def _parse(text: str, n_leading: int) -> Lines:
    """Parse all lines at once. Any fault raises a ValueError, which ``_explain`` then words."""
    characters = _characters(text)
    edges, newlines, n_colons = _marks(characters)
    numbers = _numbers_between(characters, edges)
    _require(np.isfinite(numbers).all())

    # From here on, positions count numbers. A blank line has none, and makes no row.
    line_starts = np.unique(np.r_[0, edges.searchsorted(newlines, "right") // 2, len(numbers)])
    n_pairs, n_spare = np.divmod(np.diff(line_starts) - n_leading, 2)
    _require((n_pairs >= 0).all() and not n_spare.any())
    leading = line_starts[:-1, None] + np.arange(n_leading)
    pairs = np.repeat(n_leading * np.arange(1, len(leading) + 1), n_pairs)
    pairs += np.arange(0, 2 * len(pairs), 2)

    # One colon, and nothing else, parts each index from its value. There is none elsewhere.
    index_ends = edges[1::2][pairs]
    _require(n_colons == len(pairs) and (characters[index_ends] == ord(":")).all())
    _require((edges[2::2][pairs] - index_ends == 1).all())

    indices = numbers[pairs]
    columns = indices.clip(0, LARGEST_INDEX).astype(np.int32)
    row_starts = np.append(0, n_pairs).cumsum(dtype=np.int32)
    shape = len(leading), int(columns.max(initial=0)) + 1
    rows = sparse.csr_array((numbers[1:][pairs], columns, row_starts), shape)
    _require((columns == indices).all() and rows.has_canonical_format)
    return Lines(numbers[leading], rows)


def _is_number(word: str) -> bool:
    return word.isascii() and bool(PLAIN_NUMBER.fullmatch(word)) and abs(float(word)) < np.inf


def _fault(words: list[str], n_leading: int) -> str:
    for word in words[:n_leading]:
        if "," in word:
            return f"{word[:40]!r} is several labels, or has a decimal comma. Keep one plain number"
        if not _is_number(word):
            return f"it must start with a label that is a finite number, not {word[:40]!r}"
    previous = -1.0
    for word in words[n_leading:]:
        index, _, value = word.partition(":")
        if not (_is_number(index) and _is_number(value)):
            return f"{word[:40]!r} is not index:value with a finite value"
        if float(index) % 1 or not 0 <= float(index) <= LARGEST_INDEX:
            return f"index {index[:40]} is not a whole number from 0 to {LARGEST_INDEX:,}"
        if float(index) <= previous:
            return f"index {index} follows {previous:.0f}, but indices must rise, without repeats"
        previous = float(index)
    return f"it must start with {n_leading} numbers, separated by spaces"


def _explain(text: str, n_leading: int, path: FilePath, first_line: int) -> NoReturn:
    lines = text.split("\n")
    while len(lines) > 1:  # Halve the text until one bad line is left.
        half = len(lines) // 2
        try:
            _parse("\n".join(lines[:half]), n_leading)
            lines = lines[half:]
            first_line = first_line + half
        except ValueError:
            lines = lines[:half]
    words = [word for word in lines[0].partition("#")[0].split() if not word.startswith("qid:")]
    message = f"{path}, line {first_line}: {_fault(words, n_leading)}."
    raise ValueError(f"{message} Correct or delete that line.") from None


def parse_chunks(
    stream: IO[str], path: FilePath, n_leading: int = 1, first_line: int = 1
) -> Iterator[Lines]:
    """Parse the rest of a stream, some lines at a time. Blank lines and comments are skipped."""

    def parsed(text: str, first_line: int) -> Lines:
        try:
            return _parse(text, n_leading)
        except ValueError:
            _explain(text, n_leading, path, first_line)

    waiting: deque[Future[Lines]] = deque()
    with ThreadPoolExecutor(within_thread_caps(_PARSING_THREADS)) as pool:
        while len(text := stream.read(_CHUNK_CHARACTERS)) == _CHUNK_CHARACTERS:
            text += read_line(stream, path)
            waiting.append(pool.submit(parsed, text, first_line))
            first_line += text.count("\n")
            if len(waiting) > _PARSING_THREADS:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
    yield parsed(text, first_line)


def joined(chunks: Iterator[Lines], path: FilePath) -> Lines:
    """Return all the lines, if they fit in memory."""
    kept = []
    n_bytes = 0
    for chunk in chunks:
        kept.append(chunk)
        n_bytes += 12 * chunk.rows.nnz + chunk.leading.nbytes
        check_room(4 * n_bytes, f"Reading {path}")
    if len(kept) == 1:
        return kept[0]
    width = max(chunk.rows.shape[1] for chunk in kept)
    rows = sparse.vstack([with_width(chunk.rows, width) for chunk in kept], "csr")
    return Lines(np.concatenate([chunk.leading for chunk in kept]), rows)


def stream_libsvm(path: FilePath, encoding: str | None = None) -> Iterator[Lines]:
    """Read a data file, some lines at a time."""
    with reading(path, encoding) as stream:
        yield from (lines for lines in parse_chunks(stream, path) if len(lines.labels))


def read_libsvm(path: FilePath, encoding: str | None = None) -> Lines:
    """Read a whole data file."""
    with reading(path, encoding) as stream:
        lines = joined(parse_chunks(stream, path), path)
    if not len(lines.labels):
        raise ValueError(f"{path} has no rows.")
    return lines


def quickest_form(X: Rows) -> Rows:
    """Return sparse rows as an array, if they are so full that kernels are quicker on one."""
    return X.toarray() if 4 * X.nnz >= X.shape[0] * X.shape[1] else X


def formatted(leading: Floats, X: Rows, first_index: int, value_format: str) -> Iterator[bytes]:
    """Yield the lines as LIBSVM writes them. ``leading`` keeps all its digits."""
    X = sparse.csr_array(X)
    head = "%.17g " * leading.shape[1]
    pair = f"%d:{value_format} "
    for part in spans(X.shape[0], 2**18 / (1 + leading.shape[1] + X.nnz / max(1, X.shape[0]))):
        starts: Indices = X.indptr[part.start : part.stop + 1]
        entries = slice(starts[0], starts[-1])
        fields: list[float] = [0] * (2 * (entries.stop - entries.start))
        fields[::2] = (X.indices[entries] + first_index).tolist()
        fields[1::2] = X.data[entries].tolist()
        runs = pairwise((2 * (starts - starts[0])).tolist())
        yield "".join(
            (head + pair * ((stop - start) // 2) + "\n") % (*numbers, *fields[start:stop])
            for numbers, (start, stop) in zip(leading[part].tolist(), runs, strict=True)
        ).encode()
