"""All that a fitted estimator holds beside its parameters."""

from dataclasses import dataclass

import numpy as np

from mercer.model.link import Link
from mercer.model.model import Model
from mercer.solvers.report import Report


@dataclass(frozen=True)
class Fitted:
    """Read it from an estimator's ``fitted_``, and give it to another's ``restore``."""

    model: Model
    report: Report
    feature_names: np.ndarray | None = None
    """The names of the training columns, if they had any."""
    is_imported: bool = False
    """Whether it is from a LIBSVM or LIBLINEAR file, which has no certificate and no width."""

    has_flat_target: bool = True
    """Whether a regressor's y had one axis."""

    classes: np.ndarray | None = None
    """A classifier's sorted labels."""
    class_weights: np.ndarray | None = None
    link: Link | None = None
    pair_rounds: np.ndarray | None = None
    """One against one: the solver's rounds on each pair of classes."""
    support_sizes: np.ndarray | None = None
    """One against one: how many of the model's vectors each class has."""
