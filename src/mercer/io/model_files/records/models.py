"""The records of fitted models, their links and their certificates."""

import math

import numpy as np
from scipy import sparse

from mercer.io.model_files.checks import need
from mercer.io.model_files.migration import Upgrade, changed
from mercer.io.model_files.record import Fields, Record, Stored, ValueRecord
from mercer.model.kernel_model import KernelModel
from mercer.model.linear_model import LinearModel
from mercer.model.link import Link
from mercer.model.model import Model
from mercer.solvers.report import Obstacle, Report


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


class _ReportRecord(ValueRecord):
    """A report, with its obstacle as a plain string."""

    def fields_of(self, value: Report) -> Fields:
        return super().fields_of(value) | {"obstacle": value.obstacle and value.obstacle.value}

    def build(self, fields: Fields) -> Report:
        obstacle = fields.get("obstacle")
        if obstacle is not None:
            need(isinstance(obstacle, str) and obstacle in list(Obstacle), "obstacle")
            fields = fields | {"obstacle": Obstacle(obstacle)}
        return super().build(fields)


def _report_from_format_2(old: Stored) -> Stored:
    """Add the obstacle, which older formats hold only as the words that end the reason."""
    reason = str(old.fields.get("reason"))
    found = (
        each.value for each in Obstacle if reason.endswith((each.reason, each.reason_if_scaled))
    )
    return Stored(old.name, old.fields | {"obstacle": next(found, None)})


RECORDS: list[Record] = [
    ValueRecord("LinearModel", LinearModel, check=_check_linear_model),
    ValueRecord("KernelModel", KernelModel, check=_check_kernel_model),
    ValueRecord("Link", Link, check=_check_link),
    _ReportRecord("Report", Report),
]

FROM_FORMAT_1: dict[str, Upgrade] = {"Link": changed(added={"threshold": None})}
FROM_FORMAT_2: dict[str, Upgrade] = {"Report": _report_from_format_2}
