"""Lays out results as aligned text."""

import re
from typing import Any

Section = tuple[str, list[list[str]]]
"""A heading, and rows of cells."""


def number(value: Any) -> str:
    """Return a value as text, with thousands separators or four significant digits."""
    if not isinstance(value, float):
        return f"{value:,}" if type(value) is int else str(value)
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value + 0:.4g}"


def printable(text: str) -> str:
    """Return the text with its control characters, but for line breaks, escaped."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def as_text(sections: list[Section]) -> str:
    """Return each heading over its rows, with a blank line between sections."""
    texts = []
    for heading, rows in sections:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        texts.append("\n  ".join([heading, *lines]) + "\n")
    return printable("\n".join(texts))
