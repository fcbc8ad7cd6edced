"""Fast, certified kernel machines with scikit-learn's interface."""

from mercer.estimators.base import SlowFitWarning, UselessFitWarning
from mercer.estimators.kernel_ridge import LSSVR, KernelRidge
from mercer.estimators.linear_svm import LinearSVC, LinearSVR
from mercer.estimators.logistic import KernelLogisticRegression, LogisticRegression
from mercer.estimators.lssvc import LSSVC
from mercer.estimators.one_class import OneClassSVM
from mercer.estimators.perceptron import Perceptron
from mercer.estimators.ridge import Ridge, RidgeClassifier
from mercer.estimators.svc import SVC, NuSVC
from mercer.estimators.svr import SVR, NuSVR
from mercer.solvers.report import Report
from mercer.tuning.tuned import Tuned

__version__ = "0.1.0"
__all__ = [
    "LSSVC",
    "LSSVR",
    "SVC",
    "SVR",
    "KernelLogisticRegression",
    "KernelRidge",
    "LinearSVC",
    "LinearSVR",
    "LogisticRegression",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "Perceptron",
    "Report",
    "Ridge",
    "RidgeClassifier",
    "SlowFitWarning",
    "Tuned",
    "UselessFitWarning",
]
