"""Between estimators and the models of LIBSVM's and LIBLINEAR's files."""

import math
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from mercer import estimators
from mercer.formulations.formulation import Fit
from mercer.inspection.coefficients import weights_in_units
from mercer.io.libsvm.foreign import ForeignModel
from mercer.io.libsvm.liblinear_model import CRAMMER_SINGER, ONE_CLASS, SOLVERS
from mercer.io.libsvm.libsvm_model import KERNELS
from mercer.io.tables.origin import Origin
from mercer.kernels import RBF, Linear
from mercer.model.kernel_model import KernelModel
from mercer.model.linear_model import LinearModel
from mercer.runtime.arrays import Floats, Indices
from mercer.solvers.report import Report
from mercer.tables.preprocessor import Preprocessor
from mercer.tables.schema.columns import Column, UnusedColumn

_SVM_CLASSES = {
    "c_svc": estimators.SVC,
    "nu_svc": estimators.NuSVC,
    "one_class": estimators.OneClassSVM,
    "epsilon_svr": estimators.SVR,
    "nu_svr": estimators.NuSVR,
}
_IMPORTED = Report(False, math.nan, math.nan, "imported", 0, 0.0, "its file has no certificate")


def _linear_estimator(kind: str) -> Any:
    """Return the estimator with the loss of this LIBLINEAR solver."""
    is_l1 = kind.startswith("L1R")
    if "_LR" in kind:
        return estimators.LogisticRegression(l1_ratio=1.0 if is_l1 else 0.0)
    if kind == SOLVERS[CRAMMER_SINGER]:
        return estimators.LinearSVC(multi_class="crammer_singer")
    is_squared = "L2LOSS" in kind
    if "SVR" in kind:
        loss = "squared_epsilon_insensitive" if is_squared else "epsilon_insensitive"
        return estimators.LinearSVR(loss=loss)
    return estimators.LinearSVC(
        "l1" if is_l1 else "l2", loss="squared_hinge" if is_squared else "hinge"
    )


def to_estimator(foreign: ForeignModel) -> Any:
    """Return a fitted estimator. Parameters that the file lacks, such as C, keep their defaults."""
    model = foreign.model
    link = foreign.link
    kind = foreign.kind
    if kind == SOLVERS[ONE_CLASS]:
        # Its weights serve as the one support vector of a linear kernel.
        kind = "one_class"
        model = KernelModel(
            np.ones((1, 1)), model.intercept, Linear(), model.coef, np.arange(1), 1
        ).with_normal()
    fitted = Fit(model, _IMPORTED, is_imported=True, classes=foreign.labels, link=link)
    estimator: Any
    if isinstance(model, KernelModel):
        shape = {"gamma": 1.0, "degree": 3} | (model.kernel.named_parameters or {})
        shape["degree"] = int(shape["degree"])
        estimator = _SVM_CLASSES[kind](kernel=model.kernel.name, **shape)
        if link is not None:
            estimator.set_params(probability=link.has_probabilities, break_ties=False)
            fitted = replace(
                fitted,
                pair_rounds=np.zeros(len(model.intercept), np.int32),
                support_sizes=np.array(model.class_sizes, np.int32),
            )
    else:
        estimator = _linear_estimator(kind)
    estimator.origin_ = Origin(first_index=foreign.first_index)
    return estimator.restore(fitted)


def _refuse(name: str, what: str, advice: str = "Export it to ONNX") -> NoReturn:
    raise ValueError(f"{name}'s format cannot hold {what}. {advice}.")


def _labels(name: str, estimator: Any) -> Indices | None:
    if not hasattr(estimator, "classes_"):
        if len(estimator.model_.intercept) > 1:
            _refuse(name, "more than one target")
        return None
    labels = estimator.classes_
    if len(labels) < 2:
        raise ValueError(f"This model gives every row the label {labels[0]}, and is not exported.")
    if labels.dtype.kind not in "biuf" or np.abs(labels.astype(float)).max() >= 2**31:
        _refuse(name, f"labels that are not whole numbers, such as {labels.tolist()[-1]!r}")
    if not estimator.link_.is_present.all():
        _refuse(name, "a class that had no weight in training")
    if estimator.link_.threshold is not None:
        _refuse(name, "a decision threshold", "Export it to ONNX, or fit without the threshold")
    return labels.astype(np.int64)


def _check_plain(name: str, preprocessor: Preprocessor | None) -> None:
    for column in preprocessor.schema.columns if preprocessor else ():
        if column.width and (column.kind != "number" or column.width > 1 or column.missing):
            advice = "Export it to ONNX, or fit it to columns of plain numbers"
            _refuse(
                name, f"the categories, dates or missing cells of column {column.name!r}", advice
            )


def _neutral_value(column: Column) -> float:
    """Return what an RBF kernel's vectors must hold for a left-out column to add no distance."""
    if not isinstance(column, UnusedColumn) or column.input_kind != "number":
        return 0.0  # LIBSVM's data have no text, and an absent value is 0.
    if column.constant is None:
        what = f"an RBF kernel that ignores column {column.name!r} ({column.reason})"
        _refuse("LIBSVM", what, "Export it to ONNX, or fit it without that column")
    return column.constant


