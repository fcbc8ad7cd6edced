"""The records of fitted models, their links and their certificates."""

import math

import numpy as np
from scipy import sparse

from mercer.io.model_files.checks import need
from mercer.io.model_files.migration import Upgrade, changed
from mercer.io.model_files.record import Record, ValueRecord
from mercer.model.kernel_model import KernelModel
from mercer.model.linear_model import LinearModel
from mercer.model.link import Link
from mercer.model.model import Model
from mercer.solvers.report import Report


def check_coefficients(model: Model) -> None:
    """Check what all models have."""
    need(model.coef.ndim == 2 and model.intercept.ndim == 1, "coefficients")
    need(model.coef.dtype == model.intercept.dtype == np.float64, "coefficients")
    need(len(model.intercept) > 0, "coefficients")
    need(model.width > 0, "columns")


def _check_linear_model(model: LinearModel) -> None:
    check_coefficients(model)
    need(len(model.coef) == len(model.intercept), "coefficients")


def _check_kernel_model(model: KernelModel) -> None:
    check_coefficients(model)
    n_scores = len(model.intercept)
    support = model.support
    need(support.ndim == 1 and support.dtype == np.int64, "support")
    need(((support >= 0) & (support < model.n_training_rows)).all(), "support")
    sizes = model.class_sizes
    need(model.coef.shape == (len(sizes) - 1 if sizes else n_scores, len(support)), "coefficients")
    if sizes:
        need(sum(sizes) == len(support) and min(sizes) >= 0, "class sizes")
        need(math.comb(len(sizes), 2) == n_scores, "class sizes")
    if not model.kernel.is_precomputed:
        vectors = model.vectors
        need(vectors.shape == (len(support), model.width), "vectors")
        need(vectors.dtype == np.float64, "vectors")
        need(not sparse.issparse(vectors) or vectors.has_canonical_format, "vectors")
    need(model.normal is None or model.normal.shape == (n_scores, model.width), "weights")


def count_scores(link: Link) -> int:
    """Return how many scores a link reads."""
    n_classes = len(link.is_present)
    if link.scheme == "one_vs_one" or n_classes == 2:
        return math.comb(n_classes, 2)
    return n_classes


def _check_link(link: Link) -> None:
    is_present = link.is_present
    need(is_present.ndim == 1 and is_present.dtype == bool and is_present.any(), "classes")
    need(sorted(link.file_order) in ([], list(range(len(is_present)))), "classes")
    need(link.sigmoids is None or link.sigmoids.shape == (count_scores(link), 2), "probabilities")
    if link.threshold is not None:
        need(len(is_present) == 2 and link.has_probabilities and 0 < link.threshold < 1, "classes")


RECORDS: list[Record] = [
    ValueRecord("LinearModel", LinearModel, ("coef", "intercept"), check=_check_linear_model),
    ValueRecord(
        "KernelModel",
        KernelModel,
        (
            "coef",
            "intercept",
            "kernel",
            "vectors",
            "support",
            "n_training_rows",
            "class_sizes",
            "normal",
        ),
        check=_check_kernel_model,
    ),
    ValueRecord(
        "Link",
        Link,
        ("scheme", "is_present", "sigmoids", "file_order", "threshold"),
        check=_check_link,
    ),
    ValueRecord(
        "Report", Report, ("converged", "gap", "objective", "solver", "n_iter", "seconds", "reason")
    ),
]

FROM_FORMAT_1: dict[str, Upgrade] = {"Link": changed(added={"threshold": None})}
