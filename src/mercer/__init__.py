"""Fast, certified kernel machines with scikit-learn's interface."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mercer.estimators import (
        LSSVC,
        LSSVR,
        SVC,
        SVR,
        GaussianProcessRegressor,
        KernelLogisticRegression,
        KernelQuantileRegressor,
        KernelRidge,
        KernelRidgeCV,
        LinearSVC,
        LinearSVR,
        LogisticRegression,
        NuSVC,
        NuSVR,
        OneClassSVM,
        Perceptron,
        Ridge,
        RidgeClassifier,
        RidgeCV,
        SlowFitWarning,
        UselessFitWarning,
    )
    from mercer.io.models import TrainingRowsWarning, export, load, save
    from mercer.solvers.report import Report
    from mercer.table_models.default_models import MercerClassifier, MercerRegressor
    from mercer.table_models.table_model import TableWarning
    from mercer.table_models.tuned import Tuned

__version__ = "0.3.0.dev0"
__all__ = [
    "LSSVC",
    "LSSVR",
    "SVC",
    "SVR",
    "GaussianProcessRegressor",
    "KernelLogisticRegression",
    "KernelQuantileRegressor",
    "KernelRidge",
    "KernelRidgeCV",
    "LinearSVC",
    "LinearSVR",
    "LogisticRegression",
    "MercerClassifier",
    "MercerRegressor",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "Perceptron",
    "Report",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "SlowFitWarning",
    "TableWarning",
    "TrainingRowsWarning",
    "Tuned",
    "UselessFitWarning",
    "export",
    "load",
    "save",
]
_HOMES = {
    "MercerClassifier": "table_models.default_models",
    "MercerRegressor": "table_models.default_models",
    "Report": "solvers.report",
    "TableWarning": "table_models.table_model",
    "TrainingRowsWarning": "io.models",
    "Tuned": "table_models.tuned",
    "export": "io.models",
    "load": "io.models",
    "save": "io.models",
}
"""The modules of the names that are not in ``estimators``."""


def _imported(module: str) -> ModuleType:
    """Import a module. Python would take an AttributeError for a missing name, and hide it."""
    try:
        return importlib.import_module(f"mercer.{module}")
    except AttributeError as error:
        raise ImportError(f"mercer.{module} cannot be imported: {error}") from error


def __getattr__(name: str) -> Any:
    """Import a name on first use, so that the command line starts without NumPy."""
    if name == "kernels":
        return _imported("kernels")
    if name not in __all__:
        raise AttributeError(f"module 'mercer' has no attribute {name!r}")
    return globals().setdefault(name, getattr(_imported(_HOMES.get(name, "estimators")), name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
