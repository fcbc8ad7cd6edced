"""Decides how a file's targets are read, and whether they are classes."""

from dataclasses import replace
from typing import Any

import numpy as np

from mercer.io.tables.origin import read_targets
from mercer.tables.schema.category_column import CategoryColumn, find_levels
from mercer.tables.schema.cells import NO_VALUE, Cells, folded, is_no_number
from mercer.tables.schema.columns import Column
from mercer.tables.schema.inference import infer_columns
from mercer.tables.schema.messages import Note
from mercer.tables.schema.number_columns import NumberColumn
from mercer.tables.schema.quantities import ZERO_PADDED, number_in
from mercer.tables.schema.scalar_column import ScalarColumn


def _constant_target_error(name: str, value: str) -> ValueError:
    return ValueError(
        f"{name} is {value} in every row, so there is nothing to learn. Fit to a file whose "
        "target varies, and give this one to mercer predict."
    )


def why_numbers_are_classes(y: Any, wants_classes: bool | None, name: str) -> str:
    """Return why a numeric target is of classes, or an empty string."""
    values = np.unique(y)
    if len(values) < 2:
        raise _constant_target_error(name, f"{values[0]:g}" if len(values) else "missing")
    if wants_classes is None:
        return "the target has two values" if len(values) == 2 and y.ndim == 1 else ""
    return "as asked" if wants_classes else ""


def _labels_column(name: str, values: Any, missing: tuple[str, ...], notes: list[str]) -> Column:
    counts = Cells.from_series(values).blanked(missing).counts()
    counts = {text: count for text, count in counts.items() if folded(text) not in NO_VALUE}
    if not counts:
        raise _constant_target_error(f"The target {name!r}", "missing")
    remarks: list[Note] = []
    labels, is_folded = find_levels(name, counts, values.dtype.name == "category", remarks)
    notes += map(str, remarks)
    return CategoryColumn(name, tuple(sorted(labels)), missing=missing, is_folded=is_folded)


def _as_target(column: Column, values: Any, wants_classes: bool | None) -> Column:
    """Return the column, or a numeric one in its place if most of its categories are numbers.

    A stray word must not turn a regression into a classification.
    """
    if isinstance(column, ScalarColumn):
        return replace(column, rest=None)
    if values.dtype.name == "category" or wants_classes:
        return column
    texts = Cells.from_series(values).blanked(column.missing).counts()
    words = [text for text in texts if np.isnan(number_in(text)) and not is_no_number(text)]
    if 2 * len(words) >= len(texts) or any(map(str.isdigit, "".join(words))):
        return column
    number = NumberColumn(column.name, missing=column.missing)
    number.read(values)
    return number


def infer_targets(
    frame: Any,
    missing: tuple[str, ...],
    wants_classes: bool | None,
    finds_codes: bool,
    notes: list[str],
) -> tuple[tuple[Column, ...], str]:
    """Return how each of the frame's columns is read, and why they are classes, if they are."""
    remarks: list[Note] = []
    name = frame.columns[0]
    values = frame.iloc[:, 0]
    if wants_classes and values.dtype.kind == "O" and frame.shape[1] == 1:
        texts = Cells.from_series(values).blanked(missing).counts()
        if any(np.isnan(number_in(text)) and folded(text) not in NO_VALUE for text in texts):
            return (_labels_column(name, values, missing, notes),), "the target is text"
    targets = tuple(
        _as_target(column, frame[column.name], wants_classes)
        for column in infer_columns(
            frame, remarks, missing, day_first=True, finds_codes=finds_codes
        )
    )
    spellings = Cells.from_series(values[:1000]).texts
    is_boolean = wants_classes is not False and any(
        t.lower() in ("true", "false") for t in spellings
    )
    for target in targets:
        if target.is_quantity and not (is_boolean and len(targets) == 1):
            continue
        if len(targets) > 1 or wants_classes is False or not (target.is_text or target.is_quantity):
            what = "text" if target.is_text else f"{target.kind}s"
            advice = " For classes, add --model mercer-classifier." if len(targets) == 1 else ""
            raise ValueError(
                f"The target {target.name!r} holds {what}, and regression needs numbers.{advice}"
            )
        return (_labels_column(name, values, target.missing, notes),), "the target is text"
    notes += [str(note) for note in remarks if note.topic in ("missing_codes", "mixed")]
    notes += [f"{t.name!r} is predicted in {t.unit_name}." for t in targets if t.unit_name]
    y, _ = read_targets(targets, frame)
    why = why_numbers_are_classes(y, wants_classes, f"The target {name!r}")
    if why and len(targets) > 1:
        raise ValueError("A classifier takes one target.")
    if why and ((y % 1).any() or any(map(ZERO_PADDED.fullmatch, Cells.from_series(values).texts))):
        return (_labels_column(name, values, targets[0].missing, notes),), why
    return targets, why
