"""Warnings of where an exported model would predict otherwise. Each is empty if it would not."""

from dataclasses import replace
from typing import Any

from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing
from mercer.tables.preprocessor import Preprocessor
from mercer.tables.schema.category_column import CategoryColumn

_MAX_COMPARED_ROWS = 5000


def vote_warning(estimator: Any) -> str:
    """Return a warning if LIBSVM's vote changes the labels of the model's support vectors."""
    link = estimator.fitted_.link
    model = estimator.model_
    if link is None or link.file_order or not len(model.support):
        return ""
    if link.sigmoids is not None:
        cause = "LIBSVM predicts by a vote, and this model by its probabilities"
        advice = "svm-predict -b 1 follows the probabilities, and so does ONNX."
    elif estimator.break_ties and len(link.is_present) > 2:
        cause = "LIBSVM gives a tied vote to the first class, and this model to the top score"
        advice = "ONNX keeps every label."
    else:
        return ""
    if model.kernel.is_precomputed:
        return f"{cause}, so the export can change labels. {advice}"
    rows = model.vectors[:: 1 + len(model.support) // _MAX_COMPARED_ROWS]
    with computing():
        scores = model.predict(rows, Resources(estimator.n_jobs))
    vote = replace(link, file_order=tuple(range(len(link.is_present))))
    is_changed = vote.classes(scores) != link.classes(scores, estimator.break_ties)
    if not is_changed.any():
        return ""
    return (
        f"{cause}, so the export changes {is_changed.mean():.2%} of the labels of the model's "
        f"{len(model.support):,} support vectors. {advice}"
    )


def lower_bound_warning(model: Any, preprocessor: Preprocessor | None) -> str:
    """Return a warning if predictions are clipped at 0, which of the exports only ONNX does."""
    if preprocessor is None or preprocessor.lower_bounds is None:
        return ""
    cause = "This model predicts nothing under 0, and the export does"
    advice = "Raise its predictions to 0, or export to ONNX."
    if not hasattr(model, "out_of_fold_"):
        return f"{cause}. {advice}"
    is_changed = model.out_of_fold_ <= 0
    if not is_changed.any():
        return ""
    return f"{cause}, which changes {is_changed.mean():.2%} of the held-out predictions. {advice}"


def spelling_warning(preprocessor: Preprocessor | None) -> str:
    """Return a warning that names the columns whose spellings an ONNX graph cannot list."""
    columns = preprocessor.schema.columns if preprocessor else ()
    categorical = [each for each in columns if isinstance(each, CategoryColumn)]
    names = [each.name for each in categorical if each.categories and each.spellings is None]
    if not names:
        return ""
    return (
        f"A model in format 1 does not list how training spelled the categories of {names}. "
        "The graph ignores case and spacing, but misses ligatures, superscripts and full-width "
        "letters: give it such text in Unicode's form NFKC, or fit the model again."
    )
