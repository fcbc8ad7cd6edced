"""From a file to what ``Tuned`` takes: the target, the columns to use, and an account of both."""

import difflib
import re
import shlex
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mercer.io.files import FilePath
from mercer.io.tables.layout import ReadOptions, key_of
from mercer.io.tables.libsvm_text import quickest_form, read_libsvm
from mercer.io.tables.origin import Origin, read_targets
from mercer.io.tables.reading import format_of, read_table
from mercer.io.tables.text_table import places
from mercer.preparation.cells import NO_VALUE, Cells, folded, is_no_number
from mercer.preparation.columns import Column
from mercer.preparation.doubts import ColumnError, Doubt, collecting
from mercer.preparation.identifiers import why_left_out
from mercer.preparation.levels import find_levels, listed
from mercer.preparation.quantities import ZERO_PADDED, number_in
from mercer.preparation.table import describe_columns
from mercer.preparation.totals import find_totals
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
    day_first: bool | None = None
    groups: str | None = None
    time: str | None = None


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
    groups: Any = None
    time: Any = None
    """The columns that shape the folds, if the user has named them."""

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
    return f"The columns are {listed(columns, 30)}. A position from 1, or 'last', also names one."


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
        return "the target has two values" if len(values) == 2 and y.ndim == 1 else ""
    return "as asked" if wants_classes else ""


def _labels_column(name: str, values: Any, missing: tuple[str, ...], notes: list[str]) -> Column:
    counts = Cells.of(values).blanked(missing).counts()
    counts = {text: count for text, count in counts.items() if folded(text) not in NO_VALUE}
    labels, is_folded = find_levels(name, counts, values.dtype.name == "category", notes)
    return Column(name, "category", tuple(sorted(labels)), missing=missing, is_folded=is_folded)


def _as_target(column: Column, values: Any, wants_classes: bool | None) -> Column:
    """Codes are numbers too, and a stray word must not turn a regression into classes."""
    if column.kind != "category" or values.dtype.name == "category" or wants_classes:
        return column
    texts = Cells.of(values).blanked(column.missing).counts()
    words = [text for text in texts if np.isnan(number_in(text)) and not is_no_number(text)]
    if 2 * len(words) >= len(texts) or any(map(str.isdigit, "".join(words))):
        return column
    number = Column(column.name, "number", missing=column.missing)
    number.read(values)
    return number


def _describe_targets(
    frame: Any, choices: Choices, notes: list[str]
) -> tuple[tuple[Column, ...], str]:
    """Return how each of the frame's columns is read, and why they are classes, if they are."""
    remarks: list[str] = []
    name = frame.columns[0]
    values = frame.iloc[:, 0]
    wants_classes = choices.wants_classes
    if wants_classes and values.dtype.kind == "O" and frame.shape[1] == 1:
        texts = Cells.of(values).blanked(choices.missing).counts()
        if any(np.isnan(number_in(text)) and folded(text) not in NO_VALUE for text in texts):
            return (_labels_column(name, values, choices.missing, notes),), "the target is text"
    targets = tuple(
        _as_target(column, frame[column.name], wants_classes)
        for column in describe_columns(frame, remarks, choices.missing, day_first=True)
    )
    spellings = Cells.of(values[:1000]).texts
    is_boolean = wants_classes is not False and any(
        t.lower() in ("true", "false") for t in spellings
    )
    for target in targets:
        if target.kind in ("number", "duration") and not (is_boolean and len(targets) == 1):
            continue
        if len(targets) > 1 or wants_classes is False or target.kind in ("date", "time"):
            what = "text" if target.kind == "category" else f"{target.kind}s"
            advice = " For classes, add --model mercer-classifier." if len(targets) == 1 else ""
            raise ValueError(
                f"The target {target.name!r} holds {what}, and regression needs numbers.{advice}"
            )
        return (_labels_column(name, values, target.missing, notes),), "the target is text"
    notes += [remark for remark in remarks if "lies far" in remark or "limits" in remark]
    notes += [f"{t.name!r} is predicted in seconds." for t in targets if t.kind == "duration"]
    y, _ = read_targets(targets, frame)
    why = _why_classes(y, wants_classes, f"The target {name!r}")
    if why and len(targets) > 1:
        raise ValueError("A classifier takes one target.")
    if why and ((y % 1).any() or any(map(ZERO_PADDED.fullmatch, Cells.of(values).texts))):
        return (_labels_column(name, values, targets[0].missing, notes),), why
    return targets, why


