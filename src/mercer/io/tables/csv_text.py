"""Writes columns as CSV in which text stays text."""

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mercer.tables.schema.cells import is_sequence, text_of
from mercer.tables.schema.number_marks import PLAIN_NUMBER


def cell(value: object) -> str:
    """Return a cell. Text that a spreadsheet would run as a formula gets an apostrophe first."""
    text = str(value)
    is_number = text.isascii() and PLAIN_NUMBER.fullmatch(text)
    if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number:
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text


def header(names: Iterable[object]) -> bytes:
    """Return the first line."""
    return (",".join(map(cell, names)) + "\n").encode()


def _whole_text(value: object) -> str:
    return f"[{text_of(value)}]" if is_sequence(value) else str(value)


def _cells(values: Any) -> Any:
    if values.dtype.kind in "iuf":
        return pa.array(values, from_pandas=True).cast(pa.string()).fill_null("")
    if values.dtype == object and pd.api.types.infer_dtype(values) != "string":
        values = pd.Series(values).map(_whole_text, na_action="ignore")
    codes, distinct = pd.factorize(values)
    return pa.array([*map(cell, distinct), ""]).take(codes % (len(distinct) + 1))


def lines(columns: Iterable[Any]) -> bytes:
    """Return a line for each row, with all the digits of its numbers."""
    rows = pc.binary_join_element_wise(*map(_cells, columns), ",")
    rows = pc.if_else(pc.equal(rows, ""), '""', rows)  # Readers would skip a blank line.
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")[0]
    return text.as_buffer().to_pybytes() + b"\n"
