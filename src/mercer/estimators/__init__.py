"""The scikit-learn classes: parameters, attributes, and which formulation to fit."""

from mercer.estimators.common.base import UselessFitWarning
from mercer.estimators.gaussian_process import GaussianProcessRegressor
from mercer.estimators.kernel_ridge import LSSVR, KernelRidge
from mercer.estimators.linear_svm import LinearSVC, LinearSVR
from mercer.estimators.logistic import KernelLogisticRegression, LogisticRegression
from mercer.estimators.lssvc import LSSVC
from mercer.estimators.one_class import OneClassSVM
from mercer.estimators.perceptron import Perceptron
from mercer.estimators.quantile import KernelQuantileRegressor
from mercer.estimators.ridge import Ridge, RidgeClassifier
from mercer.estimators.ridge_cv import KernelRidgeCV, RidgeCV
from mercer.estimators.svc import SVC, NuSVC
from mercer.estimators.svr import SVR, NuSVR
from mercer.formulations.formulation import SlowFitWarning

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
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "Perceptron",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "SlowFitWarning",
    "UselessFitWarning",
]
