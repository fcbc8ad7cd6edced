"""Reads a file as features and targets, with the rows and columns that the cleaning selects."""

import re
import shlex
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mercer.io.files import FilePath
from mercer.io.libsvm.text import quickest_form, read_libsvm
from mercer.io.tables.layout import ReadOptions
from mercer.io.tables.names import find_column, listing
from mercer.io.tables.origin import Origin, read_targets
from mercer.io.tables.reading import format_of, read_table
from mercer.io.tables.targets import choose_targets, why_numbers_are_classes
from mercer.runtime.memory import check_room
from mercer.tables import cleaning
from mercer.tables.schema.ambiguities import Ambiguity, ColumnError, collecting
from mercer.tables.schema.cells import Cells
from mercer.tables.schema.columns import Column
from mercer.tables.schema.inference import infer_columns
from mercer.tables.schema.number_columns import NumberColumn

MAX_CLASSES = 1000
_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_POSITION = re.compile(r"\d+|first|last|column_\d+")


@dataclass(frozen=True)
class Choices:
    """The user's options for the columns, which are given by name or by position from 1."""

    targets: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    wants_classes: bool | None = None
    clean: bool = True
    day_first: bool | None = None
    groups: str | None = None
    time: str | None = None


@dataclass
class FileData:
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
    groups: Any = None
    time: Any = None
    """The columns that shape the folds, if the user has named them."""

    @property
    def n_used(self) -> int:
        """How many rows have a target."""
        return len(self.y)

    @property
    def fit_arguments(self) -> dict[str, Any]:
        """The arguments of a table model's ``read``. LIBSVM text is not cleaned before that."""
        arrays = {"X": self.X, "y": self.y, "groups": self.groups, "time": self.time}
        return arrays | {"is_selected": bool(self.origin.columns)}


def _features(
    frame: Any, choices: Choices, targets: list[str], notes: list[str]
) -> tuple[Any, dict[str, str]]:
    """Return the feature columns, and why each other one is left out."""
    ignored = {find_column(name, frame.columns) for name in choices.ignore}
    kept = {find_column(name, frame.columns) for name in choices.keep}
    declared = {find_column(name, frame.columns) for name in choices.categorical}
    left_out: dict[Any, str] = {name: "as asked" for name in frame.columns if name in ignored}
    for name in filter(_INDEX.fullmatch, frame.columns.difference([*kept, *declared, *targets])):
        left_out.setdefault(name, "an index")
    groups = choices.groups and find_column(choices.groups, frame.columns)
    if groups and groups not in kept | declared:
        left_out.setdefault(groups, "it names the groups")
    X = frame.drop(columns=[*targets, *left_out])
    if choices.clean and len(X):
        unnamed_first = "column_1" if frame.attrs.get("has_header", True) else None
        useless = cleaning.useless_columns(X, kept, notes, unnamed_first)
        X, left_out = X.drop(columns=list(useless)), left_out | useless
    if not X.shape[1]:
        reasons = "".join(f"{name!r} is left out: {why}. " for name, why in left_out.items())
        advice = "Check --separator"
        if left_out:
            advice = f"Use one anyway with --keep {shlex.quote(next(iter(left_out)))}"
        raise ValueError(f"No column is left to predict from. {reasons}{advice}.")
    for name in kept & set(X.columns) - declared:
        if X[name].dtype.kind == "O" and all(
            map(str.isdecimal, Cells.from_series(X[name]).counts())
        ):
            X[name] = NumberColumn(name).read(X[name])  # Padded with zeros, but no code.
    return X, left_out


