"""Describes a model as plain data, and that as sections to print."""

import dataclasses
from typing import Any

from sklearn.base import is_classifier, is_regressor

from mercer.inspection import column_use
from mercer.inspection.scores import class_section
from mercer.inspection.sections import Section, number
from mercer.model.ensemble import CentresMember, Ensemble
from mercer.tables.preprocessor import Preprocessor
from mercer.tables.schema.messages import abridged
from mercer.tables.schema.number_columns import NumberColumn

_MAX_ROWS = 60
_POOR_RECALL = 0.3
_SHAPING = ("kernel", "C", "alpha", "nu", "epsilon", "loss", "n_centers", "class_weight")


def _parameters(model: Any, estimator: Any) -> dict[str, Any]:
    given = estimator.get_params()
    fitted = estimator.model_
    is_imported = estimator.fitted_.is_imported
    kernel = getattr(fitted, "kernel", None)
    names = ["kernel", "loss"] if is_imported else _SHAPING
    parameters = {name: given[name] for name in names if given.get(name) is not None}
    if kernel and isinstance(given["kernel"], str):
        if "gamma" in kernel.takes:
            parameters["gamma"] = estimator.gamma_
        parameters |= {name: given[name] for name in kernel.takes if name != "gamma"}
    elif kernel:
        parameters["kernel"] = repr(given["kernel"])
    parameters |= getattr(model, "best_params_", {})
    if parameters.get("kernel") == "learned":
        parameters.pop("gamma", None)  # It is RBF's.
    return parameters


def _method(estimator: Any, is_ensemble: bool) -> str:
    """Say what a default model consists of."""
    if not is_ensemble:
        return f"a tuned {type(estimator).__name__}, since the rows are wide and sparse"
    ensemble = estimator.model_
    n_kernels = len(ensemble.kernel_members)
    parts = ["an additive model"] if ensemble.has_additive_terms else []
    if n_kernels:
        parts.append("a kernel" if n_kernels == 1 else f"an ensemble of {n_kernels} kernels")
    for member in ensemble.members:
        if isinstance(member, CentresMember):
            parts.append(f"a kernel on {len(member.centres)} made-up centres")
    return f"{' and '.join(parts) or 'a constant'} learnt from the table"


def _constraints(model: Any) -> dict[str, Any]:
    """Return those of a default model's loss and constraints that were given."""
    given = model.get_params()
    found = {name: given[name] for name in ("loss", "exposure") if given.get(name) is not None}
    if found.get("loss") == "tweedie":
        found["power"] = given["power"]
    elif found.get("loss") == "squared_error":
        del found["loss"]
    if (directions := given["monotonic_cst"]) is not None:
        pairs = directions.items() if isinstance(directions, dict) else enumerate(directions)
        signs = {str(column): sign for column, sign in pairs}
        for word, sign in (("increasing", 1), ("decreasing", -1)):
            if columns := [column for column in signs if signs[column] == sign]:
                found[word] = " and ".join(columns)
    return found


def _threshold_advice(model: Any, summary: dict[str, Any]) -> list[str]:
    class_scores = summary.get("class_scores", {})
    if len(class_scores) != 2 or model.decision_ or model.out_of_fold_proba_ is None:
        return []
    option = "--threshold f1" if hasattr(model, "origin_") else 'threshold="f1"'
    return [
        f"The model finds {each['recall']:.0%} of the rows of class {label!r}. To find more, at "
        f"the cost of false alarms, add {option}."
        for label, each in class_scores.items()
        if each["recall"] < _POOR_RECALL
    ]