def _features(frame: Any, choices: Choices, unused: list[str]) -> tuple[Any, dict[str, str]]:
    """Return the columns to learn from, and why each other one is left out."""
    ignored = {find_column(name, frame.columns) for name in choices.ignore}
    kept = {find_column(name, frame.columns) for name in choices.keep}
    declared = {find_column(name, frame.columns) for name in choices.categorical}
    groups = choices.groups and find_column(choices.groups, frame.columns)
    has_header = frame.attrs.get("has_header", True)
    left_out = {}
    for name, values in frame.drop(columns=unused).items():
        is_wanted = name in kept | declared or not len(frame)
        if name in ignored:
            left_out[name] = "as asked"
        elif name == groups and not is_wanted:
            left_out[name] = "it names the groups"
        elif not is_wanted and (
            why := why_left_out(name, values, name == "column_1" and has_header)
        ):
            left_out[name] = why
    X = frame.drop(columns=[*unused, *left_out])
    if not X.shape[1]:
        reasons = "".join(f"{name!r} is left out: {why}. " for name, why in left_out.items())
        advice = "Check --separator"
        if left_out:
            advice = f"Use one anyway with --keep {shlex.quote(next(iter(left_out)))}"
        raise ValueError(f"No column is left to predict from. {reasons}{advice}.")
    for name in kept & set(X.columns) - declared:
        if X[name].dtype.kind == "O" and all(map(str.isdecimal, Cells.of(X[name]).counts())):
            X[name] = Column(name, "number").read(X[name])  # Padded with zeros, but no code.
    return X, left_out


def select_columns(frame: Any, choices: Choices, needs_target: bool = True) -> Dataset:
    """Split a table into features and targets, and leave out what cannot be learnt from."""
    columns = list(frame.columns)
    n_rows = len(frame)
    notes: list[str] = []
    if needs_target and not choices.targets:
        raise ValueError(f"Say which column to predict, with --target. {_listing(columns)}")
    filled = frame.columns[frame.notna().any()]
    names = [
        find_column(name, filled if name.lower() in ("first", "last") else columns)
        for name in choices.targets
    ]
    if choices.is_literal:
        choices = replace(choices, missing=(*choices.missing, ""))
    elif (is_total := find_totals(frame)).any():
        notes.append(
            f"Totals are left out ({places(frame.index[is_total])}). To keep them, add --literal."
        )
        frame = frame[~is_total]
    declared = {find_column(name, columns) for name in choices.categorical}
    nominal = frame.attrs.get("categorical", ())
    frame = frame.assign(**{name: frame[name].replace("?", None) for name in nominal})
    frame = frame.astype(dict.fromkeys(declared | set(nominal), "category"))
    targets = tuple(Column(name, "number") for name in names)
    why_classes = ""
    y = np.full(len(frame), 0.5)
    has_target = np.ones(len(frame), bool)
    doubts: list[Doubt] = []
    if needs_target:
        with collecting(doubts):
            targets, why_classes = _describe_targets(frame[names], choices, notes)
            y, has_target = read_targets(targets, frame)
    if not has_target.all():
        lines = frame.index[~has_target]
        notes.insert(0, f"{len(lines):,} row(s) have no target and are left out ({places(lines)}).")
    X, left_out = _features(frame[has_target], choices, names)
    if doubts:
        with collecting(doubts):
            describe_columns(X, [], choices.missing, choices.day_first)
        raise ColumnError(*doubts)
    marks = frame.attrs.get("marks", ())
    origin = Origin(
        tuple(name for name in columns if name in filled),
        targets,
        has_decimal_commas=marks[1:] == (",",),
        marks=marks,
        pads_rows=False,
        keeps_totals=choices.is_literal,
    )
    groups, time = (
        None if name is None else frame.loc[has_target, find_column(name, columns)]
        for name in (choices.groups, choices.time)
    )
    data = Dataset(X, y, origin, n_rows, why_classes, left_out, notes, choices.missing)
    return _checked(replace(data, groups=groups, time=time), choices)


def _may_be_classes(values: Any, n_rows: int) -> bool:
    """Say whether a target's values are a few whole numbers, or a longer unbroken run of them."""
    if len(values) <= 2 or (values % 1).any():
        return False
    is_run = values[0] in (0, 1) and np.ptp(values) == len(values) - 1
    return len(values) <= 12 or (is_run and len(values) <= min(100, n_rows / 3))


def _checked(data: Dataset, choices: Choices) -> Dataset:
    values = np.unique(data.y) if data.y.ndim == 1 else np.full(20, 0.5)
    if not data.why_classes:
        if choices.wants_classes is None and _may_be_classes(values, len(data.y)):
            data.notes.append(
                f"The target has only {len(values)} values. "
                "If they are classes, add --model mercer-classifier."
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
        expected = [n for n in choices.targets if not re.fullmatch(r"\d+|first|last|column_\d+", n)]
        as_text = choices.categorical + (choices.targets if choices.wants_classes else ())
        notes: list[str] = []
        frame = read_table(path, options, expected, as_text, notes.append)
        data = select_columns(frame, choices, needs_target)
        data.notes += notes
        return replace(data, origin=replace(data.origin, pads_rows=options.pad_rows))
    if choices.categorical or choices.ignore or choices.missing or choices.groups or choices.time:
        raise ValueError("LIBSVM text has no named columns, categories or missing cells to set.")
    lines = read_libsvm(path, options.encoding)
    X = lines.features(lines.first_index)
    check_room(400 * X.shape[1], f"Fitting to {X.shape[1]:,} columns")
    why_classes = (
        _why_classes(lines.labels, choices.wants_classes, "The label") if needs_target else ""
    )
    if not choices.wants_classes and (lines.labels % 1).any():
        why_classes = ""
    origin = Origin(first_index=lines.first_index)
    return _checked(
        Dataset(quickest_form(X), lines.labels, origin, X.shape[0], why_classes), choices
    )
