"""C-SVC and nu-SVC: a problem for each pair of classes, and their joint model.

The solvers see the rows grouped by class, and in each pair the earlier class as +1, as LIBSVM does.
With only two classes the model's score is for the later, so the solution is then negated.
"""

from dataclasses import dataclass
from decimal import ROUND_DOWN, Context
from typing import Any

import numpy as np

from mercer.formulations.kernel_setup import KernelSetup, kernel_model
from mercer.formulations.multiclass.class_pairs import ClassPair, ascending_pairs
from mercer.formulations.support_vectors import linear_start
from mercer.formulations.training import TrainingSet
from mercer.kernels.costs import WORTH_STORING_NS
from mercer.kernels.grams.gram import SubsetGram
from mercer.model.kernel_model import KernelModel
from mercer.runtime.arrays import Floats, Indices
from mercer.solvers.box.nu import solve_nu_pair
from mercer.solvers.box.problem import BoxProblem
from mercer.solvers.box.smo import BlockSMO
from mercer.solvers.box.smo_folds import held_out_scores
from mercer.solvers.box.smo_pairs import solve_small_pairs
from mercer.solvers.piecewise_losses import HINGE
from mercer.solvers.report import NOTHING_TO_SOLVE, Report
from mercer.solvers.sigmoid import fit_sigmoid

# A pair this large keeps all threads busy by itself. Smaller ones are solved in parallel.
_LARGE_PAIR_ROWS = 6000


@dataclass(frozen=True)
class PairsFit:
    """The result of a one-vs-one fit. Each array has an entry for each pair of classes."""

    model: KernelModel
    report: Report
    sigmoids: Floats | None
    rounds: Floats
    objectives: Floats


def largest_feasible_nu(totals: Floats) -> float:
    """Return the largest nu that every pair of classes allows, given each class's weight."""
    lightest = totals[totals > 0].min()
    return 2 * lightest / (lightest + totals.max())


def _check_nu(nu: float, totals: Floats, labels: Any) -> None:
    largest = largest_feasible_nu(totals)
    if nu > largest * (1 + 1e-12):
        light = np.where(totals > 0, totals, np.inf).argmin()
        heavy = totals.argmax()
        limit = Context(prec=4, rounding=ROUND_DOWN).create_decimal(str(largest)).normalize()
        raise ValueError(
            f"nu={nu} is infeasible: class {labels[light]} has a weight of {totals[light]:g} and "
            f"class {labels[heavy]} of {totals[heavy]:g}, so nu must be in (0, {limit:g}]."
        )


def fit_pairs(
    training: TrainingSet,
    setup: KernelSetup,
    labels: Any,
    C: float,
    nu: float,
    tol: float,
    ranks: Floats | None = None,
    guesses: Floats | None = None,
) -> PairsFit:
    """Fit nu-SVC if ``nu`` is not 0. With ``ranks``, which shuffle the rows, also fit sigmoids."""
    _check_nu(nu, np.bincount(training.y, training.weights), labels)
    return _Pairs(training, setup, len(labels), C, float(nu), float(tol), ranks, guesses).fit()


def model_of_pairs(
    setup: KernelSetup, order: Indices, codes: Indices, coef: Floats, intercepts: Floats
) -> KernelModel:
    """Return the model of all pairs, whose solvers saw the setup's rows in ``order``."""
    n_classes = len(coef) + 1
    sign = -1.0 if n_classes == 2 else 1.0
    vectors = np.flatnonzero(coef.any(axis=0))
    return kernel_model(
        setup.kernel,
        setup.X,
        support=setup.kept[order[vectors]],
        coef=sign * coef.take(vectors, axis=1),
        intercept=sign * intercepts,
        class_sizes=tuple(np.bincount(codes[vectors], minlength=n_classes).tolist()),
    )


