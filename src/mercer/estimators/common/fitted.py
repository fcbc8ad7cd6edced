"""All that a fitted estimator holds beside its parameters."""

from dataclasses import dataclass

from mercer.formulations.formulation import AlphaChoice
from mercer.model.link import Link
from mercer.model.model import Model
from mercer.model.posterior import Evidence, Posterior
from mercer.runtime.arrays import Array
from mercer.solvers.report import Report


@dataclass(frozen=True)
class Fitted:
    """Read it from an estimator's ``fitted_``, and give it to another's ``restore``."""

    model: Model
    report: Report
    feature_names: Array | None = None
    """The names of the training columns, if they had any."""
    is_imported: bool = False
    """Whether it is from a LIBSVM or LIBLINEAR file, which has no certificate and no width."""

    has_flat_target: bool = True
    """Whether a regressor's y had one axis."""
    posterior: Posterior | None = None
    """The uncertainty of a Gaussian process, or of an exact least-squares model."""
    evidence: Evidence | None = None
    """A Gaussian process's marginal likelihood."""

    has_sparse_coef: bool = False
    """Whether a linear model's ``coef_`` is given as a sparse matrix."""

    classes: Array | None = None
    """A classifier's sorted labels."""
    class_weights: Array | None = None
    link: Link | None = None
    pair_rounds: Array | None = None
    """One against one: the solver's rounds on each pair of classes."""
    support_sizes: Array | None = None
    """One against one: how many of the model's vectors each class has."""

    choice: AlphaChoice | None = None
    """The alpha of an estimator that chooses its own."""
