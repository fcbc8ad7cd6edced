"""Reads text as a number with a unit, or as a span of time. What is neither gives NaN."""

import re
from collections import Counter
from collections.abc import Sequence
from math import nan

from mercer.tables.schema.cells import folded
from mercer.tables.schema.number_marks import PLAIN_NUMBER

CURRENCY = r"[a-z]{0,2}[$€£¥₹]|(?:eur|usd|gbp|chf) ?"
_SCALES = ("%", "k", "b", "bn", "mn", "mio")
_MULTIPLES = {"k": 1e3, "m": 1e6, "mn": 1e6, "mio": 1e6, "b": 1e9, "bn": 1e9, "t": 1e12}
ZERO_PADDED = re.compile(r"0\d+")

_LIMIT = re.compile(r"[<>≤≥]=? ?(.*\d.*)|(.*\d) ?\+")
_WITH_UNIT = re.compile(
    rf"[-+(\N{{MINUS SIGN}}]?({CURRENCY}|)\s*[-+]?(?:\d(?:[\d.,' ]*\d)?\.?|\.\d+)(?:e[-+]?\d+)?"
    r"\s*([^\d\s.,:/)+-][^\d)]{0,11}[23]?)?[-)]?"
)
_FLAGGED = re.compile(
    rf"(?i)(\D*?(?<![^\W\d])(?<![^\W\d][-.])|{CURRENCY})({PLAIN_NUMBER.pattern})(\D*|\D+[^\W\d][23])"
)
"""A number amid words or signs. A letter just before the digits makes a code, such as V54."""
_SHORT_UNIT = re.compile(r"(?<=[\d ])([mM][A-ZΩ\N{OHM SIGN}][a-z]?|[kKMGT][bB])(ps|/s)?$")
_CLOCK = re.compile(
    r"(?:(-?\d+) days?,? \+?)?(\d+)(?::([0-5]\d)(?::(\d\d))?(\.\d+)?|\.([0-5]\d)\.(\d\d)"
    r"|(?= ?[ap]\.?m)) ?(?:([ap])\.?m\.?)?"
)
_PART = r"(\d+(?:\.\d+)?) ?(w(?:eeks?)?|d(?:ays?)?|h(?:(?:ou)?rs?)?|m(?:in(?:ute)?s?)?|s(?:ec\w*)?)"
_PARTS = re.compile(rf"(?:{_PART}[, ]*)+")
_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}


def is_scaled(unit: str) -> bool:
    """Say whether a bare number could be on either scale, as beside 45% or $12k."""
    return unit in _SCALES or unit[-2:] in ("$k", "$m", "€k", "€m", "£k", "£m")


def number_in(text: str, unit: str = "") -> float:
    """Return the number in a cell that has this unit, or none where that is safe."""
    if PLAIN_NUMBER.fullmatch(text):
        is_ambiguous = unit == "m" or is_scaled(unit)
        return nan if is_ambiguous and float(text) else float(text)
    word = folded(text).replace("\N{MINUS SIGN}", "-")
    if word.startswith("(") and word.endswith(")"):
        word = "-" + word[1:-1]
    elif word.endswith("-") and word[-2:-1].isdigit():  # As ledgers write it.
        word = "-" + word[:-1]
    if word != "-" and word.replace(unit, "").strip() == "-":  # An accountant's zero: $ -
        return 0.0
    if (sign := re.match(CURRENCY, unit)) and unit != sign[0]:  # As in $12k.
        word = word.replace(sign[0], "", 1).strip()
        unit = unit[sign.end() :]
    if unit:
        word = word.replace(unit + "s", unit)
        word = re.sub(rf"^([-+]?){re.escape(unit)}\s*|\s*{re.escape(unit)}$", r"\1", word)
    return (
        float(word) if PLAIN_NUMBER.fullmatch(word) else {"true": 1.0, "false": 0.0}.get(word, nan)
    )


def multiple_in(text: str, currency: str) -> float:
    """Return the number in a cell such as 130.46K, $2M or 950."""
    found = re.fullmatch(rf"(.*\d) ?({'|'.join(_MULTIPLES)})(\)?)", text.lower())
    if not found:
        return number_in(text, currency)
    return number_in(found[1] + found[3], currency) * _MULTIPLES[found[2]]


