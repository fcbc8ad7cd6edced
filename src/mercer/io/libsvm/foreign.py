"""What LIBSVM's and LIBLINEAR's model files share: a header, labels, and the record of a model."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from mercer.io.files import OPENERS, FilePath, read_line
from mercer.model.link import Link
from mercer.runtime.arrays import Floats, Indices

_MAX_HEADER_LINES = 30
_FAR_OUTSIDE = -1e300


@dataclass(frozen=True)
class ForeignModel:
    """A file's model, in Mercer's arrays and with its classes sorted."""

    kind: str
    """The file's svm_type or solver_type."""
    model: Any
    labels: Indices | None = None
    link: Link | None = None
    extras: dict[str, Floats] = field(default_factory=dict)
    """Header lines that only the command-line tools use."""
    first_index: int = 1
    """The file's index for the model's first column."""

    @property
    def is_one_class(self) -> bool:
        """Whether it tells the inside of a region from the outside."""
        return self.kind in ("one_class", "ONECLASS_SVM")

    @property
    def is_regression(self) -> bool:
        """Whether its score is its prediction."""
        return "svr" in self.kind.lower()

    @property
    def file_order(self) -> Indices:
        """The classes in the order of the file's labels.

        Of two, the programs give a score of 0 to the later one, which is therefore Mercer's first.
        """
        assert self.link is not None
        n_classes = len(self.link.is_present)
        return np.array(self.link.file_order or ([1, 0] if n_classes == 2 else range(n_classes)))

    def predictions(self, scores: Floats) -> Floats:
        """Return the label or the number that the programs give for each row of scores."""
        if self.link is not None and self.labels is not None:
            return self.labels[self.link.classes(scores)]
        if self.is_one_class:
            return np.where(scores[:, 0] > 0, 1, -1)
        return scores[:, 0]


class Header:
    """Lines of a name and its values, up to the line that has only ``last``."""

    def __init__(self, stream: IO[str], path: FilePath, last: str) -> None:
        self.path = path
        self._fields: dict[str, list[str]] = {}
        for number in range(1, _MAX_HEADER_LINES):
            name, *values = read_line(stream, path).split() or [""]
            if name == last:
                self.n_lines = number
                return
            self._fields[name] = values
        for name, program in (("svm_type", "svm-predict"), ("solver_type", "liblinear-predict")):
            if name in self._fields and {"SV", "w"} & self._fields.keys():
                raise ValueError(f"{path} is a model for {program}.")
        raise self.fault(f"it has no line {last!r}")

    def fault(self, problem: str) -> ValueError:
        """Return the error for a file that is not what it should be."""
        return ValueError(f"{self.path} is not a whole, valid model file: {problem}.")

    def check_ending(self) -> None:
        """Refuse a file that is cut within its last line, where the rest would still parse."""
        if Path(self.path).suffix.lower() not in OPENERS and Path(self.path).is_file():
            with open(self.path, "rb") as stream:
                stream.seek(-1, os.SEEK_END)
                if stream.read() not in b"\r\n":
                    raise self.fault("it is cut short, or its last line lacks a newline")

    def __contains__(self, name: str) -> bool:
        return name in self._fields

    def word(self, name: str, options: Iterable[str]) -> str:
        """Return a field that must be one of the options."""
        word = " ".join(self._fields.get(name, []))
        if word not in options:
            raise self.fault(f"{name} {word[:40]!r} is not one of {', '.join(options)}")
        return word

    def numbers(self, name: str, count: int = 1) -> Floats:
        """Return a field that must have this many finite numbers."""
        try:
            numbers = np.array(self._fields.get(name, []), float)
        except ValueError:
            raise self.fault(f"{name} is not a number") from None
        if len(numbers) != count or not np.isfinite(numbers).all():
            raise self.fault(f"{name} must have {count} finite number(s)")
        return numbers

    def one_class_intercept(self) -> Floats:
        """Return -rho. With nu = 1 the programs write an infinite rho: every row is outside."""
        if self._fields.get("rho") == ["inf"]:
            return np.array([_FAR_OUTSIDE])
        return -self.numbers("rho")

    def integers(self, name: str, count: int = 1, minimum: int = 0) -> Indices:
        """Return a field that must have this many whole numbers."""
        numbers = self.numbers(name, count)
        if (numbers % 1).any() or numbers.min() < minimum or numbers.max() >= 2**31:
            raise self.fault(f"{name} is out of range")
        return numbers.astype(np.int64)

    def labels(self) -> tuple[Indices, Indices]:
        """Return the sorted labels, and where each of the file's labels is among them."""
        n_classes = int(self.integers("nr_class", minimum=1)[0])
        labels = self.integers("label", n_classes, minimum=-(2**31))
        ordered, file_order = np.unique(labels, return_inverse=True)
        if len(ordered) < len(labels):
            raise self.fault("its classes need different labels")
        return ordered, file_order


def lone_class_link(has_probabilities: bool) -> Link:
    """Return the link of a model from data with one label, which it gives to every row."""
    sigmoids = np.zeros((1, 2)) if has_probabilities else None
    return Link("one_vs_rest", np.ones(1, bool), sigmoids, (0,))


def header_text(fields: dict[str, Any], last: str) -> bytes:
    """Return the header, without the fields that are None."""
    lines = []
    for name, values in fields.items():
        if isinstance(values, str):
            lines.append(f"{name} {values}")
        elif values is not None:
            lines.append(" ".join([name, *(f"{number:.17g}" for number in np.ravel(values))]))
    return "\n".join([*lines, last, ""]).encode()


def order_of_appearance(labels: Floats) -> tuple[Indices, tuple[int, ...]]:
    """Return the sorted labels and their order in a file: as they appear, but +1 before -1."""
    wrong = labels[(labels % 1 != 0) | (np.abs(labels) >= 2**31)]
    if wrong.size:
        raise ValueError(
            f"The label {wrong[0]:g} is not a whole number, as a class's must be. "
            "For regression, choose another type with -s."
        )
    ordered, firsts = np.unique(labels.astype(np.int64), return_index=True)
    order = [1, 0] if ordered.tolist() == [-1, 1] else np.argsort(firsts).tolist()
    return ordered, tuple(order)
