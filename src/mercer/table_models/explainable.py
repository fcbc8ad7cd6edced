"""A fitted table model's account of itself, and of its predictions."""

from abc import ABC, abstractmethod
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.utils import get_tags

from mercer.inspection.background import background_of, raw_background_of, sampled_rows
from mercer.inspection.explanations import (
    Explainer,
    Explanation,
    PipelineExplainer,
    has_linear_scores,
)
from mercer.inspection.scores import held_out_summary
from mercer.inspection.sections import as_text
from mercer.inspection.summary import describe, note_sections, sections
from mercer.runtime.arrays import Indices, Rows
from mercer.runtime.cluster import is_distributed
from mercer.table_models.pipeline import TablePipeline
from mercer.tables.dataset import Dataset
from mercer.tables.wrapped import take_rows
from mercer.uncertainty.neighbours import Neighbourhood

_EXPLAINERS: WeakKeyDictionary[TablePipeline, Explainer] = WeakKeyDictionary()
"""Each takes some thousands of predictions to set up. Kept here, none is pickled or copied."""


class Explainable(ABC):
    """A subclass's ``fit`` ends with ``_fit_explanations``."""

    neighbourhood_: Neighbourhood | None
    _fit_summary: dict[str, Any]
    """The part of the summary that only the training rows can tell."""
    _background: Any
    """Made-up rows, as the estimator takes them, or raw if a Pipeline's steps come first."""

    @property
    @abstractmethod
    def _fitted(self) -> TablePipeline:
        """The fitted estimator and its preprocessor."""

    def _fit_explanations(self, dataset: Dataset, held_out: Indices) -> None:
        """Keep what ``summary`` and ``explain`` need of the training rows."""
        held_out = held_out[dataset.weights[held_out] > 0]
        counts = {"read": len(dataset.y) + dataset.n_left_out, "used": len(dataset.y)}
        scores = held_out_summary(self, dataset.y[held_out], dataset.weights[held_out])
        self._fit_summary = scores | ({} if dataset.all_rows else {"rows": counts})
        self._background = None
        if get_tags(self._fitted.estimator_).input_tags.pairwise:
            return
        preprocessor, rows = (
            self._fitted.preprocessor_,
            sampled_rows(dataset.encoded, dataset.weights),
        )
        X, weights = take_rows(dataset.encoded, rows), dataset.weights[rows]
        if preprocessor.steps is None:
            X, groups = preprocessor.for_training(X), dataset.dependence.subset(rows).given_groups
            self._background = background_of(X, weights, preprocessor.schema, groups)
        else:
            self._background = raw_background_of(X, weights)

    def _held_rows(self) -> Rows:
        """Return what a model from a file of format 1 or 2 has in place of its training rows."""
        estimator, scaling = self._fitted.estimator_, self._fitted.preprocessor_.features
        model = estimator.model_
        if has_linear_scores(model) and scaling is not None:
            return scaling.apply(scaling.fill[None])  # The mean row.
        if self.neighbourhood_ is not None and not hasattr(model, "members"):
            return self.neighbourhood_.centres
        if not hasattr(model, "vectors") or not model.vectors.shape[0]:
            raise ValueError(
                "This model was saved by an earlier Mercer, which kept no rows for explain to "
                "compare with. Fit it again."
            )
        return model.vectors[:, : model.width]

    def _new_explainer(self) -> Explainer:
        estimator, preprocessor = self._fitted.estimator_, self._fitted.preprocessor_
        if get_tags(estimator).input_tags.pairwise:
            raise ValueError("explain needs the rows' features, not a precomputed kernel.")
        background = self._background
        if background is None:
            X = self._held_rows()
            X = X[sampled_rows(X, np.ones(X.shape[0]))].astype(float)
            background = background_of(X, np.ones(X.shape[0]), preprocessor.schema)
        kind = Explainer if preprocessor.steps is None else PipelineExplainer
        return kind(estimator, preprocessor, background)

    def summary(self) -> str:
        """Return what ``mercer fit`` prints: the columns, the model, its scores and its notes."""
        facts = describe(self, self._fitted.estimator_, self._fitted.preprocessor_)
        return as_text(sections(facts) + note_sections(facts["notes"]))

    def explain(self, X: Any) -> Explanation:
        """Return the Shapley value of each of the user's columns, for each row of X.

        A row's values and base value add up to its prediction: in the target's units, or for a
        classifier in log-odds. They are relative to made-up rows like the training rows. Linear
        and additive parts are exact, and the rest is sampled, with the same result every time.
        """
        if is_distributed(X):
            raise ValueError("explain needs local rows. Call compute() first.")
        if self._fitted not in _EXPLAINERS:
            _EXPLAINERS[self._fitted] = self._new_explainer()
        return _EXPLAINERS[self._fitted](X)
