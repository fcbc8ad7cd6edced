"""A classifier from any loss on targets: each class is +1, against -1 for the rest."""

from dataclasses import dataclass, replace

from mercer.formulations.formulation import (
    Fit,
    Formulation,
    Settings,
    TargetFormulation,
    primal_fit,
)
from mercer.formulations.kernel_setup import KernelSetup
from mercer.formulations.multiclass.calibration import FoldScorer, fit_sigmoids, link_of
from mercer.formulations.primal_fitter import FOLD_TOL, PrimalFitter
from mercer.formulations.training import TrainingSet
from mercer.kernels.grams.gram import SubsetGram
from mercer.model.kernel_model import KernelModel
from mercer.model.link import Link
from mercer.runtime.arrays import Floats, Indices
from mercer.solvers.report import Solution


@dataclass(frozen=True)
class OneVsRest(Formulation):
    """Fits ``each_class`` to each class's signs, and with ``has_probabilities`` a sigmoid too."""

    each_class: TargetFormulation
    has_probabilities: bool = False

    def fit_exact(self, training: TrainingSet, setup: KernelSetup, settings: Settings) -> Fit:
        if self.has_probabilities:
            setup = setup.stored()
        signed = _with_signs(training)

        def score_fold(weights: Floats, held_out: Indices) -> Floats:
            rows = weights.nonzero()[0]
            places = setup.kept.searchsorted(rows)
            with training.resources.borrowed():
                model = self.each_class.fit_exact(
                    replace(signed, weights=weights),
                    replace(setup, kept=rows, gram=SubsetGram(setup.gram, places)),
                    replace(settings, tol=FOLD_TOL, earlier=None),
                ).model
            assert isinstance(model, KernelModel)
            if model.normal is not None:
                return model.predict(setup.X[held_out], training.resources).T
            coef = model.coef_by_row()[:, rows]
            sums = setup.gram.matvec(coef, setup.kept.searchsorted(held_out), places)
            return sums + model.intercept[:, None]

        fit = self.each_class.fit_exact(signed, setup, settings)
        return replace(fit, link=self._link(training, settings, score_fold))

    def fit_primal(self, fitter: PrimalFitter, settings: Settings, guess: Solution | None) -> Fit:
        signed = replace(fitter, training=_with_signs(fitter.training))
        solution = self.each_class.solve_primal(signed, settings, guess)
        start = solution if self.each_class.starts_folds_warm else None

        def score_fold(weights: Floats, held_out: Indices) -> Floats:
            fold = self.each_class.solve_primal(signed.for_fold(weights), settings, start)
            return fitter.scores(fold, held_out)

        link = self._link(fitter.training, settings, score_fold)
        return primal_fit(fitter, settings, solution, link)

    def _link(self, training: TrainingSet, settings: Settings, score_fold: FoldScorer) -> Link:
        sigmoids = None
        if self.has_probabilities:
            sigmoids = fit_sigmoids(training, settings, training.classes.signs, score_fold)
        return link_of(training, "one_vs_rest", sigmoids)


def _with_signs(training: TrainingSet) -> TrainingSet:
    return replace(training, y=training.classes.signs(training.y))