def _with_all_columns(
    matrix: Floats, preprocessor: Preprocessor | None, is_rbf: bool = False
) -> Floats:
    """Return weights or vectors with each left-out column back at its index, to no effect."""
    for index, column in enumerate(preprocessor.schema.columns if preprocessor else ()):
        if not column.width:
            matrix = np.insert(matrix, index, _neutral_value(column) if is_rbf else 0.0, axis=1)
    return matrix


def _check_single(name: str, model: Any, suited: str) -> None:
    if not isinstance(model, KernelModel | LinearModel):
        advice = f"Export it to ONNX, or fit a single model, such as {suited}"
        _refuse(name, "an ensemble", advice)


def _svm_type(estimator: Any) -> str:
    for word, cls in _SVM_CLASSES.items():
        if isinstance(estimator, cls):
            return word
    return "epsilon_svr" if estimator.fitted_.link is None else "c_svc"


def to_libsvm(estimator: Any, preprocessor: Preprocessor | None) -> ForeignModel:
    """Return the model as LIBSVM holds it, or raise a ValueError that says why not."""
    name = "LIBSVM"
    model = estimator.model_
    _check_single(name, model, "SVR or SVC")
    if not isinstance(model, KernelModel):
        advice = "Export it to ONNX, or try LIBLINEAR's format"
        _refuse(name, f"{type(estimator).__name__}, a linear model", advice)
    kernel = model.kernel
    shape = kernel.named_parameters
    if type(kernel) not in KERNELS.values() or shape is None or shape.get("degree", 0) % 1:
        _refuse(name, f"kernel={kernel.name if shape else kernel!r} of this kind")
    _check_plain(name, preprocessor)
    for scaling in (preprocessor.features, preprocessor.targets) if preprocessor else ():
        if scaling is not None and (scaling.centre.any() or (scaling.factor != 1).any()):
            advice = "Export it to ONNX, or fit with scale=False (--no-scale)"
            _refuse(name, "Tuned's scaling", advice)
    labels = _labels(name, estimator)
    link = estimator.fitted_.link
    if model.normal is not None and not hasattr(estimator, "support_") and len(model.normal) == 1:
        # These weights were solved for directly, and the sum over the rows can be far less exact.
        model = replace(model, coef=np.ones((1, 1)), vectors=model.normal, support=np.arange(1))
    vectors = _with_all_columns(model.vectors, preprocessor, is_rbf=type(kernel) is RBF)
    model = replace(model, vectors=vectors, normal=None)
    if link is not None and not model.class_sizes:
        if len(link.is_present) > 2:
            _refuse(name, "more than two classes that all share their vectors")
        # With two classes, which vectors count as whose makes no difference.
        model = replace(model, class_sizes=(len(model.support), 0))
        if link.scheme == "softmax":
            link = replace(link, sigmoids=np.array([[1.0, 0.0]]))
    return ForeignModel(_svm_type(estimator), model, labels, link)


def to_liblinear(estimator: Any, preprocessor: Preprocessor | None) -> ForeignModel:
    """Return the model as LIBLINEAR holds it, with any scaling folded into the weights."""
    name = "LIBLINEAR"
    model = estimator.model_
    _check_single(name, model, "Ridge or LogisticRegression")
    link = estimator.fitted_.link
    advice = "Export it to ONNX, or try LIBSVM's format"
    coef = getattr(model, "normal", model.coef)
    intercept = model.intercept
    if coef is None:
        _refuse(name, f"{type(estimator).__name__} with this kernel", advice)
    if link is not None and link.scheme == "one_vs_one" and len(link.is_present) > 2:
        _refuse(name, "classes fitted one against one", advice)
    _check_plain(name, preprocessor)
    labels = _labels(name, estimator)
    if preprocessor is not None:
        coef, intercept = weights_in_units(preprocessor, coef, intercept)
        coef = _with_all_columns(coef, preprocessor)
    is_squared = not getattr(estimator, "loss", "squared").startswith(("hinge", "epsilon"))
    is_l1 = getattr(estimator, "l1_share", 0) == 1
    logistic = 6 if is_l1 else 0
    if isinstance(estimator, estimators.OneClassSVM):
        solver = ONE_CLASS
    elif link is None:
        solver = 11 if is_squared else 13
    elif link.sigmoids is not None:
        slopes, offsets = link.sigmoids.T
        solver = logistic
        coef = coef * slopes[:, None]
        intercept = intercept * slopes + offsets
    elif link.scheme == "softmax":
        # LIBLINEAR has no softmax. Solver 4 picks the same class, and gives no probabilities.
        solver = logistic if len(coef) == 1 else CRAMMER_SINGER
    elif getattr(estimator, "multi_class", None) == "crammer_singer":
        solver = CRAMMER_SINGER
    elif is_l1:
        solver = 5
    else:
        solver = 2 if is_squared else 3
    return ForeignModel(SOLVERS[solver], LinearModel(coef, intercept), labels, link)
