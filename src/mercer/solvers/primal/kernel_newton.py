"""Newton's method for a smooth loss on an exact kernel.

Split K = G'G + R. The model is then linear in the columns of G, with weights c, plus a kernel
machine on R, with coefficients a. ``Newton`` has all that the first part needs, preconditioner
included. R is small, so the second part needs none, and costs one kernel product a step.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import solve_triangular

from mercer.kernels.costs import product_ns
from mercer.kernels.designs.design import FactorDesign
from mercer.kernels.designs.factor import PivotedCholesky
from mercer.kernels.grams.gram import Gram
from mercer.kernels.grams.stored_gram import stored
from mercer.runtime.arrays import Floats
from mercer.runtime.monitor import Monitor
from mercer.solvers.losses import Loss
from mercer.solvers.primal.costs import growing_pays_for_logistic
from mercer.solvers.primal.newton import Newton
from mercer.solvers.primal.row_blocks import Block, RowBlocks
from mercer.solvers.report import Obstacle, Report, Solution, StopReason
from mercer.solvers.ridge.woodbury import expand, project

_VECTORS_PER_SCORE = 30
# The factor alone is fitted first, to this gap: its steps cost no kernel products.
_FACTOR_TOL = 0.01
# Float32's rounding is cleared from the scores when the gap first falls under this.
_REFRESH_GAP = 0.01
_NULL_SHARE = 1e-3
_IDLE_STEPS = 6
_MAX_STEPS = 300


def _grown_factor(gram: Gram, weights: Floats, n_scores: int, monitor: Monitor) -> PivotedCholesky:
    factor = PivotedCholesky(gram, weights / (4 * n_scores), share=0.6)
    step_ns = product_ns(gram.shape[0], n_scores, gram.product_ns, gram.float32_speedup)
    factor.grow_while(
        lambda: growing_pays_for_logistic(factor, n_scores, step_ns) and not monitor.limit_reached,
        error_aim=0.3,
    )
    if factor.is_indefinite:
        raise ValueError("Kernel logistic regression needs a positive semi-definite kernel.")
    return factor


def solve_kernel_newton(
    gram: Gram,
    targets: Floats,
    weights: Floats,
    loss: Loss,
    has_intercept: bool,
    tol: float,
    monitor: Monitor,
    guess: Solution | None = None,
) -> Solution:
    """Minimise |w|^2 / 2 + sum weights * loss. The gap is |beta + loss'| / |loss'|."""
    resources = gram.resources
    monitor = monitor.for_problem(tol)
    intercept_penalty = 0.0 if has_intercept else None
    resources.take(8 * _VECTORS_PER_SCORE * targets.size, f"Fitting {gram.shape[0]:,} rows")
    gram = stored(gram)
    factor = _grown_factor(gram, weights, len(targets), monitor)
    rows = RowBlocks(FactorDesign(factor), targets, weights, resources)
    newton = _KernelNewton(rows, loss, intercept_penalty, gram, factor)
    if guess is not None:
        newton.rebase(guess.coef, guess.intercept)
    if guess is None or newton.gap > 0.1:
        start = Newton(rows, loss, 1.0, intercept_penalty)
        start.move_to(start.coef)
        start.minimise(_FACTOR_TOL, monitor.for_subtask())
        newton.adopt(start)
    reason = newton.finish(tol, monitor)
    report = Report.from_monitor(monitor, "newton", newton.gap, newton.objective, reason)
    return Solution(newton.a, newton.coef[:, -1].copy(), report)


class _KernelNewton(Newton):
    """Newton's method on the weights of G and the coefficients on R together."""

    _energy_share = 0.3

    def __init__(
        self,
        rows: RowBlocks,
        loss: Loss,
        intercept_penalty: float | None,
        gram: Gram,
        factor: PivotedCholesky,
    ) -> None:
        super().__init__(rows, loss, 1.0, intercept_penalty)
        self._gram = gram
        self._factor = factor.rows
        self._pivots = factor.pivots
        self.a = np.zeros(rows.shape)
        """The coefficients on R."""
        self._rest = np.zeros(rows.shape)
        """R times them."""
        self._weights = self.rows.gathered("weights")
        # A coefficient is at most its weight, and the scores must stay good to three digits.
        noise = gram.float32_error * np.abs(gram.diagonal).max() * self._weights.max()
        is_safe = gram.float32_speedup > 1 and noise < 1e-3
        self._dtype: DTypeLike = np.float32 if is_safe else np.float64
        self._is_plain = False
        """Whether the model is just K a: the only form that can be returned."""

    def _on_blocks(self, function: Callable[[Block], Floats]) -> list[Floats]:
        return self.rows.resources.map(function, self.rows.blocks)

    def _project(self, vectors: Floats) -> Floats:
        return project(self._factor, vectors, self.rows.resources)

    def _expand(self, coef: Floats) -> Floats:
        """Return the scores of weights on G followed by an intercept."""
        return expand(self._factor, coef[:, :-1], self.rows.resources) + coef[:, -1:]

    def _remainder(self, vectors: Floats, dtype: DTypeLike) -> Floats:
        """Return R times the vectors."""
        everything = self._gram.everything
        size = np.abs(vectors).max() or 1.0
        product = size * self._gram.matvec(vectors / size, everything, everything, dtype)
        return product - expand(self._factor, self._project(vectors), self.rows.resources)

    def _rescore(self) -> None:
        scores = self._expand(self.coef) + self._rest

        def rescore(block: Block) -> Floats:
            block.scores = np.ascontiguousarray(scores[:, block.part])
            return self.loss.differentiate(block, 0.0)

        self._on_blocks(rescore)

    def _refresh(self) -> None:
        """Recompute R a with float64 kernels, and the scores with it."""
        self._rest = self._remainder(self.a, np.float64)
        self._rescore()

    def _curve(self, change: Floats) -> Floats:
        return np.hstack(
            self._on_blocks(lambda b: self.loss.curve(b, change[:, b.part], slice(None)))
        )

    def _relative(self, vectors: Floats) -> float:
        beta = self.rows.gathered("beta")
        return math.sqrt(
            (vectors**2 / self._weights).sum() / ((beta**2 / self._weights).sum() + 1e-300)
        )

    def adopt(self, start: Newton) -> None:
        """Start from a fit to the factor alone."""
        self.coef = start.coef
        self.hessian = start.hessian
        self._is_plain = False
        self.a = np.zeros(self.rows.shape)
        self._rest = np.zeros(self.rows.shape)
        self.gap = math.inf

    def rebase(self, beta: Floats, intercept: Floats) -> None:
        """Move to the model K beta + intercept, and measure it with float64 kernels."""
        self.a = beta
        self._rest = self._remainder(beta, np.float64)
        self._is_plain = True
        self.coef = np.column_stack([self._project(beta), intercept]) * self._is_free
        self._rescore()
        self.measure()
        self.objective += float(np.vdot(self.a, self._rest)) / 2
        self.gap = self._gap_of(self.a - self.rows.gathered("beta"))

    def _own_coefficients(self) -> Floats:
        """Return the model as K times coefficients. G is a combination of K's pivot rows."""
        extra = self.coef[:, :-1] - self._project(self.a)
        coef = self.a.copy()
        coef[:, self._pivots] += solve_triangular(self._factor[:, self._pivots], extra.T).T
        return coef

    def _gap_of(self, residual: Floats) -> float:
        imbalance = np.abs(self.gradient[:, -1]).sum() / (
            np.abs(self.rows.gathered("beta")).sum() + 1e-300
        )
        return max(self._relative(residual), float(imbalance))

    def finish(self, tol: float, monitor: Monitor) -> StopReason:
        """Step until the plain model is within ``tol``; return any reason for stopping short."""
        is_fresh = was_reset = False
        best = math.inf
        idle = 0
        while not (self._is_plain and self.gap <= tol):
            self.measure()
            beta = self.rows.gathered("beta")
            residual = self.a - beta
            image = self._remainder(residual, self._dtype)
            is_null = self._relative(self._curve(image)) < _NULL_SHARE * self._relative(residual)
            if is_null and not was_reset:
                # R barely sees this residual, so conjugate gradients would work on rounding.
                self.a = beta
                self._refresh()
                self._is_plain = False
                was_reset = True
                continue
            was_reset = False
            # Taking beta as the coefficients would move the scores by this, and leave this gap.
            shift = expand(self._factor, self.gradient[:, :-1], self.rows.resources) + image
            gap = self._gap_of(self._curve(shift))
            is_near = np.abs(shift).max() < 0.1  # Farther off, that estimate means nothing.
            idle = 0 if gap < best / 2 or not is_near else idle + 1
            best = min(best, gap)
            if idle > 1 and self._dtype == np.float32:  # It is float32's rounding that is felt.
                self._dtype = np.float64
                self._refresh()
                idle = 0
                continue
            reason = monitor.limit_reached
            if not reason and (idle > _IDLE_STEPS or monitor.n_iter > _MAX_STEPS):
                reason = Obstacle.ROUNDING
            if (is_near and gap < tol / 2) or reason:
                own = self._own_coefficients()
                intercept = self.coef[:, -1]
                if is_near:
                    self.rebase(beta, intercept)
                if not is_near or self.gap > tol:  # A large C magnifies beta's rounding.
                    self.rebase(own, intercept)
                if reason or self.gap <= tol:
                    return reason if self.gap > tol else ""
                self._dtype = np.float64
                idle += 1
                continue
            forcing = min(0.1, max(0.3 * tol / (gap + 1e-300), min(gap, 0.01)))
            self._kernel_step(residual, image, forcing, monitor)
            monitor.advance(gap)
            if gap < _REFRESH_GAP and not is_fresh and self._dtype == np.float32:
                self._refresh()
                is_fresh = True
        return ""

    def _kernel_step(self, residual: Floats, image: Floats, share: float, monitor: Monitor) -> None:
        """Take one step.

        A direction is (c, intercept, R a, a), and a gradient is paired with its first three.
        """
        inverse, _ = self.hessian.prepare()
        edges = [self.coef.shape[1], self.coef.shape[1] + residual.shape[1]]
        known = [-image]  # The first product with R is at hand.

        def apply(direction: Floats) -> Floats:
            coef, rest, a = np.hsplit(direction, edges)
            curved = self._curve(self._expand(coef) + rest)
            sums = np.column_stack([self._project(curved), curved.sum(axis=1)])
            return np.hstack([(self._penalty * coef + sums) * self._is_free, a + curved, 0 * a])

        def precondition(gradient: Floats) -> Floats:
            on_factor, on_rest, _ = np.hsplit(gradient, edges)
            rest = known.pop() if known else self._remainder(on_rest, self._dtype)
            return np.hstack([inverse(on_factor), rest, on_rest])

        gradient = np.hstack([self.gradient, residual, 0 * residual])
        direction = self._solve(apply, precondition, gradient, share, 200, monitor)
        coef, rest, a = np.hsplit(direction, edges)
        change = self._expand(coef) + rest

        def begin(block: Block) -> Floats:
            block.change = np.ascontiguousarray(change[:, block.part])
            return self.loss.differentiate(block, 1.0)

        penalised = self._penalty * coef
        length = self._search(
            float(np.vdot(gradient, direction)),
            penalty_slope=float(np.vdot(penalised, self.coef) + np.vdot(rest, self.a)),
            penalty_curvature=float(np.vdot(penalised, coef) + np.vdot(rest, a)),
            at_one=np.sum(self._on_blocks(begin), axis=0),
        )
        self.coef = self.coef + length * coef
        self.a = self.a + length * a
        self._rest = self._rest + length * rest
        self._is_plain = False
