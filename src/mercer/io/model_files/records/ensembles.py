"""The records of blends of learnt kernels."""

import numpy as np

from mercer.io.model_files.checks import need
from mercer.io.model_files.record import Record, ValueRecord
from mercer.io.model_files.records.models import check_coefficients
from mercer.model.ensemble import Ensemble, InverseLink, Leaf, Member, SplitTree, TargetEncoding
from mercer.runtime.arrays import Floats


def _are_floats(array: Floats, *shape: int) -> bool:
    return array.shape == shape and array.dtype == np.float64 and bool(np.isfinite(array).all())


def _check_tree(tree: SplitTree) -> None:
    n_nodes = tree.n_cells - 1
    need(tree.n_cells.bit_count() == 1 and _are_floats(tree.thresholds, n_nodes), "cells")
    need(_are_floats(tree.directions, n_nodes, len(tree.space.columns)), "cells")


def _check_member(member: Member) -> None:
    n_scores = len(member.reading.bends)
    reading = member.reading
    for array in (reading.lowest, reading.highest, reading.bends):
        need(_are_floats(array, n_scores, 1), "limits")
    need(member.kernel.terms() and len(member.cells) == member.tree.n_cells, "cells")
    need(len(member.trends) in (0, n_scores), "trends")
    for cell in member.cells:
        need(cell.rows.ndim == 1 and cell.rows.size and cell.rows.dtype == np.int64, "cells")
        need(_are_floats(cell.coef, n_scores, len(cell.rows)), "coefficients")
        need(_are_floats(cell.intercept, n_scores), "coefficients")


def _check_blend(ensemble: Ensemble) -> None:
    need(
        ensemble.vectors.ndim == 2 and _are_floats(ensemble.vectors, *ensemble.vectors.shape),
        "vectors",
    )
    check_coefficients(ensemble)
    n_features = sum(2 if member.reading.has_logarithms else 1 for member in ensemble.members)
    need(
        n_features and ensemble.coef.shape == (len(ensemble.intercept), n_features), "coefficients"
    )
    for member in ensemble.members:
        need(len(member.reading.bends) == len(ensemble.intercept), "coefficients")
        for cell in member.cells:
            need(cell.rows.min() >= 0 and cell.rows.max() < len(ensemble.vectors), "cells")
    for each in ensemble.level_means:
        need(0 <= each.column < ensemble.width, "columns")
        need(each.means.size and _are_floats(each.means, each.means.size), "levels")


RECORDS: list[Record] = [
    ValueRecord("SplitTree", SplitTree, ("space", "directions", "thresholds"), check=_check_tree),
    ValueRecord("Cell", Leaf, ("rows", "coef", "intercept")),
    ValueRecord("Reading", InverseLink, ("lowest", "highest", "bends", "has_logarithms")),
    ValueRecord(
        "Member", Member, ("kernel", "tree", "cells", "reading", "trends"), check=_check_member
    ),
    ValueRecord("LevelMeans", TargetEncoding, ("column", "means")),
    ValueRecord(
        "Blend",
        Ensemble,
        ("coef", "intercept", "members", "vectors", "level_means"),
        check=_check_blend,
    ),
]
