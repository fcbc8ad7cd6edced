"""The page's first words: what a reader who knows no statistics needs."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_regressor

from mercer.reports.axes import as_dates
from mercer.reports.evidence import Evidence
from mercer.reports.held_out import gains
from mercer.runtime.arrays import Floats
from mercer.tuning.class_scores import ClassScores, held_out_scores
from mercer.tuning.prepared import take_rows

_COVERAGE, _ROWS_FOR_WIDTHS = 0.9, 500
_FEW_ROWS, _FEW_MEMBERS = 100, 30
_LEAST_GAIN = 0.05
"""A model that mends less than this share of the baseline's error is said to be no better."""
_TOP_SHARE = 0.1


class Point(NamedTuple):
    """A short heading, the finding, and what lies behind it."""

    heading: str
    finding: str
    detail: str = ""


def amount(value: float) -> str:
    """Return three significant digits, without an exponent where a person would write none."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if 100 <= abs(rounded) < 1e15 else f"{rounded + 0:.3g}"


def percent(share: float) -> str:
    """Never round to 0% or 100% what is not."""
    if 0 < share < 0.001:
        return "under 0.1%"
    if 0.999 < share < 1:
        return "over 99.9%"
    is_near_an_end = 0 < share < 0.1 or 0.9 < share < 1
    return f"{share:.1%}" if is_near_an_end else f"{share:.0%}"


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def _error_point(name: str, actual: Floats, predicted: Floats) -> Point:
    error = np.abs(actual - predicted).mean()
    baseline = np.abs(actual - np.median(actual)).mean()
    verdict = "so the model is no real improvement on that"
    if error < (1 - _LEAST_GAIN) * baseline:
        verdict = f"so the model removes {percent(1 - error / baseline)} of that error"
    return Point(
        "How good it is",
        f"Its predictions of {name} are off by {amount(error)} on average.",
        f"Always guessing the typical value, {amount(np.median(actual))}, would be off by "
        f"{amount(baseline)}, {verdict}.",
    )


def _interval_points(evidence: Evidence) -> Iterator[Point]:
    rows = take_rows(evidence.sample, np.arange(min(_ROWS_FOR_WIDTHS, evidence.sample.shape[0])))
    heading = "How sure it is"
    try:
        ends = evidence.model.predict_interval(rows, _COVERAGE)
    except ValueError:
        yield Point(heading, "Too few rows were held out to say how far a prediction may be off.")
        return
    widths = np.diff(ends).reshape(len(ends), -1).T
    for (name, *_), each in zip(evidence.targets, widths, strict=False):
        narrow, typical, wide = np.quantile(each, [0.1, 0.5, 0.9])
        detail = "The 9 in 10 applies to new rows that are like these."
        if wide > 1.2 * narrow:
            span = f"from {amount(narrow)} to {amount(wide)}"
            detail = f"It is narrower where the model is surer: mostly {span}. {detail}"
        finding = (
            f"Each prediction comes with a range that should hold the actual {name} 9 times in 10. "
            f"The range is typically {amount(typical)} wide."
        )
        yield Point(heading, finding, detail)


def _accuracy_point(evidence: Evidence, scores: dict[Any, ClassScores]) -> Point:
    accuracy = np.mean(evidence.actual == evidence.model.out_of_fold_)
    commonest = max(scores, key=lambda label: scores[label]["rows"])
    baseline = scores[commonest]["rows"] / len(evidence.actual)
    detail = f"Always answering “{commonest}” would be right for {percent(baseline)}"
    if 1 - accuracy >= (1 - _LEAST_GAIN) * (1 - baseline):
        detail += ", so by this measure the model is no improvement"
        if evidence.model.decision_ is not None:
            detail += ": its cut-off accepts false alarms in order to find more"
    finding = f"It gives the right {evidence.target_names[0]} for {percent(accuracy)} of the rows."
    return Point("How often it is right", finding, f"{detail}.")


def _finding_point(evidence: Evidence, label: Any, scores: ClassScores) -> Point:
    n_rows, n_named = scores["rows"], scores["predicted"]
    what = f"{evidence.target_names[0]} is “{label}”"
    if not n_rows:
        return Point("What it finds", f"No row where {what} was held out, so that is untested.")
    n_found = round(scores["recall"] * n_rows)
    finding = f"Of the {_rows(n_rows)} where {what}, it found {n_found:,}"
    finding += f" ({percent(scores['recall'])})."
    detail = "It never gave that answer."
    if n_named:
        detail = (
            f"It gave that answer for {_rows(n_named)}, and was right for "
            f"{percent(scores['precision'])} of them."
        )
    return Point(
        "What it finds" if evidence.sought is not None else "Its weakest class", finding, detail
    )


def _ranking_point(evidence: Evidence, code: int, scores: ClassScores) -> Iterator[Point]:
    if evidence.probabilities is None or np.isnan(scores["auc"]):
        return
    label = evidence.model.classes_[code]
    is_member = evidence.actual == label
    detail = (
        f"Given one row of “{label}” and one that is not, it rates the first likelier "
        f"{percent(scores['auc'])} of the time (the AUC; a coin would manage 50%)."
    )
    share = max(_TOP_SHARE, round(is_member.mean(), 1))
    found = float(gains(is_member, evidence.probabilities[:, code], share))
    finding = (
        f"The {percent(share)} of rows that it rates likeliest hold {percent(found)} of all "
        f"“{label}” rows."
    )
    yield Point("How well it ranks", finding, detail)


def _class_points(evidence: Evidence) -> Iterator[Point]:
    model, code = evidence.model, evidence.sought
    labels = model.classes_.tolist()
    scores = held_out_scores(model, evidence.actual)
    accuracy = _accuracy_point(evidence, scores)
    if code is None:
        weakest = labels[np.nanargmin([each["recall"] for each in scores.values()])]
        yield accuracy
        yield _finding_point(evidence, weakest, scores[weakest])
        return
    yield _finding_point(evidence, labels[code], scores[labels[code]])
    yield from _ranking_point(evidence, code, scores[labels[code]])
    yield accuracy
    if model.decision_ is not None:
        cut_off = model.decision_.threshold
        why = "A lower cut-off finds more, and raises more false alarms."
        if isinstance(model.threshold, str):
            why = f"That was chosen for the best {model.threshold} score. {why}"
        finding = f"It answers “{labels[code]}” when the probability is over {percent(cut_off)}."
        yield Point("Its cut-off", finding, why)


def _method_point(evidence: Evidence) -> Point:
    n_held_out, validation = len(evidence.actual), evidence.model.validation_
    finding = (
        f"On {n_held_out:,} of the {_rows(evidence.data.n_used)}, each predicted by a model that "
        "had not seen it."
    )
    detail = "Those rows were chosen at random, so expect the same of new rows like these."
    if evidence.is_series:
        _, times, are_dates = evidence.times
        period = ""
        if are_dates and not np.isnan(times).all():
            ends = as_dates(np.array([np.nanmin(times), np.nanmax(times)])).astype("datetime64[D]")
            period = f" ({ends[0]} to {ends[1]})"
        detail = (
            f"They are the latest rows{period}, and only earlier ones were learnt from. Their "
            "other columns were taken as known."
        )
    elif n_held_out == evidence.data.n_used:
        finding = f"On all {_rows(n_held_out)}, each predicted by a model that had not seen it."
        detail = "Expect the same of new rows like these."
    if "groups" in validation:
        detail += " Whole groups were held out, so the figures are for groups that are new."
    if n_held_out < _FEW_ROWS:
        detail += " With so few rows, the figures are rough."
    elif not is_regressor(evidence.model) and min(Counter(evidence.actual).values()) < _FEW_MEMBERS:
        detail += " The figures for a class with so few rows are rough."
    return Point("How that was measured", finding, detail)


def points_of(evidence: Evidence) -> Iterator[Point]:
    """Yield the findings, the most important first."""
    if is_regressor(evidence.model):
        for target in evidence.targets:
            yield _error_point(*target)
        yield from _interval_points(evidence)
    else:
        yield from _class_points(evidence)
    yield _method_point(evidence)
    leaders = evidence.importances[evidence.importances >= _LEAST_GAIN].iloc[:3]
    if len(leaders):
        names = [f"{name} ({share:.0%})" for name, share in leaders.items()]
        listed = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
        yield Point("What it relies on", f"Mostly {listed}.")
