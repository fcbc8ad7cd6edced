"""Decides whether a file's targets are classes."""

from functools import partial
from typing import Any

import numpy as np

from mercer.io.tables.origin import read_targets
from mercer.tables.schema.category_column import FEW_LEVELS
from mercer.tables.schema.cells import NO_VALUE, Cells, folded
from mercer.tables.schema.columns import Column
from mercer.tables.schema.inference import infer_column
from mercer.tables.schema.quantities import ZERO_PADDED, number_in
from mercer.tables.schema.scalar_column import ScalarColumn
from mercer.tables.targets import infer_targets


def why_numbers_are_classes(y: Any, wants_classes: bool | None, name: str) -> str:
    """Return why a numeric target is of classes, or an empty string."""
    values = np.unique(y)
    if len(values) < 2:
        value = f"{values[0]:g}" if len(values) else "missing"
        raise ValueError(
            f"{name} is {value} in every row, so there is nothing to learn. Fit to a file whose "
            "target varies, and give this one to mercer predict."
        )
    if wants_classes is None:
        return "the target has two values" if len(values) == 2 and y.ndim == 1 else ""
    return "as asked" if wants_classes else ""


def _holds_labels(values: Any, missing: tuple[str, ...], wants_classes: bool | None) -> bool:
    """Say whether a target's type or spelling makes it classes, whatever its values are."""
    if values.dtype.kind in "iuf" or values.dtype.name == "category":
        return values.dtype.name == "category"
    counts = Cells.from_series(values).blanked(missing).counts()
    texts = [text for text in counts if folded(text) not in NO_VALUE]
    if wants_classes is not False and any(text.lower() in ("true", "false") for text in texts):
        return True
    if not any(np.isnan(number_in(text)) for text in texts):
        return False
    if wants_classes:
        return True
    column = infer_column(values.name, values, [], missing, day_first=True)
    if not isinstance(column, ScalarColumn):
        return True
    # A word among a few numbers that repeat is one more class, as in 1, 2, 3, unsure.
    are_few = len(texts) <= min(FEW_LEVELS, len(values) / 2)
    return wants_classes is None and column.rest is not None and are_few


def choose_targets(
    frame: Any,
    missing: tuple[str, ...],
    wants_classes: bool | None,
    day_first: bool | None,
    finds_codes: bool,
    notes: list[str],
) -> tuple[tuple[Column, ...], str]:
    """Return how each of the frame's columns is read, and why they are classes, if they are."""
    name, values = next(iter(frame.items()))
    infer = partial(infer_targets, missing=missing, day_first=day_first, finds_codes=finds_codes)
    if frame.shape[1] > 1 and wants_classes:
        raise ValueError("A classifier takes one target.")
    is_alone = frame.shape[1] == 1
    for each, cells in frame.items():
        if not _holds_labels(cells, missing, wants_classes if is_alone else False):
            continue
        if is_alone and wants_classes is not False:
            return infer(frame, True, notes=notes), "the target is text"
        advice = " For classes, add --model mercer-classifier." if is_alone else ""
        raise ValueError(f"The target {each!r} holds text, and regression needs numbers.{advice}")
    targets = infer(frame, False, notes=notes)
    y, _ = read_targets(targets, frame)
    why = why_numbers_are_classes(y, wants_classes, f"The target {name!r}")
    if why and (
        targets[0].kind != "number"
        or (y % 1).any()
        or any(map(ZERO_PADDED.fullmatch, Cells.from_series(values).texts))
    ):
        return infer(frame, True, missing=targets[0].missing, notes=notes), why
    notes += [f"The errors of {t.name!r} are in {t.unit_name}." for t in targets if t.unit_name]
    return targets, why
