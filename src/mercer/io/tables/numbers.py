"""Converts a text table's numbers, by a decimal mark that is judged on whole columns."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mercer.io.tables.layout import ReadOptions
from mercer.io.tables.names import key_of
from mercer.io.tables.records import known, look_like_numbers
from mercer.io.tables.text_table import Notify, mask
from mercer.tables.schema.cells import NO_VALUE
from mercer.tables.schema.number_marks import either_way, looks_grouped, plain_number, proved_marks

_EITHER_WAY = r"^[^\d.,]*[1-9]\d?\d?[.,]\d{3}([^\d.,]|$)"
_SAMPLE_CELLS = 30


def _sample(cells: Any, size: int = _SAMPLE_CELLS) -> list[str]:
    """Return some evenly spaced cells, but for empty ones."""
    cells = cells.drop_null()
    return [text.strip() for text in cells[:: 1 + len(cells) // size].to_pylist()]


def _trimmed(cells: Any, missing: Collection[str] = ("",)) -> Any:
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(missing, cells.type)), None, cells)


def _evidence(cells: Any, sample: list[str]) -> list[str]:
    """Return cells that show a column's marks: one that proves a mark, or some of each form."""
    if proof := next((text for text in sample if proved_marks([text])), None):
        return [proof]
    if pc.all(pc.ascii_is_decimal(cells)).as_py():
        return sample
    cells = pc.unique(cells)
    is_marked, is_unclear = (
        mask(pc.match_substring_regex(cells, p)) for p in ("[.,]", _EITHER_WAY)
    )
    forms = is_unclear, is_marked & ~is_unclear, ~is_marked
    return [text for form in forms for text in _sample(cells.filter(form), 200)]


def _decimal(
    columns: dict[str, list[str]], separator: str, options: ReadOptions, note: Notify
) -> str | None:
    """Return the mark that the cells prove, or that training had. Refuse a true ambiguity."""
    proved = set().union(*map(proved_marks, columns.values()))
    mark = min(proved) if len(proved) == 1 else None
    if options.known_marks[:1] == (separator,) and mark in (None, options.known_marks[1]):
        return options.known_marks[1]
    expects_commas = separator == ";" or options.known_marks[1:] == (",",)
    for name, cells in columns.items():
        is_grouped = looks_grouped(cells, mark or ".")
        if mark and is_grouped:  # A table may be joined from two sources.
            note(
                f"Column {name!r} has {either_way(cells)[0]} beside whole numbers under 1,000. It "
                f"is read as a decimal, as in other columns. If {mark!r} parts thousands there, "
                "remove it."
            )
        elif not mark and (is_grouped or expects_commas) and (unclear := either_way(cells)):
            raise ValueError(
                f"a number such as {unclear[0]!r} in column {name!r} could have a decimal mark or "
                "a thousands mark. Say which is the decimal one, with --decimal . or --decimal ,"
            )
    has_thousands = not proved and any(looks_grouped(cells, ",") for cells in columns.values())
    return "." if has_thousands else mark


def _cast(cells: Any) -> Any:
    """Return an array of numbers, or None if a cell is a word, or a code that they would change."""
    try:
        cells[:1000].cast(pa.float64())  # Arrow is slow to fail on many cells.
        numbers = np.asarray(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
    if (np.trunc(numbers) < numbers).any():
        return numbers
    is_padded = mask(pc.starts_with(cells, "0")) & (numbers >= 1)
    if (is_padded | (np.abs(numbers) >= 2**53)).any():
        return None
    is_whole = (np.trunc(numbers) == numbers).all() and "." not in cells[0].as_py()
    return numbers.astype(np.int64) if is_whole else numbers


def _as_numbers(cells: Any, decimal: str | None) -> Any:
    """Return numbers if all cells are, and else text without thousands marks."""
    if decimal != "," or not mask(pc.match_substring(cells, ".")).any():
        plain = pc.replace_substring(cells, ",", ".") if decimal == "," else cells
        if (numbers := _cast(plain)) is not None:
            return numbers
    cells = _trimmed(cells, NO_VALUE)
    if decimal != "," and (numbers := _cast(cells)) is not None:
        return numbers
    marked = pc.unique(cells)
    marked = marked.filter(pc.match_substring_regex(marked, r"\d[^\w:/-]\d{3}|,"))
    if len(marked):
        plain = pa.array([plain_number(cell, decimal) for cell in marked.to_pylist()], cells.type)
        cells = pc.coalesce(plain.take(pc.index_in(cells, marked)), cells)
    return cells.to_pandas().array if (numbers := _cast(cells)) is None else numbers


def with_numbers(frame: Any, as_text: Collection[str], options: ReadOptions, note: Notify) -> Any:
    """Return a frame of text with its numbers converted. ``as_text`` keep their spelling."""
    keys = set(map(key_of, as_text))
    keys |= {place for key, place in (("first", "1"), ("last", str(frame.shape[1]))) if key in keys}
    texts = {name: pa.array(cells, pa.large_string()) for name, cells in frame.items()}
    samples = {
        name: _sample(cells)
        for k, (name, cells) in enumerate(texts.items(), 1)
        if keys.isdisjoint([key_of(name), str(k)])
    }
    numeric = {
        name: _evidence(texts[name], sample)
        for name, sample in samples.items()
        if look_like_numbers(sample) or not known(sample)
    }
    separator = frame.attrs["separator"]
    decimal = options.decimal or _decimal(numeric, separator, options, note)
    columns = {
        name: _as_numbers(cells, decimal) if name in numeric else _trimmed(cells).to_pandas().array
        for name, cells in texts.items()
    }
    converted = pd.DataFrame(columns, frame.index, copy=False)
    converted.attrs = frame.attrs | {"marks": (separator, decimal) if decimal else ()}
    return converted