def describe(model: Any, estimator: Any, preprocessor: Preprocessor | None) -> dict[str, Any]:
    """Return what there is to say about a model, given its fitted estimator and preprocessor."""
    is_table_model = hasattr(model, "validation_scheme_")
    origin = getattr(model, "origin_", None)
    fitted = estimator.model_
    is_imported = estimator.fitted_.is_imported
    is_ensemble = isinstance(fitted, Ensemble)
    task = "classification" if is_classifier(estimator) else "novelty detection"
    certificate = dataclasses.asdict(estimator.report_)
    del certificate["obstacle"]  # The reason gives it in words.
    summary: dict[str, Any] = {
        "model": type(estimator).__name__,
        "task": "regression" if is_regressor(estimator) else task,
        "targets": [target.name for target in origin.targets] if origin else [],
        "parameters": _parameters(model, estimator),
        "is_scaled": bool(preprocessor and getattr(model, "scale", True) and not is_ensemble),
        "n_features": fitted.width,
        "certificate": None if is_imported else certificate,
    }
    if is_classifier(estimator):
        summary["classes"] = estimator.classes_.tolist()
    if hasattr(fitted, "support"):
        summary["support_vectors"] = len(fitted.support)
        if not is_imported:
            summary["support_vector_share"] = len(fitted.support) / fitted.n_training_rows
    if is_table_model and not hasattr(model, "best_params_"):
        summary |= {"model": type(model).__name__, "method": _method(estimator, is_ensemble)}
        if is_ensemble:
            summary["parameters"] = _constraints(model)
        if hasattr(model, "compaction_"):
            summary["compaction"] = dataclasses.asdict(model.compaction_)
    if is_table_model:
        scoring = model.scoring_name if isinstance(model.scoring_name, str) else "score"
        summary |= {"scoring": scoring, "cv_score": model.validation_score_}
        summary["validation"] = model.validation_
        if scores := getattr(model, "validation_scores_", None):
            summary["validation_scores"] = scores
        if decision := model.decision_:
            summary["threshold"] = {
                "class": decision.positive_class,
                "probability": decision.threshold,
                "chosen_for": None if decision.score is None else model.threshold,
                "score": decision.score,
            }
    summary |= getattr(model, "_fit_summary", {})
    summary["notes"] = [*getattr(model, "notes_", []), *_threshold_advice(model, summary)]
    names = getattr(estimator, "feature_names_in_", [])
    columns = preprocessor.schema.columns if preprocessor else [NumberColumn(n) for n in names]
    uses = {str(column.name): column.describe() for column in columns}
    if origin and "left_out" in summary:
        uses |= {name: f"left out: {why}" for name, why in summary.pop("left_out").items()}
        uses |= dict.fromkeys(summary["targets"], "the target")
        uses = {name: uses[name] for name in origin.columns} | uses
    summary["columns"] = uses
    if is_table_model and preprocessor:
        summary |= column_use.describe(model, estimator, preprocessor, summary["targets"])
    return summary


def _model_rows(summary: dict[str, Any]) -> list[list[str]]:
    why = f" ({summary['why']})" if summary.get("why") else ""
    target = f" of {abridged(summary['targets'])}" if summary["targets"] else ""
    rows = [["model", f"{summary['model']}, for {summary['task']}{target}{why}"]]
    if "method" in summary:
        rows.append(["method", summary["method"]])
    if "classes" in summary:
        rows.append(["classes", f"{len(summary['classes'])}: {abridged(summary['classes'], 12)}"])
    if threshold := summary.get("threshold"):
        words = (
            f"{threshold['class']} where its probability is over {number(threshold['probability'])}"
        )
        if threshold["chosen_for"]:
            words += (
                f", for {threshold['chosen_for']} = {number(threshold['score'])} on held-out rows"
            )
        rows.append(["threshold", words])
    parameters = ", ".join(f"{name}={number(v)}" for name, v in summary["parameters"].items())
    if parameters:
        units = " (on standardised data)" if summary["is_scaled"] else ""
        rows.append(["parameters", parameters + units])
    if "support_vectors" in summary:
        share = summary.get("support_vector_share")
        of_rows = "" if share is None else f" ({share:.1%} of the rows)"
        rows.append(["support vectors", f"{summary['support_vectors']:,}{of_rows}"])
    if report := summary["certificate"]:
        # The certificate is of the equations, and says nothing of other models.
        verdict = f"stopped short: {report['reason']}"
        if report["converged"]:
            verdict = "the solver finished its equations, within its tolerance"
        rows.append(["certificate", f"{verdict}; gap {report['gap']:.1e}"])
    return rows


def _score_section(summary: dict[str, Any]) -> Section:
    scores = {summary["scoring"]: (summary["cv_score"], summary.get("baseline_score"))}
    others = {name: summary[name] for name in ("rmse", "mae") if name in summary}
    for name, score in (others | summary.get("validation_scores", {})).items():
        scores.setdefault(name, (score, summary.get(f"baseline_{name}")))
    rows = [
        [name, number(score), "" if baseline is None else number(baseline)]
        for name, (score, baseline) in scores.items()
    ]
    if any(row[2] for row in rows):
        guess = "the commonest class" if "classes" in summary else "a constant"
        rows.insert(0, ["", "model", f"baseline ({guess})"])
    how = f", on {summary['validation']}" if summary["validation"] else ""
    return f"Validation score{how}", rows


def sections(summary: dict[str, Any]) -> list[Section]:
    """Lay out a summary but for its notes."""
    columns = [list(pair) for pair in summary["columns"].items()]
    if len(columns) > _MAX_ROWS:  # The plain ones are the least worth listing.
        others = [row for row in columns if row[1] != "number"]
        columns = [*others, [f"{len(columns) - len(others):,} more", "number"]]
    parts = [("Columns", columns or [[f"{summary['n_features']:,} without names", "number"]])]
    if "rows" in summary:
        rows = summary["rows"]
        parts.append(("Rows", [[f"{rows['read']:,} read, {rows['used']:,} used"]]))
    parts.append(("Model", _model_rows(summary)))
    if "cv_score" in summary:
        parts.append(_score_section(summary))
    if "class_scores" in summary:
        parts.append(class_section(summary["class_scores"]))
    return parts + column_use.sections(summary)


def note_sections(notes: list[str]) -> list[Section]:
    """Return the section of notes, if there are any."""
    return [("Notes", [[note] for note in notes])] if notes else []
