"""The pinball loss, at several quantiles of one target or at one quantile of several."""

from dataclasses import dataclass, replace

from mercer.formulations.formulation import Fit, Settings, TargetFormulation
from mercer.formulations.kernel_setup import KernelSetup
from mercer.formulations.primal_fitter import PrimalFitter
from mercer.formulations.support_vectors import SupportVectors
from mercer.formulations.target_advice import penalty_advice
from mercer.formulations.training import TrainingSet
from mercer.model.kernel_model import KernelModel
from mercer.solvers.piecewise_losses import PiecewiseLoss
from mercer.solvers.report import Solution


@dataclass(frozen=True)
class Quantiles(TargetFormulation):
    """Minimise |w|^2 / 2 + C sum weights * max(q e, (q - 1) e), where e = y - score, for each q.

    The quantiles share the kernel's matrix or centres, and are otherwise separate problems.
    """

    quantiles: tuple[float, ...]
    C: float

    products_per_fit = 3

    @property
    def _parts(self) -> list[SupportVectors]:
        return [SupportVectors(PiecewiseLoss(each - 1, each), self.C) for each in self.quantiles]

    def n_scores(self, training: TrainingSet) -> int:
        return len(self.quantiles) * len(training.y)

    def fit(self, training: TrainingSet, settings: Settings) -> Fit:
        if len(self.quantiles) == 1:
            return self._parts[0].fit(training, settings)
        if len(training.y) > 1:
            raise ValueError(
                f"Several quantiles need one target, but y has {len(training.y)} columns. "
                "Fit a model for each."
            )
        fit = super().fit(training, settings)
        training.advice += penalty_advice(training, fit.model, self.C)
        return fit

    def solve_primal(
        self, fitter: PrimalFitter, settings: Settings, guess: Solution | None
    ) -> Solution:
        def solve_one(index: int, start: Solution | None) -> Solution:
            return self._parts[index].solve_primal(fitter, settings, start)

        return fitter.solve_each(solve_one, len(self.quantiles), guess)

    def fit_exact(self, training: TrainingSet, setup: KernelSetup, settings: Settings) -> Fit:
        setup = setup.stored(may_be_float32=True)
        solutions = []
        for index, part in enumerate(self._parts):
            with training.resources.borrowed():
                fit = part.fit_exact(training, setup, self._settings_of(index, settings))
            assert isinstance(fit.model, KernelModel)
            coef = fit.model.coef_by_row()[:, setup.kept]
            solutions.append(Solution(coef, fit.model.intercept, fit.report))
        solution = Solution.stacked(solutions)
        return Fit(setup.model(solution, is_sparse=True), solution.report)

    def _settings_of(self, index: int, settings: Settings) -> Settings:
        """Return the settings in which a quantile starts from its own score in an earlier model."""
        earlier = settings.earlier
        if earlier is None or len(earlier.coef) != len(self.quantiles):
            return replace(settings, earlier=None)
        own = replace(earlier, coef=earlier.coef[[index]], intercept=earlier.intercept[[index]])
        return replace(settings, earlier=own)
