"""C = inf: the widest margin that no row is inside. Weights then only say which rows count.

That is the plane midway between the nearest points of the two classes' convex hulls. Finding them
is nu-SVC with so small a nu that no coefficient meets its bound, and it stays bounded when the
hulls overlap. In regression, C = inf is the flattest function whose tube holds every row.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from mercer.formulations.formulation import Fit, Formulation, Settings, TargetFormulation
from mercer.formulations.kernel_setup import KernelSetup
from mercer.formulations.multiclass.class_pairs import class_pairs
from mercer.formulations.multiclass.paired_hinge import PairedHinge
from mercer.formulations.primal_fitter import PrimalFitter
from mercer.formulations.support_vectors import SupportVectors
from mercer.formulations.training import TrainingSet
from mercer.kernels import Linear
from mercer.kernels.grams.gram import Gram
from mercer.kernels.grams.operators import canonical
from mercer.kernels.kernel import Kernel
from mercer.model.kernel_model import KernelModel
from mercer.runtime.arrays import Floats, Rows
from mercer.solvers.box.nu import solve_nu_pair
from mercer.solvers.box.smo import BlockSMO
from mercer.solvers.piecewise_losses import tube
from mercer.solvers.report import NOTHING_TO_SOLVE, Obstacle, Solution

# nu-SVC's tol bounds a tenth of the margins' error, and the relative gap is about twice that.
_NU_TOL_SHARE = 0.02
# Multiples of the C at which one row could move its own prediction across the targets' range.
_TUBE_COSTS = (1e2, 1e4, 1e6, 1e8, 1e10, 1e12)
_NEEDS_EXACT = "C=inf needs an exact model. Use a finite C, or n_centers=None."


def _unit_weight(gram: Gram) -> float:
    """Return a weight for every row that makes the scores of order 1, in any units."""
    return 1 / (float(np.abs(gram.diagonal).mean()) or 1.0)


def _inseparable(what: str, remedy: str) -> ValueError:
    return ValueError(
        f"C=inf asks for a hard margin, but no plane separates {what} by more than rounding. "
        f"Use a finite C{remedy}."
    )


@dataclass(frozen=True)
class PairedHardMargin(Formulation):
    """The one-vs-one hard margin, with a kernel. Exact only."""

    has_probabilities: bool = False

    products_per_fit = 3

    def fit_on_centres(self, training: TrainingSet, kernel: Kernel, settings: Settings) -> Fit:
        raise ValueError(_NEEDS_EXACT)

    def fit_exact(self, training: TrainingSet, setup: KernelSetup, settings: Settings) -> Fit:
        counted = replace(training, weights=np.sign(training.weights) * _unit_weight(setup.gram))
        nearest = PairedHinge(nu=1 / len(setup.kept)).fit_exact(
            counted, setup, replace(settings, tol=_NU_TOL_SHARE * settings.tol, earlier=None)
        )
        assert isinstance(nearest.model, KernelModel)
        totals = np.abs(nearest.model.coef_by_score()).sum(axis=1)
        classes = training.classes
        for pair, total in zip(class_pairs(len(classes)), totals, strict=True):
            if not total and pair.uncontested_score(classes.is_present) is None:
                first, second = classes.labels[sorted(pair)].tolist()
                raise _inseparable(f"classes {first!r} and {second!r}", ", or a richer kernel")
        if not nearest.report.converged:
            return nearest
        # No coefficient comes near this C, with these rows or with a fold of them.
        C = 2 * (totals.max() or 1.0) / training.weights[setup.kept].min()
        soft = PairedHinge(C, has_probabilities=self.has_probabilities)
        return soft.fit_exact(training, setup, replace(settings, earlier=nearest.model))


@dataclass(frozen=True)
class HardTube(Formulation):
    """Minimise |w|^2 / 2 with |f(x) - y| <= epsilon on every row. Exact only.

    C is raised until no coefficient meets its bound, and then an infinite one changes nothing.
    """

    epsilon: float

    products_per_fit = 3

    def fit_on_centres(self, training: TrainingSet, kernel: Kernel, settings: Settings) -> Fit:
        raise ValueError(_NEEDS_EXACT)

    def fit_exact(self, training: TrainingSet, setup: KernelSetup, settings: Settings) -> Fit:
        unit = (np.ptp(training.y[:, setup.kept], axis=1).max() or 1.0) * _unit_weight(setup.gram)
        for C in unit * np.array(_TUBE_COSTS):
            counted = replace(training, weights=np.sign(training.weights), advice=[])
            with training.resources.borrowed():
                fit = SupportVectors(tube(self.epsilon), C).fit_exact(counted, setup, settings)
            if np.abs(fit.model.coef).max(initial=0) < C:
                break
            if fit.report.obstacle or unit * _TUBE_COSTS[-1] == C:
                raise ValueError(
                    f"C=inf asks for a tube that holds every row, but at epsilon={self.epsilon:g} "
                    "none was found within float64's precision. Use a finite C, a larger epsilon, "
                    "or a richer kernel."
                )
            if not fit.report.converged:  # At a limit on time or rounds.
                break
            settings = replace(settings, earlier=fit.model)
        training.advice += counted.advice
        return fit


class HardMargin(TargetFormulation):
    """Minimise |w|^2 / 2 with sign * score >= 1 on every row, for each row of signs. Linear."""

    def solve_primal(
        self, fitter: PrimalFitter, settings: Settings, guess: Solution | None
    ) -> Solution:
        training = fitter.training
        kept = training.weights.nonzero()[0]
        X = canonical(training.X[kept])
        labels = training.classes.labels[training.classes.scored].tolist()
        solutions = [
            _widest_plane(fitter, X, signs[kept], label)
            for signs, label in zip(training.y, labels, strict=True)
        ]
        return Solution.stacked(solutions)


def _widest_plane(fitter: PrimalFitter, X: Rows, signs: Floats, label: object) -> Solution:
    width = X.shape[1]
    penalty = fitter.intercept_penalty
    is_sparse = sparse.issparse(X)
    centre = np.zeros(width + 1)
    if penalty == 0 and not np.ptp(signs):
        return Solution(np.zeros((1, width)), signs[:1], NOTHING_TO_SOLVE)
    if penalty == 0 and not is_sparse:
        centre[:-1] = X.mean(axis=0)
        X = X - centre[:-1]
    constant = penalty**-0.5 if penalty else 0.0
    column = np.full((len(signs), 1), constant)
    X = canonical(sparse.hstack([X, column]) if is_sparse else np.hstack([X, column]))
    if penalty != 0:  # With each row's mirror image in the other class, the plane meets the origin.
        X = sparse.vstack([X, -X], format="csr") if is_sparse else np.vstack([X, -X])
        signs = np.concatenate([signs, -signs])
    positives_first = np.argsort(-signs, kind="stable")
    X = X[positives_first]
    signs = signs[positives_first]

    training = fitter.training
    gram = Linear().gram(X, training.resources.for_one_task())
    solver = BlockSMO(gram, training.monitor)
    weights = np.full(len(signs), _unit_weight(gram))
    tol = _NU_TOL_SHARE * fitter.tol
    point, report = solve_nu_pair(solver, signs, weights, 1 / len(signs), tol, None)
    beta = point.checked_beta
    if not beta.any():
        raise _inseparable(f"class {label!r} from the rest", "")

    # The plane is scaled until the nearest rows are at -1 and +1, so that it is feasible.
    normal = beta @ X
    scores = X @ normal
    low, high = scores[signs < 0].max(), scores[signs > 0].min()
    margin = (high - low) / 2 if high > low else 1.0
    coef = normal / margin
    objective = float(coef @ coef / 2)
    dual = np.abs(beta).sum() ** 2 / (2 * normal @ normal)
    gap = max(0.0, float(1 - dual / objective)) if high > low else np.inf
    intercept = coef[-1] * constant
    if penalty == 0:
        intercept = -(high + low) / 2 / margin - coef @ centre
    report = replace(report, gap=gap, objective=objective)
    if report.converged:
        report = report.with_reason(Obstacle.ROUNDING)
    return Solution(coef[None, :-1], np.array([intercept]), report.at_tolerance(fitter.tol))
