"""Prints results on standard output, and everything else on standard error."""

import json
import math
import re
import shlex
import sys
from typing import Any, TextIO

Section = tuple[str, list[list[str]]]
"""A heading, and rows of cells."""


def _write(text: str, stream: TextIO) -> None:
    """Print text with control characters, and what the stream cannot encode, escaped."""
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def say(text: str) -> None:
    """Print a message."""
    _write(text, sys.stderr)


def number(value: Any) -> str:
    """Return a value as text, with thousands separators or four significant digits."""
    if not isinstance(value, float):
        return f"{value:,}" if type(value) is int else str(value)
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value + 0:.4g}"


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def show(result: Any, sections: list[Section], as_json: bool) -> None:
    """Print a result as JSON, or its sections as aligned text."""
    if as_json:
        print(json.dumps(_plain(result), indent=2, default=str))
        return
    for heading, rows in sections:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        _write("\n  ".join([heading, *lines]) + "\n", sys.stdout)


def _advice(ambiguity: Any) -> str:
    column = shlex.quote(str(ambiguity.column))
    if ambiguity.topic == "order":
        return "Say which, with --day-first or --month-first."
    if ambiguity.topic == "unseen":
        return f"Spell them as in training, or add --ignore {column} if they are really new."
    if ambiguity.topic == "zone":
        advice = ["Give all its times a zone, or none, as in training."]
    elif re.fullmatch(r"\D{0,5}[\d.]*\d,\d[\d.,]*(\D.{0,8})?", ambiguity.cell):
        advice = ["Say which mark is the decimal one, with --decimal , or --decimal ."]
    else:
        option = f"--missing={shlex.quote(ambiguity.cell)}"
        advice = [f"Correct or delete that line. If it means no value, add {option}."]
    if not ambiguity.is_fixed:
        advice.append(f"Or add --categorical {column}, or --ignore {column} to leave it out.")
    return " ".join(advice)


def explain(error: BaseException) -> str:
    """Return an error's message for the command line, with the option for each ambiguity."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    lines = [
        f"{ambiguity.problem} {_advice(ambiguity)}"
        for ambiguity in getattr(error, "ambiguities", ())
    ]
    if len(lines) > 1:
        return "\n  ".join([f"{len(lines)} columns are ambiguous.", *lines])
    return "".join(lines) or str(error) or type(error).__name__
