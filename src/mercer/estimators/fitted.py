"""All that a fitted estimator holds beside its parameters."""

from dataclasses import dataclass
from typing import Any

from mercer.model.link import Link
from mercer.runtime.arrays import Floats, Indices
from mercer.solvers.report import Report


@dataclass(frozen=True)
class Fitted:
    """Read it from an estimator's ``fitted_``, and give it to another's ``restore``."""

    model: Any
    """A ``LinearModel`` or a ``KernelModel``."""
    report: Report
    feature_names: Any = None
    """The names of the training columns, if they had any."""
    is_imported: bool = False
    """Whether it is from a LIBSVM or LIBLINEAR file, which has no certificate and no width."""

    has_flat_target: bool = True
    """Whether a regressor's y had one axis."""

    classes: Any = None
    """A classifier's sorted labels."""
    class_weights: Floats | None = None
    link: Link | None = None
    pair_rounds: Indices | None = None
    """One against one: the solver's rounds on each pair of classes."""
    support_sizes: Indices | None = None
    """One against one: how many of the model's vectors each class has."""
