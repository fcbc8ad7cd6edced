"""``mercer svm-scale``."""

import sys
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mercer.cli.libsvm.flags import parse_flags, require
from mercer.cli.printing import say
from mercer.io.files import check_destination, reading, writing
from mercer.io.libsvm.text import LARGEST_INDEX, formatted, read_libsvm
from mercer.runtime.arrays import Floats, Indices, Rows, spans, with_width

_USAGE = """Usage: mercer svm-scale [options] data_file
-l lower        the least scaled value (-1)
-u upper        the greatest (1)
-y lower upper  also scale the labels
-s file         save the ranges
-r file         use saved ranges"""
_DEFAULTS = {"l": -1.0, "u": 1.0, "y": (0.0, 0.0), "s": "", "r": ""}


@dataclass(frozen=True)
class _MinMaxMap:
    """Maps each of ``indices``, from its least and greatest value, onto the limits."""

    limits: tuple[float, float]
    indices: Indices
    least: Floats
    greatest: Floats

    def scaled(self, values: Floats, places: Indices | slice = slice(None)) -> Floats:
        lower, upper = self.limits
        least = self.least[places]
        greatest = self.greatest[places]
        with np.errstate(all="ignore"):
            between = lower + (upper - lower) * (values - least) / (greatest - least)
        return np.where(values == least, lower, np.where(values == greatest, upper, between))


def _ranges_of(X: Rows, limits: tuple[float, float]) -> _MinMaxMap:
    """Return the ranges of X's columns. An absent entry is 0, and a constant column is left out."""
    counts = np.bincount(X.indices)
    used = np.flatnonzero(counts)
    place_of_index = np.zeros(len(counts), np.int64)
    place_of_index[used] = np.arange(len(used))
    places = place_of_index[X.indices]
    is_full = counts[used] == X.shape[0]
    least = np.where(is_full, np.inf, 0)
    greatest = np.where(is_full, -np.inf, 0)
    np.minimum.at(least, places, X.data)
    np.maximum.at(greatest, places, X.data)
    varies = least < greatest
    return _MinMaxMap(limits, used[varies], least[varies], greatest[varies])


def _label_range(limits: tuple[float, float], least: float, greatest: float) -> _MinMaxMap:
    return _MinMaxMap(limits, np.zeros(1, np.int64), np.array([least]), np.array([greatest]))


def _read_ranges(path: str) -> tuple[_MinMaxMap, _MinMaxMap | None]:
    with reading(path) as stream:
        words = stream.read().split()
    of_labels = None
    try:
        if words[0] == "y":
            lower, upper, min_label, max_label = map(float, words[1:5])
            of_labels = _label_range((lower, upper), min_label, max_label)
            words = words[5:]
        numbers = np.array(words[1:], float)
        indices, least, greatest = numbers[2:].reshape(-1, 3).T
        is_rising = (np.diff(indices, prepend=-1, append=LARGEST_INDEX + 1) >= 1).all()
        if words[0] == "x" and is_rising and np.isfinite(numbers).all():
            varies = least != greatest
            limits = numbers[0], numbers[1]
            kept = indices[varies].astype(np.int64)
            return _MinMaxMap(limits, kept, least[varies], greatest[varies]), of_labels
    except (IndexError, TypeError, ValueError):
        pass
    raise ValueError(f"{path} is not a range file, as svm-scale -s writes.")


def _write_ranges(path: str, ranges: _MinMaxMap, of_labels: _MinMaxMap | None) -> None:
    def line(*numbers: float) -> str:
        return " ".join(f"{number:.17g}" for number in numbers)

    lines = ["x", line(*ranges.limits), *map(line, ranges.indices, ranges.least, ranges.greatest)]
    if of_labels:
        ends = line(of_labels.least[0], of_labels.greatest[0])
        lines = ["y", line(*of_labels.limits), ends, *lines]
    with writing(path) as stream:
        stream.write("\n".join([*lines, ""]).encode())


def _print_scaled(X: Rows, y: Floats, ranges: _MinMaxMap) -> None:
    width = max(X.shape[1], int(ranges.indices.max(initial=0)) + 1)
    X = with_width(X, width)[:, ranges.indices]
    n_rows, n_columns = X.shape
    stays_sparse = not ranges.scaled(np.zeros(n_columns)).any()
    if not stays_sparse and 2 * X.nnz < n_rows * n_columns:
        say("WARNING: the output has far more non-zeros. If features are not negative, use -l 0.")
    for part in spans(n_rows, n_rows if stays_sparse else 2**20 / n_columns):
        rows = X[part]
        if stays_sparse:
            rows.data = ranges.scaled(rows.data, rows.indices)
            rows.eliminate_zeros()
        else:
            rows = sparse.csr_array(ranges.scaled(rows.toarray()))
        arrays = rows.data, ranges.indices[rows.indices], rows.indptr
        rows = sparse.csr_array(arrays, (rows.shape[0], width))
        sys.stdout.buffer.writelines(formatted(y[part], rows, 0, "%g"))


def svm_scale(words: list[str]) -> None:
    """Write the data to standard output, with each feature scaled to a range."""
    flags = parse_flags(words, _DEFAULTS, range(1, 2), _USAGE)
    inconsistent = "inconsistent lower/upper specification"
    require(flags["l"] < flags["u"], inconsistent)
    if "y" in flags.given:
        require(flags["y"][0] < flags["y"][1], inconsistent)
    require(not (flags["r"] and flags["s"]), "cannot use -r and -s simultaneously")
    lines = read_libsvm(flags.files[0])
    y = lines.leading
    ranges = _ranges_of(lines.rows, (flags["l"], flags["u"]))
    of_labels = _label_range(flags["y"], y.min(), y.max()) if "y" in flags.given else None
    if flags["r"]:
        seen = ranges.indices
        ranges, saved = _read_ranges(flags["r"])
        of_labels = saved or of_labels
        for index in np.setdiff1d(seen, ranges.indices):
            say(
                f"WARNING: feature index {index} appeared in file {flags.files[0]} was not seen "
                f"in the scaling factor file {flags['r']}. The feature is scaled to 0."
            )
    if flags["s"]:
        check_destination(flags["s"], flags.files[0])
        _write_ranges(flags["s"], ranges, of_labels)
    _print_scaled(lines.rows, of_labels.scaled(y) if of_labels else y, ranges)