def without_limit(text: str) -> str:
    """Return the number of a limit such as 90+ or <0.1. Other text stays as it is."""
    found = _LIMIT.fullmatch(text)
    return found[1] or found[2] if found else text


def unit_in(text: str) -> str | None:
    """Return the unit or currency sign of a number in any convention, and None of other text."""
    found = _WITH_UNIT.fullmatch(folded(text))
    return (found[1] + (found[2] or "")).strip() if found else None


def has_cased_units(texts: Sequence[str]) -> bool:
    """Say whether units differ only in a case that matters: mW and MW, or Mb and MB."""
    units = {found[0] for text in texts if (found := _SHORT_UNIT.search(text))}
    forms = {(unit.lower(), unit.startswith("M"), unit.endswith("B")) for unit in units}
    return len(forms) > len({unit.lower() for unit in units})


def split_number(text: str, keeps_case: bool = False) -> tuple[float, str]:
    """Return the number and the rest of a cell such as 53.5 p or <0.1, or else NaN and the cell."""
    word = (text if keeps_case else folded(text)).replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(rf"{PLAIN_NUMBER.pattern}|[-+]?inf(inity)?", word):
        return float(word), ""
    found = _FLAGGED.fullmatch(word)
    rest = f"{found[1].strip()} {found[3].strip()}".strip() if found else ""
    return (float(found[2]), rest) if found and rest else (nan, word)


def common_unit(texts: Sequence[str]) -> tuple[str, bool]:
    """Return the unit that most of the cells have, and whether endings such as K multiply them."""
    counts = Counter(unit_in(text) or "" for text in texts)
    unit, count = counts.most_common(1)[0]
    currency = sign[0].strip() if (sign := re.match(CURRENCY, unit)) else ""
    endings = {each.removeprefix(currency).strip() for each in counts}
    # Beside bare numbers, a lone m may be metres and a lone b a flag.
    if endings <= {"", *_MULTIPLES} and (len(endings - {""}) > 1 or endings == {"", "k"}):
        return currency, True
    is_plural = len(unit) > 2 and unit.endswith("s") and unit[:-1] in counts
    return "" if 2 * count <= len(texts) else unit[:-1] if is_plural else unit, False


def seconds_in(text: str, lead: str = "h") -> float:
    """Read 1:02:10, 6:30 PM, 3h 54m or PT3H. ``lead`` is the unit that 59:30 begins with."""
    word = text.lower()
    if clock := _CLOCK.fullmatch(word):
        days, hours, minutes, seconds, fraction, dotted_minutes, dotted_seconds, half = (
            clock.groups(default="")
        )
        minutes = minutes or dotted_minutes or "0"
        seconds = seconds or dotted_seconds
        if not seconds and (fraction or lead == "m"):
            return 60 * int(hours) + float(minutes + fraction)
        hour = int(hours) % 12 + {"a": 0, "p": 12}[half] if half else int(hours)
        hour += 24 * int(days or 0)
        return 3600 * hour + 60 * int(minutes) + float(seconds + fraction or 0)
    if re.fullmatch(r"p(\d+[wd])*(t[\d.hms]+)?", word):
        word = word[1:].replace("t", "")
    if _PARTS.fullmatch(word):
        return sum(float(count) * _SECONDS[unit[0]] for count, unit in re.findall(_PART, word))
    return 0.0 if word == "0" else nan


def is_time_of_day(text: str) -> bool:
    """Say whether a clock could show this."""
    clock = _CLOCK.fullmatch(text.lower())
    if not clock or clock[1] or (clock[5] and not clock[4]):
        return False
    return seconds_in(text) <= 86400


def lead_of(texts: Sequence[str]) -> str:
    """Return the unit that durations such as 59:30 begin with: minutes, if all stay below 60."""
    clocks = [clock for text in texts if (clock := _CLOCK.fullmatch(text))]
    most_of_short = max((int(clock[2]) for clock in clocks if not clock[4]), default=0)
    most_of_long = max((int(clock[2]) for clock in clocks if clock[4]), default=0)
    has_fractions = any(clock[5] and not clock[4] for clock in clocks)
    return "m" if has_fractions or (most_of_short < 60 and most_of_long < 24) else "h"
