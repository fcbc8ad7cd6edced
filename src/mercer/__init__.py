"""Fast, certified kernel machines with scikit-learn's interface."""

from mercer.estimators.base import UselessFitWarning
from mercer.estimators.kernel_ridge import LSSVR, KernelRidge
from mercer.estimators.svr import SVR
from mercer.solvers.report import Report

__version__ = "0.1.0"
__all__ = ["LSSVR", "SVR", "KernelRidge", "Report", "UselessFitWarning"]