def select_columns(
    frame: Any, choices: Choices, needs_target: bool = True, is_sample: bool = False
) -> FileData:
    """Split a table into features and targets. In a sample, no totals can be recognised."""
    columns = list(frame.columns)
    n_rows = len(frame)
    notes: list[str] = []
    if needs_target and not choices.targets:
        raise ValueError(f"Say which column to predict, with --target. {listing(columns)}")
    filled = frame.columns[frame.notna().any()]
    names = [
        find_column(name, filled if name.lower() in ("first", "last") else columns)
        for name in choices.targets
    ]
    if choices.clean and not is_sample:
        frame = frame[cleaning.rows_without_totals(frame, notes)]
    declared = {find_column(name, columns) for name in choices.categorical}
    nominal = frame.attrs.get("categorical", ())
    frame = frame.assign(**{name: frame[name].replace("?", None) for name in nominal})
    frame = frame.astype(dict.fromkeys(declared | set(nominal), "category"))
    targets: tuple[Column, ...] = tuple(NumberColumn(name) for name in names)
    why_classes = ""
    y = np.zeros(len(frame))
    has_target = np.ones(len(frame), bool)
    ambiguities: list[Ambiguity] = []
    if needs_target:
        with collecting(ambiguities):
            targets, why_classes = choose_targets(
                frame[names],
                choices.missing,
                choices.wants_classes,
                choices.day_first,
                choices.clean,
                notes,
            )
            y, has_target = read_targets(targets, frame)
    if len(lacking := frame.index[~has_target]) and not is_sample:
        note = cleaning.missing_target_note(len(lacking), lacking, choices.clean, len(names) > 1)
        notes.insert(0, note)
    X, left_out = _features(frame[has_target], choices, names, notes)
    if ambiguities:
        with collecting(ambiguities):
            infer_columns(X, [], choices.missing, choices.day_first)
        raise ColumnError(*ambiguities)
    present, marks = tuple(filled), frame.attrs.get("marks", ())
    origin = Origin(present, targets, marks=marks, pads_rows=False, keeps_totals=not choices.clean)
    groups, time = (
        None if name is None else frame.loc[has_target, find_column(name, columns)]
        for name in (choices.groups, choices.time)
    )
    data = FileData(X, y, origin, n_rows, why_classes, left_out, notes, groups, time)
    return _checked(data, choices)


def _may_be_classes(values: Any, n_rows: int) -> bool:
    """Say whether a target's values are a few whole numbers, or a longer unbroken run of them."""
    if len(values) <= 2 or (values % 1).any():
        return False
    is_run = values[0] in (0, 1) and np.ptp(values) == len(values) - 1
    return len(values) <= 12 or (is_run and len(values) <= min(100, n_rows / 3))


def _checked(data: FileData, choices: Choices) -> FileData:
    if data.y.ndim > 1:
        return data
    values = np.unique(data.y)
    if not data.why_classes:
        if choices.wants_classes is None and _may_be_classes(values, len(data.y)):
            data.notes.append(
                f"The target has only {len(values)} values. "
                "If they are classes, add --model mercer-classifier."
            )
        return data
    if len(values) > MAX_CLASSES or len(values) > max(20, len(data.y) / 2):
        raise ValueError(
            f"The target has {len(values):,} different values in {len(data.y):,} rows, too many "
            f"for classes (at most {MAX_CLASSES:,}, and two rows for each). Check --target."
        )
    if data.y.dtype.kind == "f":
        if (data.y % 1).any():
            raise ValueError("The labels of classes must be whole numbers in LIBSVM text.")
        return replace(data, y=data.y.astype(np.int64))
    return data


def _read_libsvm_data(
    path: FilePath, options: ReadOptions, choices: Choices, needs_target: bool
) -> FileData:
    if choices.categorical or choices.ignore or choices.missing or choices.groups or choices.time:
        raise ValueError("LIBSVM text has no named columns, categories or missing cells to set.")
    lines = read_libsvm(path, options.encoding)
    X = lines.features(lines.first_index)
    check_room(400 * X.shape[1], f"Fitting to {X.shape[1]:,} columns")
    why_classes = ""
    if needs_target:
        why_classes = why_numbers_are_classes(lines.labels, choices.wants_classes, "The label")
    if not choices.wants_classes and (lines.labels % 1).any():
        why_classes = ""
    origin = Origin(first_index=lines.first_index)
    data = FileData(quickest_form(X), lines.labels, origin, X.shape[0], why_classes)
    return _checked(data, choices)


def read_file_data(
    path: FilePath, options: ReadOptions, choices: Choices, needs_target: bool = True
) -> FileData:
    """Read a table or LIBSVM text."""
    if format_of(path, options) == "libsvm":
        return _read_libsvm_data(path, options, choices, needs_target)
    expected = [name for name in choices.targets if not _POSITION.fullmatch(name)]
    as_text = choices.categorical + (choices.targets if choices.wants_classes else ())
    notes: list[str] = []
    frame = read_table(path, options, expected, as_text, notes.append)
    data = select_columns(frame, choices, needs_target)
    data.notes = notes + data.notes
    return replace(data, origin=replace(data.origin, pads_rows=options.pad_rows))
