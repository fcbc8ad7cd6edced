"""The findings that open a report, worded for a reader who knows no statistics."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_regressor

from mercer.inspection.class_scores import ClassScores, held_out_scores
from mercer.reports.axes import as_dates
from mercer.reports.facts import ReportFacts
from mercer.reports.held_out import gains
from mercer.runtime.arrays import Floats
from mercer.table_models.default_models import d2_score, log_link_power
from mercer.tables.targets import as_numbers
from mercer.tables.wrapped import take_rows
from mercer.uncertainty.threshold import Decision

_COVERAGE = 0.9
_ROWS_FOR_WIDTHS = 500
_FEW_ROWS = 100
_FEW_MEMBERS = 30
_MIN_GAIN = 0.05
"""A model that removes less than this share of the baseline's error is said to be no better."""
_TOP_SHARE = 0.1


class Finding(NamedTuple):
    """A short heading, the main statement, and its explanation."""

    heading: str
    statement: str
    detail: str = ""


def amount(value: float) -> str:
    """Return three significant digits, without an exponent where a person would write none."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if 100 <= abs(rounded) < 1e15 else f"{rounded + 0:.3g}"


def percent(share: float) -> str:
    """Return a percentage, which is 0% or 100% only if the share is exactly that."""
    if 0 < share < 0.001:
        return "under 0.1%"
    if 0.999 < share < 1:
        return "over 99.9%"
    is_near_an_end = 0 < share < 0.1 or 0.9 < share < 1
    return f"{share:.1%}" if is_near_an_end else f"{share:.0%}"


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def _error_finding(name: str, actual: Floats, predicted: Floats) -> Finding:
    error = np.abs(actual - predicted).mean()
    baseline = np.abs(actual - np.median(actual)).mean()
    verdict = "so the model is no real improvement on that"
    if error < (1 - _MIN_GAIN) * baseline:
        verdict = f"so the model removes {percent(1 - error / baseline)} of that error"
    return Finding(
        "How good it is",
        f"Its predictions of {name} are off by {amount(error)} on average.",
        f"Always guessing the typical value, {amount(float(np.median(actual)))}, would be off by "
        f"{amount(baseline)}, {verdict}.",
    )


def _deviance_finding(power: float, name: str, actual: Floats, predicted: Floats) -> Finding:
    """Judge a log link by its own loss. On rare events, always guessing 0 is off by the least."""
    share = d2_score(actual, predicted, power)
    verdict = f"removes {percent(share)} of its error" if share > 0 else "is no improvement"
    return Finding(
        "How good it is",
        f"Its predictions of {name} add up to {amount(predicted.sum())}, for an actual "
        f"{amount(actual.sum())}.",
        f"Beside always guessing the mean, the model {verdict}, measured as deviance.",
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


def _interval_findings(facts: ReportFacts) -> Iterator[Finding]:
    rows = take_rows(facts.sample, np.arange(min(_ROWS_FOR_WIDTHS, facts.sample.shape[0])))
    heading = "How sure it is"
    try:
        facts.model.interval_levels(_COVERAGE)
    except ValueError:
        yield Finding(heading, "Too few rows were held out to say how far a prediction may be off.")
        return
    ends = as_numbers(facts.model.predict_interval(rows, _COVERAGE))
    widths = np.diff(ends).reshape(len(ends), -1).T
    for (name, actual, predicted), each in zip(facts.targets, widths, strict=False):
        margin = np.quantile(np.abs(actual - predicted), _COVERAGE)
        statement = f"9 in 10 of its predictions were within {amount(margin)} of the actual {name}."
        yield Finding(heading, statement, _range_words(each, facts.is_series))


def _accuracy_finding(facts: ReportFacts, scores: dict[Any, ClassScores]) -> Finding:
    accuracy = np.mean(facts.actual == facts.model.out_of_fold_)
    commonest = max(scores, key=lambda label: scores[label]["rows"])
    baseline = scores[commonest]["rows"] / len(facts.actual)
    detail = (
        f"Always answering {facts.class_name(commonest)} would be right for {percent(baseline)}"
    )
    if 1 - accuracy >= (1 - _MIN_GAIN) * (1 - baseline):
        detail += ", so by this measure the model is no real improvement"
        if facts.model.decision_ is not None:
            detail += ": its cut-off accepts false alarms in order to find more"
    statement = f"Its answer is right for {percent(accuracy)} of the rows."
    return Finding("How often it is right", statement, f"{detail}.")


def _recall_finding(heading: str, name: str, scores: ClassScores) -> Finding:
    n_rows = scores["rows"]
    n_named = scores["predicted"]
    if not n_rows:
        return Finding(heading, f"No row with {name} was held out, so that is untested.")
    found = f"{round(scores['recall'] * n_rows):,} ({percent(scores['recall'])})"
    detail = "It never rated that answer likely enough to give it."
    if n_named:
        detail = (
            f"It gave that answer for {_rows(n_named)}, and was right for "
            f"{percent(scores['precision'])} of them."
        )
    return Finding(heading, f"Of the {_rows(n_rows)} with {name}, it found {found}.", detail)


def _ranking_findings(facts: ReportFacts, code: int, scores: ClassScores) -> Iterator[Finding]:
    if facts.probabilities is None or np.isnan(scores["auc"]):
        return
    label = facts.model.classes_[code]
    is_member = facts.actual == label
    name = facts.class_name(label)
    share = float(np.clip(round(is_member.mean(), 1), _TOP_SHARE, 0.5))
    found = float(gains(is_member, facts.probabilities[:, code], share))
    yield Finding(
        "How well it ranks",
        f"The {percent(share)} of rows that it rates likeliest hold {percent(found)} of those "
        f"with {name}.",
        f"Given one row with {name} and one without, it rates the first as likelier "
        f"{percent(scores['auc'])} of the time. A coin would manage 50%.",
    )


def _threshold_finding(facts: ReportFacts, decision: Decision) -> Finding:
    name = facts.class_name(decision.positive_class)
    detail = "A lower cut-off finds more, and raises more false alarms."
    if decision.score is not None:
        detail = f"That was chosen for the best {facts.model.threshold} score. {detail}"
    statement = f"It answers {name} when the probability is over {percent(decision.threshold)}."
    return Finding("Its cut-off", statement, detail)


def _class_findings(facts: ReportFacts) -> Iterator[Finding]:
    model = facts.model
    code = facts.positive_code
    scores = held_out_scores(model, facts.actual)
    labels = list(scores)
    if code is None:
        weakest = labels[np.nanargmin([each["recall"] for each in scores.values()])]
        yield _accuracy_finding(facts, scores)
        yield _recall_finding("Its weakest class", facts.class_name(weakest), scores[weakest])
        return
    positive_code = labels[code]
    yield from _ranking_findings(facts, code, scores[positive_code])
    if model.decision_ is not None:
        yield _threshold_finding(facts, model.decision_)
    yield _recall_finding("What it finds", facts.class_name(positive_code), scores[positive_code])
    yield _accuracy_finding(facts, scores)


def _validation_finding(facts: ReportFacts) -> Finding:
    n_held_out = len(facts.actual)
    statement = (
        f"On {n_held_out:,} of the {_rows(facts.data.n_used)}, each predicted by a model that "
        "had not seen it."
    )
    detail = "Those rows were chosen at random, so expect the same of new rows like these."
    if facts.is_series:
        _, times, are_dates = facts.times
        period = ""
        if are_dates and not np.isnan(times).all():
            ends = as_dates(np.array([np.nanmin(times), np.nanmax(times)])).astype("datetime64[D]")
            period = f" ({ends[0]} to {ends[1]})"
        detail = f"They are the latest rows{period}, each predicted from earlier rows alone."
        if facts.data.X.shape[1] > 1:
            detail += " Their other columns were taken as known, and not forecast."
    elif n_held_out == facts.data.n_used:
        statement = f"On all {_rows(n_held_out)}, each predicted by a model that had not seen it."
        detail = "Expect the same of new rows like these."
    if facts.model.validation_scheme_.n_groups:
        detail += " Whole groups were held out, so the figures are for groups that are new."
    if n_held_out < _FEW_ROWS:
        detail += " With so few rows, the figures are rough."
    elif not is_regressor(facts.model) and min(Counter(facts.actual).values()) < _FEW_MEMBERS:
        detail += " The figures for a class with so few rows are rough."
    return Finding("How that was measured", statement, detail)


def findings_of(facts: ReportFacts) -> Iterator[Finding]:
    """Yield the findings, the most important first."""
    if is_regressor(facts.model):
        power = log_link_power(facts.model)
        for target in facts.targets:
            yield _deviance_finding(power, *target) if power else _error_finding(*target)
        yield from _interval_findings(facts)
    else:
        yield from _class_findings(facts)
    yield _validation_finding(facts)
    leaders = facts.importances[facts.importances >= _MIN_GAIN].iloc[:3]
    if len(leaders) and len(facts.importances) > 1:
        names = [f"{name} ({share:.0%})" for name, share in leaders.items()]
        listed = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
        yield Finding("What it relies on", f"Mostly {listed}.")
