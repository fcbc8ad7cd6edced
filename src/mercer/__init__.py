"""Fast, certified kernel machines with scikit-learn's interface."""

from mercer.estimators.base import UselessFitWarning
from mercer.estimators.kernel_ridge import LSSVR, KernelRidge
from mercer.estimators.lssvc import LSSVC
from mercer.estimators.one_class import OneClassSVM
from mercer.estimators.svc import SVC, NuSVC
from mercer.estimators.svr import SVR, NuSVR
from mercer.solvers.report import Report

__version__ = "0.1.0"
__all__ = [
    "LSSVC",
    "LSSVR",
    "SVC",
    "SVR",
    "KernelRidge",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "Report",
    "UselessFitWarning",
]
