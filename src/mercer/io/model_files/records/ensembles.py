"""The records of ensembles of learnt kernels."""

import numpy as np

from mercer.io.model_files.checks import need
from mercer.io.model_files.record import Record, ValueRecord
from mercer.io.model_files.records.models import check_coefficients
from mercer.model.ensemble import Ensemble, InverseLink, Leaf, Member, SplitTree, TargetEncoding
from mercer.runtime.arrays import Floats


def _are_floats(array: Floats, *shape: int) -> bool:
    return array.shape == shape and array.dtype == np.float64 and bool(np.isfinite(array).all())


def _check_tree(tree: SplitTree) -> None:
    n_nodes = tree.n_leaves - 1
    need(tree.n_leaves.bit_count() == 1 and _are_floats(tree.thresholds, n_nodes), "leaves")
    need(_are_floats(tree.directions, n_nodes, len(tree.space.columns)), "leaves")


def _check_member(member: Member) -> None:
    n_scores = len(member.inverse_link.strengths)
    inverse_link = member.inverse_link
    for array in (inverse_link.lowest, inverse_link.highest, inverse_link.strengths):
        need(_are_floats(array, n_scores, 1), "limits")
    need(member.kernel.terms() and len(member.leaves) == member.tree.n_leaves, "leaves")
    need(len(member.additive) in (0, n_scores), "additive model")
    for leaf in member.leaves:
        need(leaf.rows.ndim == 1 and leaf.rows.size and leaf.rows.dtype == np.int64, "leaves")
        need(_are_floats(leaf.coef, n_scores, len(leaf.rows)), "coefficients")
        need(_are_floats(leaf.intercept, n_scores), "coefficients")


def _check_ensemble(ensemble: Ensemble) -> None:
    need(
        ensemble.vectors.ndim == 2 and _are_floats(ensemble.vectors, *ensemble.vectors.shape),
        "vectors",
    )
    check_coefficients(ensemble)
    n_features = sum(2 if member.inverse_link.has_logarithms else 1 for member in ensemble.members)
    need(
        n_features and ensemble.coef.shape == (len(ensemble.intercept), n_features), "coefficients"
    )
    for member in ensemble.members:
        need(len(member.inverse_link.strengths) == len(ensemble.intercept), "coefficients")
        for leaf in member.leaves:
            need(leaf.rows.min() >= 0 and leaf.rows.max() < len(ensemble.vectors), "leaves")
    for each in ensemble.encodings:
        need(0 <= each.column < ensemble.width, "columns")
        need(each.means.size and _are_floats(each.means, each.means.size), "levels")


RECORDS: list[Record] = [
    ValueRecord("SplitTree", SplitTree, ("space", "directions", "thresholds"), check=_check_tree),
    ValueRecord("Cell", Leaf, ("rows", "coef", "intercept")),
    ValueRecord(
        "Reading",
        InverseLink,
        ("lowest", "highest", "bends", "has_logarithms"),
        {"bends": "strengths"},
    ),
    ValueRecord(
        "Member",
        Member,
        ("kernel", "tree", "cells", "reading", "trends"),
        {"cells": "leaves", "reading": "inverse_link", "trends": "additive"},
        check=_check_member,
    ),
    ValueRecord("LevelMeans", TargetEncoding, ("column", "means")),
    ValueRecord(
        "Blend",
        Ensemble,
        ("coef", "intercept", "members", "vectors", "level_means"),
        {"level_means": "encodings"},
        check=_check_ensemble,
    ),
]
