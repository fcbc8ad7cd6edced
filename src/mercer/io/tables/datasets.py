"""From a file to what ``Tuned`` takes: the target, the columns to use, and an account of both."""

import difflib
import shlex
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mercer.io.files import FilePath
from mercer.io.tables import clutter
from mercer.io.tables.layout import ReadOptions, key_of
from mercer.io.tables.libsvm_text import quickest_form, read_libsvm
from mercer.io.tables.origin import Origin, read_targets
from mercer.io.tables.reading import format_of, read_table
from mercer.preparation.cells import NO_VALUE, folded, without, words_of
from mercer.preparation.columns import Column, describe_column
from mercer.runtime.memory import check_room

MOST_CLASSES = 1000


@dataclass(frozen=True)
class Choices:
    """What the user has said about the columns, by name or by position from 1."""

    targets: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    wants_classes: bool | None = None
    is_literal: bool = False
    """Whether to guess neither at totals, nor at codes such as -999 for a missing cell."""


@dataclass
class Dataset:
    """Features and targets, with what was done to get them."""

    X: Any
    y: Any
    origin: Origin
    n_rows: int
    """In the file, not counting empty ones."""
    why_classes: str = ""
    """Empty for regression."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason for each column that is not used."""
    notes: list[str] = field(default_factory=list)
    missing: tuple[str, ...] = ()

    @property
    def n_used(self) -> int:
        """How many rows have a target."""
        return len(self.y)


