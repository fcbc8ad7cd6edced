"""``Tuned``: an estimator whose parameters are searched on a raw table."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from sklearn.base import MetaEstimatorMixin, is_classifier, is_regressor

from mercer.estimators.common.base import Estimator
from mercer.estimators.common.parameters import BOOLEAN, Rule
from mercer.inspection.coefficients import Coefficients, coefficients_of
from mercer.runtime.arrays import Floats
from mercer.runtime.cluster import is_distributed
from mercer.runtime.monitor import Monitor
from mercer.search.parameter_search import ParameterSearch
from mercer.search.results import results_table
from mercer.search.schedule import with_parameters
from mercer.table_models.table_model import LIST, TableModel
from mercer.tables.dataset import Dataset, ValidatedFit
from mercer.tables.preprocessor import ReadingConfig
from mercer.tables.wrapped import last_step


class Tuned(MetaEstimatorMixin, TableModel):
    """Reads a raw table, finds an estimator's best parameters, and refits it to all rows.

    Parameters
    ----------
    estimator : a supervised Mercer estimator, or a Pipeline that ends in one
    param_grid : dict or list of dicts, optional
        As in ``GridSearchCV``; every candidate is scored on every fold. Without a grid, ``C``,
        ``alpha``, ``gamma``, ``epsilon`` and ``nu`` are searched, as far as the estimator has them,
        and ``kernel="learned"`` is tried beside "rbf".
    cv : int, splitter or iterable of splits, optional
        The default folds keep duplicate rows on one side, and validate rows that are in time
        order on later periods. A number says how many; with a grid it is as in ``GridSearchCV``.
    scoring : str or callable, optional
        Any one scikit-learn scorer. By default R squared, or accuracy.
    scale : bool, default=True
        Standardise the features and a regressor's targets, whose units the parameters are then
        in. Without it, no kernel is learnt unless the estimator asks for one.
    max_time : float, optional
        Seconds after which no more candidates are tried. Scoring the winner and refitting follow.
    fixed : list of str, optional
        Parameters to leave as the estimator has them, in a search without a grid. To fix
        ``kernel`` or ``gamma`` keeps the RBF kernel.
    clean : bool, default=True
        Leave out totals, rows without a target, and identifier, empty and constant columns. Treat
        outliers and codes such as -999 as missing, and keep predictions and intervals within the
        target's bounds, such as 0. If False, every row and cell is taken as it is.
    missing_values : list of str or numbers, optional
        Cells to treat as missing in a dense X, besides the usual words.
    day_first : bool, optional
        Settles dates such as 01/02/2024.
    shuffle : bool, default=False
        Shuffle the folds even if the rows are in time order.
    threshold : str or float, optional
        With two classes, predict the positive one where its probability is over this number, or
        over the one that is best for this score, such as "f1" or "balanced_accuracy".
    n_jobs, verbose, random_state
        Threads, a progress bar, and the seed of the default folds and the search's samples.

    Attributes
    ----------
    best_estimator_ : the refitted model, which takes the same raw data
    best_params_, best_score_, best_index_, cv_results_, n_splits_, scorer_, classes_
        As in ``GridSearchCV``. ``cv_results_["n_rows"]`` says how many rows each trial used.
        ``best_params_["kernel"]`` says which kernel won, if two were tried.
    coef_, intercept_, coef_names_
        Of a linear model, in the units of X and y.
    feature_importances_ : array with a share for each column
    out_of_fold_ : array
        The winner's prediction for each of ``held_out_rows_``, made without that row.
    validation_score_ : float
        ``best_score_``, or that score of the predictions under a threshold.
    decision_ : Decision or None
        The ``positive_class``, the ``threshold``, and the ``score`` that it was chosen for.
    validation_ : str
        What the folds held out.
    notes_ : list of str
        The warnings that ``fit`` gave.
    report_ : Report
        The refitted model's certificate.
    """

    _rules: ClassVar[dict[str, Rule]] = TableModel._rules | {"scale": BOOLEAN, "fixed": LIST}

    def __init__(
        self,
        estimator: Any,
        param_grid: Any = None,
        cv: Any = None,
        scoring: str | Callable[..., float] | None = None,
        scale: bool = True,
        max_time: float | None = None,
        *,
        fixed: Sequence[str] = (),
        clean: bool = True,
        missing_values: Sequence[str | float] = (),
        day_first: bool | None = None,
        shuffle: bool = False,
        threshold: str | float | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.cv = cv
        self.scoring = scoring
        self.scale = scale
        self.max_time = max_time
        self.fixed = fixed
        self.clean = clean
        self.missing_values = missing_values
        self.day_first = day_first
        self.shuffle = shuffle
        self.threshold = threshold
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @property
    def best_estimator_(self) -> Any:
        """The refitted model, which takes the same raw data."""
        return self._fitted.outermost

    @property
    def _coefficients(self) -> Coefficients:
        return coefficients_of(self._fitted.estimator_, self._fitted.preprocessor_)

    @property
    def coef_(self) -> Floats:
        """A linear model's weight on each of ``coef_names_``, in the units of X and y."""
        return self._coefficients.coef

    @property
    def coef_names_(self) -> list[str]:
        """The columns, with a term for each category, cycle of a date and missing indicator."""
        return self._coefficients.names

    @property
    def intercept_(self) -> Any:
        """A linear model's constant, in the units of y."""
        return self._coefficients.intercept

    @property
    def _template(self) -> Any:
        return self.estimator

    @property
    def _config(self) -> ReadingConfig:
        return replace(super()._config, scale=bool(self.scale))

    @property
    def _may_find_time(self) -> bool:
        return not self.shuffle and self._search.has_default_folds(has_time=False)

    def _check_request(self, X: Any, time: Any) -> None:
        final = last_step(self.estimator)
        if not isinstance(final, Estimator) or not (is_classifier(final) or is_regressor(final)):
            raise ValueError(f"Tuned needs a Mercer classifier or regressor. Got {final!r}.")
        super()._check_request(X, time)
        if unknown := set(self.fixed) - final.get_params().keys():
            raise ValueError(f"fixed names {sorted(unknown)}, which {final!r} does not have.")
        if is_distributed(X):
            last_step(with_parameters(self.estimator, self._search.centres)).check_data_place(X)

    @property
    def _search(self) -> ParameterSearch:
        return ParameterSearch(
            self.estimator,
            self.resolve_scorer(),
            self._pipeline_around,
            param_grid=self.param_grid,
            cv=self.cv,
            fixed=self.fixed,
            shuffle=self.shuffle,
            max_time=self.max_time,
            n_jobs=self.n_jobs,
            random_state=self.random_state,
        )

    def _fit(self, dataset: Dataset, monitor: Monitor) -> ValidatedFit:
        search = self._search
        fit, trials, best = search.run(dataset, monitor)
        self.scorer_ = search.scorer
        self.best_index_ = next(index for index, trial in enumerate(trials) if trial is best)
        self.best_params_ = best.parameters
        self.best_score_ = self.validation_score_ = best.score
        self.cv_results_ = results_table(trials, best)
        self.n_splits_ = best.n_folds
        return fit
