"""The page's first words: what a reader who knows no statistics needs."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_regressor

from mercer.inspection.class_scores import ClassScores, held_out_scores
from mercer.reports.axes import as_dates
from mercer.reports.evidence import Evidence
from mercer.reports.held_out import gains
from mercer.runtime.arrays import Floats
from mercer.tables.preprocessor import take_rows
from mercer.uncertainty.threshold import Decision

_COVERAGE = 0.9
_ROWS_FOR_WIDTHS = 500
_FEW_ROWS = 100
_FEW_MEMBERS = 30
_MIN_GAIN = 0.05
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
    if error < (1 - _MIN_GAIN) * baseline:
        verdict = f"so the model removes {percent(1 - error / baseline)} of that error"
    return Point(
        "How good it is",
        f"Its predictions of {name} are off by {amount(error)} on average.",
        f"Always guessing the typical value, {amount(np.median(actual))}, would be off by "
        f"{amount(baseline)}, {verdict}.",
    )


def _range_words(widths: Floats, is_series: bool) -> str:
    narrow, typical, wide = np.quantile(widths, [0.1, 0.5, 0.9])
    words = (
        "Each prediction comes with a range that should hold the actual value 9 times in 10"
        f"{', unless things change faster than they have so far' if is_series else ''}. "
        f"On the rows that it learnt from, that range is typically {amount(typical)} wide"
    )
    if wide > 1.2 * narrow:
        words += f" (mostly {amount(narrow)} to {amount(wide)})"
    return f"{words}. It widens as new rows differ from those."


def _interval_points(evidence: Evidence) -> Iterator[Point]:
    rows = take_rows(evidence.sample, np.arange(min(_ROWS_FOR_WIDTHS, evidence.sample.shape[0])))
    heading = "How sure it is"
    try:
        evidence.model.interval_levels(_COVERAGE)
    except ValueError:
        yield Point(heading, "Too few rows were held out to say how far a prediction may be off.")
        return
    ends = evidence.model.predict_interval(rows, _COVERAGE)
    widths = np.diff(ends).reshape(len(ends), -1).T
    for (name, actual, predicted), each in zip(evidence.targets, widths, strict=False):
        reach = np.quantile(np.abs(actual - predicted), _COVERAGE)
        finding = f"9 in 10 of its predictions were within {amount(reach)} of the actual {name}."
        yield Point(heading, finding, _range_words(each, evidence.is_series))


def _accuracy_point(evidence: Evidence, scores: dict[Any, ClassScores]) -> Point:
    accuracy = np.mean(evidence.actual == evidence.model.out_of_fold_)
    commonest = max(scores, key=lambda label: scores[label]["rows"])
    baseline = scores[commonest]["rows"] / len(evidence.actual)
    detail = (
        f"Always answering {evidence.class_name(commonest)} would be right for {percent(baseline)}"
    )
    if 1 - accuracy >= (1 - _MIN_GAIN) * (1 - baseline):
        detail += ", so by this measure the model is no real improvement"
        if evidence.model.decision_ is not None:
            detail += ": its cut-off accepts false alarms in order to find more"
    finding = f"Its answer is right for {percent(accuracy)} of the rows."
    return Point("How often it is right", finding, f"{detail}.")


def _recall_point(heading: str, name: str, scores: ClassScores) -> Point:
    n_rows = scores["rows"]
    n_named = scores["predicted"]
    if not n_rows:
        return Point(heading, f"No row with {name} was held out, so that is untested.")
    found = f"{round(scores['recall'] * n_rows):,} ({percent(scores['recall'])})"
    detail = "It never rated that answer likely enough to give it."
    if n_named:
        detail = (
            f"It gave that answer for {_rows(n_named)}, and was right for "
            f"{percent(scores['precision'])} of them."
        )
    return Point(heading, f"Of the {_rows(n_rows)} with {name}, it found {found}.", detail)


def _ranking_points(evidence: Evidence, code: int, scores: ClassScores) -> Iterator[Point]:
    if evidence.probabilities is None or np.isnan(scores["auc"]):
        return
    label = evidence.model.classes_[code]
    is_member = evidence.actual == label
    name = evidence.class_name(label)
    share = float(np.clip(round(is_member.mean(), 1), _TOP_SHARE, 0.5))
    found = float(gains(is_member, evidence.probabilities[:, code], share))
    yield Point(
        "How well it ranks",
        f"The {percent(share)} of rows that it rates likeliest hold {percent(found)} of those "
        f"with {name}.",
        f"Given one row with {name} and one without, it rates the first as likelier "
        f"{percent(scores['auc'])} of the time. A coin would manage 50%.",
    )


def _cut_off_point(evidence: Evidence, decision: Decision) -> Point:
    name = evidence.class_name(decision.positive_class)
    detail = "A lower cut-off finds more, and raises more false alarms."
    if decision.score is not None:
        detail = f"That was chosen for the best {evidence.model.threshold} score. {detail}"
    finding = f"It answers {name} when the probability is over {percent(decision.threshold)}."
    return Point("Its cut-off", finding, detail)


def _class_points(evidence: Evidence) -> Iterator[Point]:
    model = evidence.model
    code = evidence.sought
    scores = held_out_scores(model, evidence.actual)
    labels = list(scores)
    if code is None:
        weakest = labels[np.nanargmin([each["recall"] for each in scores.values()])]
        yield _accuracy_point(evidence, scores)
        yield _recall_point("Its weakest class", evidence.class_name(weakest), scores[weakest])
        return
    sought = labels[code]
    yield from _ranking_points(evidence, code, scores[sought])
    if model.decision_ is not None:
        yield _cut_off_point(evidence, model.decision_)
    yield _recall_point("What it finds", evidence.class_name(sought), scores[sought])
    yield _accuracy_point(evidence, scores)


def _method_point(evidence: Evidence) -> Point:
    n_held_out = len(evidence.actual)
    validation = evidence.model.validation_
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
        detail = f"They are the latest rows{period}, each predicted from earlier rows alone."
        if evidence.data.X.shape[1] > 1:
            detail += " Their other columns were taken as known, and not forecast."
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
    leaders = evidence.importances[evidence.importances >= _MIN_GAIN].iloc[:3]
    if len(leaders) and len(evidence.importances) > 1:
        names = [f"{name} ({share:.0%})" for name, share in leaders.items()]
        listed = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
        yield Point("What it relies on", f"Mostly {listed}.")