def find_column(name: str, columns: Any) -> str:
    """Return the column that a user means: by name in any case, by position, "first" or "last"."""
    columns = list(columns)
    if name in columns:
        return name
    if len(alike := [column for column in columns if key_of(column) == key_of(name)]) == 1:
        return alike[0]
    place = {"first": "1", "last": str(len(columns))}.get(name.lower(), name)
    if place.isdecimal() and 1 <= int(place) <= len(columns):
        return columns[int(place) - 1]
    close = difflib.get_close_matches(name, columns[:2000], 1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise ValueError(f"There is no column {name!r}.{hint} {_listing(columns)}")


def _listing(columns: list[str]) -> str:
    shown = ", ".join(map(repr, columns[:30])) + f" and {len(columns) - 30} more" * (
        len(columns) > 30
    )
    return f"The columns are {shown}. A position from 1, or 'last', also names one."


def _why_classes(y: Any, wants_classes: bool | None, name: str) -> str:
    """Say why a numeric target is of classes, or return nothing if it is not."""
    values = np.unique(y)
    if len(values) < 2:
        what = f"is {values[0]:g} in every row" if len(values) else "is missing in every row"
        raise ValueError(
            f"{name} {what}, so there is nothing to learn. Fit to a file whose target varies, "
            "and give this one to mercer predict."
        )
    if wants_classes is None:
        return "the target has two values" * (len(values) == 2 and y.ndim == 1)
    return "as asked" * wants_classes


def _labels_column(name: str, values: Any, missing: tuple[str, ...]) -> Column:
    """Labels that differ only in case and spaces are one, in their commonest spelling."""
    values = without(values, missing)
    spellings = values.astype("string").str.strip().str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    counts = spellings[words_of(values, NO_VALUE).notna()].value_counts().sort_index()
    ordered = counts.sort_values(kind="stable").index
    labels = sorted({folded(label): label for label in ordered}.values())
    return Column(name, "category", tuple(labels), missing=missing)


def _describe_targets(
    frame: Any, names: list[str], choices: Choices
) -> tuple[tuple[Column, ...], str]:
    targets = tuple(describe_column(name, frame[name], choices.missing, True) for name in names)
    for target, name in zip(targets, names, strict=True):
        is_boolean = (
            target.kind == "number" and words_of(frame[name][:1000]).isin(["true", "false"]).any()
        )
        if target.kind == "number" and not (is_boolean and choices.wants_classes is not False):
            continue
        if len(names) > 1 or choices.wants_classes is False or target.kind in ("date", "time"):
            what = "text" if target.kind == "category" else f"{target.kind}s"
            raise ValueError(f"The target {name!r} holds {what}, and regression needs numbers.")
        return (_labels_column(name, frame[name], choices.missing),), "the target is text"
    y, _ = read_targets(targets, frame)
    why = _why_classes(y, choices.wants_classes, f"The target {names[0]!r}")
    if why and len(names) > 1:
        raise ValueError("A classifier takes one target.")
    if why and ((y % 1).any() or frame[names[0]].astype("string").str.match(r"\s*0\d").any()):
        return (_labels_column(names[0], frame[names[0]], choices.missing),), why
    return targets, why


def select_columns(frame: Any, choices: Choices, needs_target: bool = True) -> Dataset:
    """Split a table into features and targets, and leave out what cannot be learnt from."""
    columns, n_rows = list(frame.columns), len(frame)
    notes: list[str] = []
    if needs_target and not choices.targets:
        raise ValueError(f"Say which column to predict, with --target. {_listing(columns)}")
    filled = frame.columns[frame.notna().any()]
    names = [
        find_column(name, filled if name.lower() in ("first", "last") else columns)
        for name in choices.targets
    ]
    categorical, ignored, kept = (
        {find_column(name, columns) for name in group}
        for group in (choices.categorical, choices.ignore, choices.keep)
    )
    frame = frame if choices.is_literal else clutter.without_totals(frame, notes)
    frame = frame.astype(dict.fromkeys(categorical, "category"))
    if not choices.is_literal:
        choices = replace(choices, missing=clutter.missing_codes(frame, choices.missing, notes))
    targets, why_classes = tuple(Column(name, "number") for name in names), ""
    y, has_target = np.full(len(frame), 0.5), np.ones(len(frame), bool)
    if needs_target:
        targets, why_classes = _describe_targets(frame, names, choices)
        y, has_target = read_targets(targets, frame)
    if not has_target.all():
        count = int(np.count_nonzero(~has_target))
        lines = ", ".join(map(str, frame.index[~has_target][:5])) + ", ..." * (count > 5)
        places = f"{frame.index.name} {lines}"
        notes.append(f"{count:,} row(s) have no target and are left out ({places}).")
    frame, left_out = frame[has_target], {}
    for name in (name for name in columns if name not in names and len(frame)):
        if name in ignored:
            left_out[name] = "as asked"
        elif name not in kept | categorical:
            is_index = name == "column_1" and frame.attrs.get("has_header", True)
            left_out[name] = clutter.why_left_out(name, frame[name], is_index)
    left_out = {name: why for name, why in left_out.items() if why}
    X = frame.drop(columns=[*names, *left_out])
    if not X.shape[1]:
        reasons = "; ".join(f"{name!r} is left out: {why}" for name, why in left_out.items())
        advice = (
            f"Use one anyway with --keep {shlex.quote(next(iter(left_out)))}"
            if left_out
            else "Check --separator"
        )
        raise ValueError(
            f"No column is left to predict from. {reasons}{'. ' * bool(reasons)}{advice}."
        )
    origin = Origin(
        tuple(name for name in columns if name in filled),
        targets,
        has_decimal_commas=frame.attrs.get("decimal") == ",",
    )
    return _checked(
        Dataset(X, y, origin, n_rows, why_classes, left_out, notes, choices.missing), choices
    )


def _checked(data: Dataset, choices: Choices) -> Dataset:
    values = np.unique(data.y) if data.y.ndim == 1 else np.full(20, 0.5)
    if not data.why_classes:
        if choices.wants_classes is None and 2 < len(values) <= 12 and not (values % 1).any():
            data.notes.append(
                f"The target has only {len(values)} values. If they are classes, add --model svc."
            )
        return data
    if len(values) > MOST_CLASSES or len(values) > max(20, len(data.y) / 2):
        raise ValueError(
            f"The target has {len(values):,} different values in {len(data.y):,} rows, too many "
            f"for classes (at most {MOST_CLASSES:,}, and two rows for each). Check --target."
        )
    if data.y.dtype.kind == "f":
        if (data.y % 1).any():
            raise ValueError("The labels of classes must be whole numbers in LIBSVM text.")
        return replace(data, y=data.y.astype(np.int64))
    return data


def read_dataset(
    path: FilePath, options: ReadOptions, choices: Choices, needs_target: bool = True
) -> Dataset:
    """Read a table or LIBSVM text."""
    if format_of(path, options) != "libsvm":
        expected = [name for name in choices.targets if not name.isdecimal()]
        as_text = choices.categorical + choices.targets * bool(choices.wants_classes)
        return select_columns(read_table(path, options, expected, as_text), choices, needs_target)
    if choices.categorical or choices.ignore or choices.missing:
        raise ValueError("LIBSVM text has no named columns, categories or missing cells to set.")
    lines = read_libsvm(path, options.encoding)
    X = lines.features(lines.first_index)
    check_room(400 * X.shape[1], f"Fitting to {X.shape[1]:,} columns")
    why_classes = (
        _why_classes(lines.labels, choices.wants_classes, "The label") if needs_target else ""
    )
    why_classes *= bool(choices.wants_classes) or not (lines.labels % 1).any()
    origin = Origin(first_index=lines.first_index)
    return _checked(
        Dataset(quickest_form(X), lines.labels, origin, X.shape[0], why_classes), choices
    )
