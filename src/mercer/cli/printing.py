"""Prints results on standard output, and everything else on standard error."""

import json
import math
import re
import shlex
import sys
from typing import Any, TextIO

from mercer.inspection.sections import Section, as_text, printable


def _write(text: str, stream: TextIO) -> None:
    """Print text with control characters, and what the stream cannot encode, escaped."""
    text = printable(text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def say(text: str) -> None:
    """Print a message."""
    _write(text, sys.stderr)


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
    else:
        _write(as_text(sections), sys.stdout)


def _advice(ambiguity: Any) -> str:
    column = shlex.quote(str(ambiguity.column))
    if ambiguity.topic == "order":
        return "Say which, with --day-first or --month-first."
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