class _Pairs:
    """Solves the small pairs together, and then each that is left, into one ``SmallPairs``."""

    def __init__(
        self,
        training: TrainingSet,
        setup: KernelSetup,
        n_classes: int,
        C: float,
        nu: float,
        tol: float,
        ranks: Floats | None,
        guesses: Floats | None,
    ) -> None:
        self._training = training
        self._setup = setup
        self._C = C
        self._nu = nu
        self._tol = tol
        self._has_guesses = guesses is not None
        self._pairs = ascending_pairs(n_classes)
        self._sign = -1.0 if n_classes == 2 else 1.0
        self._order = np.argsort(training.y[setup.kept], kind="stable")
        self._codes = training.y[setup.kept[self._order]]
        self._weights = training.weights[setup.kept[self._order]]
        self._ranks = None if ranks is None else ranks[self._order]
        self._sizes = np.bincount(self._codes, minlength=n_classes)
        self._members = np.split(np.arange(len(self._order)), self._sizes.cumsum()[:-1])
        coef = np.zeros((n_classes - 1, len(self._order)))
        if guesses is not None:
            coef[:] = self._sign * guesses[:, self._order]
        self._keeps_entries = setup.gram.entry_ns >= WORTH_STORING_NS
        self._fits = solve_small_pairs(
            setup.gram,
            points=self._order,
            sizes=self._sizes,
            weights=C * self._weights,
            nu=nu,
            tol=tol,
            monitor=training.monitor,
            coef=coef,
            ranks=self._ranks,
            keeps_entries=self._keeps_entries,
        )

    def fit(self) -> PairsFit:
        fits, setup = self._fits, self._setup
        reports = self._solve_remaining()
        model = model_of_pairs(setup, self._order, self._codes, fits.coef, fits.intercepts)
        sigmoids = None
        if self._ranks is not None:
            sigmoids = np.array([self._sigmoid(pair) for pair in self._pairs])
        return PairsFit(
            model,
            Report.combined(reports + fits.reports, len(self._pairs)),
            sigmoids=sigmoids,
            rounds=np.maximum(fits.rounds, 1).astype(np.int32),
            objectives=fits.objectives,
        )

    def _solve_remaining(self) -> list[Report]:
        left = np.flatnonzero(~self._fits.is_solved).tolist()
        n_entries = sum(self._n_rows(self._pairs[index]) ** 2 for index in left)
        if self._keeps_entries and n_entries > len(self._order) ** 2:
            self._setup = self._setup.stored(may_be_float32=True)
        in_parallel = [index for index in left if self._shares_threads(self._pairs[index])]
        reports = self._training.resources.map(self._solve, in_parallel)
        return reports + [self._solve(index) for index in sorted(set(left) - set(in_parallel))]

    def _n_rows(self, pair: ClassPair) -> int:
        return int(self._sizes[pair.first] + self._sizes[pair.second])

    def _shares_threads(self, pair: ClassPair) -> bool:
        is_small = self._n_rows(pair) <= _LARGE_PAIR_ROWS
        return is_small and len(self._pairs) > 1 and self._setup.gram.is_thread_safe

    def _places(self, pair: ClassPair) -> tuple[Indices, Indices]:
        """Return where the pair's rows are in LIBSVM's layout of coefficients."""
        rows = np.concatenate([self._members[pair.first], self._members[pair.second]])
        return np.where(self._codes[rows] == pair.first, pair.second - 1, pair.first), rows

    def _solve(self, index: int) -> Report:
        fits, pair, training = self._fits, self._pairs[index], self._training
        places = self._places(pair)
        constant = pair.uncontested_score(self._sizes > 0)
        if constant is not None:
            fits.coef[places] = 0
            fits.intercepts[index] = constant
            return NOTHING_TO_SOLVE

        rows = places[1]
        signs, loss_weights = pair.signs(self._codes[rows]), self._C * self._weights[rows]
        gram = SubsetGram(self._setup.gram, self._order[rows], training.resources.for_one_task())
        solver = BlockSMO(gram, training.monitor)
        guess = None
        if not self._has_guesses and not self._nu:
            guess = linear_start(training, self._setup, self._order[rows], signs, HINGE, self._C)
        if guess is None and fits.coef[places].any():
            guess = fits.coef[places]
        if self._nu:
            point, report = solve_nu_pair(solver, signs, loss_weights, self._nu, self._tol, guess)
        else:
            point, report = solver.solve(BoxProblem.hinge(signs, loss_weights), self._tol, guess)
        fits.coef[places] = point.checked_beta
        fits.intercepts[index] = point.intercept
        fits.rounds[index] = report.n_iter
        fits.objectives[index] = report.objective
        if self._ranks is not None:
            fits.scores[places] = held_out_scores(solver, point, self._ranks[rows])
        return report

    def _sigmoid(self, pair: ClassPair) -> tuple[float, float]:
        if pair.uncontested_score(self._sizes > 0) is not None:
            return 0.0, 0.0
        places = self._places(pair)
        rows = places[1]
        return fit_sigmoid(
            scores=self._sign * self._fits.scores[places],
            is_positive=self._sign * pair.signs(self._codes[rows]) > 0,
            weights=self._weights[rows],
            n_classes=len(self._sizes),
        )
