"""The records of ensembles."""

import math

import numpy as np

from mercer.io.model_files.checks import need
from mercer.io.model_files.migration import Upgrade
from mercer.io.model_files.record import Record, Stored, ValueRecord
from mercer.io.model_files.records.models import check_coefficients
from mercer.model.additive import AdditiveModel, Binning, LookupTable
from mercer.model.ensemble import (
    AdditiveMember,
    CentresMember,
    Ensemble,
    InverseLink,
    Leaf,
    Member,
    SplitTree,
    TargetEncoding,
)
from mercer.model.expansion import is_expandable
from mercer.runtime.arrays import Floats


def _are_floats(array: Floats, *shape: int) -> bool:
    return array.shape == shape and array.dtype == np.float64 and bool(np.isfinite(array).all())


def _check_tree(tree: SplitTree) -> None:
    n_nodes = tree.n_leaves - 1
    need(tree.n_leaves.bit_count() == 1 and _are_floats(tree.thresholds, n_nodes), "leaves")
    need(_are_floats(tree.directions, n_nodes, len(tree.space.columns)), "leaves")


def _check_inverse_link(link: InverseLink) -> None:
    for array in (link.lowest, link.highest, link.strengths):
        need(_are_floats(array, len(link.strengths), 1), "limits")


def _check_member(member: Member) -> None:
    n_scores = len(member.inverse_link.strengths)
    need(member.kernel.terms() and all(map(is_expandable, member.kernel.terms())), "kernel")
    need(len(member.leaves) == member.tree.n_leaves, "leaves")
    need(len(member.additive) in (0, n_scores), "additive model")
    for leaf in member.leaves:
        need(leaf.rows.ndim == 1 and leaf.rows.size and leaf.rows.dtype == np.int64, "leaves")
        need(_are_floats(leaf.coef, n_scores, len(leaf.rows)), "coefficients")
        need(_are_floats(leaf.intercept, n_scores), "coefficients")


def _check_additive_member(member: AdditiveMember) -> None:
    need(not member.inverse_link.has_logarithms, "limits")
    check_additive_model(member.model, len(member.inverse_link.strengths))


def check_additive_model(model: AdditiveModel, n_scores: int) -> None:
    """Require tables that fit their bins, and so many scores."""
    need(_are_floats(model.intercept, n_scores), "coefficients")
    for binning in model.binnings:
        need(_are_floats(binning.edges, binning.edges.size), "bins")
    for table in model.tables:
        need(all(0 <= index < len(model.binnings) for index in table.binnings), "bins")
        n_keys = math.prod(model.binnings[index].n_bins for index in table.binnings)
        if table.keys is not None:
            n_keys = table.keys.size
            need(n_keys and table.keys.ndim == 1 and table.keys.dtype == np.int64, "bins")
        need(table.binnings and _are_floats(table.values, n_scores, n_keys), "coefficients")


def _check_centres_member(member: CentresMember) -> None:
    n_scores, width = len(member.inverse_link.strengths), len(member.maps.columns)
    need(member.centres.ndim == 2 and member.centres.size, "centres")
    n_centres, n_axes = member.centres.shape
    need(_are_floats(member.centres, n_centres, n_axes), "centres")
    need(_are_floats(member.mixing, width, n_axes), "centres")
    need(_are_floats(member.coef, n_scores, n_centres), "coefficients")
    need(_are_floats(member.slopes, n_scores, width), "coefficients")
    need(_are_floats(member.intercept, n_scores), "coefficients")


def _check_ensemble(ensemble: Ensemble) -> None:
    vectors, n_scores = ensemble.vectors, len(ensemble.intercept)
    need(vectors.ndim == 2 and _are_floats(vectors, *vectors.shape), "vectors")
    check_coefficients(ensemble)
    n_features = sum(2 if member.inverse_link.has_logarithms else 1 for member in ensemble.members)
    need(n_features and ensemble.coef.shape == (n_scores, n_features), "coefficients")
    columns = [ensemble.exposure or 0, *(each.column for each in ensemble.encodings)]
    for member in ensemble.members:
        need(len(member.inverse_link.strengths) == n_scores, "coefficients")
        if isinstance(member, AdditiveMember):
            columns += [binning.column for binning in member.model.binnings]
        elif isinstance(member, Member):
            rows = np.concatenate([leaf.rows for leaf in member.leaves])
            need(rows.min() >= 0 and rows.max() < len(vectors), "leaves")
    need(min(columns) >= 0 and max(columns) < ensemble.width, "columns")
    for each in ensemble.encodings:
        need(each.means.size and _are_floats(each.means, each.means.size), "levels")


RECORDS: list[Record] = [
    ValueRecord("SplitTree", SplitTree, check=_check_tree),
    ValueRecord("Cell", Leaf),
    ValueRecord(
        "Reading", InverseLink, attributes={"bends": "strengths"}, check=_check_inverse_link
    ),
    ValueRecord(
        "Member",
        Member,
        attributes={"cells": "leaves", "reading": "inverse_link", "trends": "additive"},
        check=_check_member,
    ),
    ValueRecord("Binning", Binning),
    ValueRecord("LookupTable", LookupTable),
    ValueRecord("AdditiveModel", AdditiveModel),
    ValueRecord("AdditiveMember", AdditiveMember, check=_check_additive_member),
    ValueRecord("CentresMember", CentresMember, check=_check_centres_member),
    ValueRecord("LevelMeans", TargetEncoding),
    ValueRecord("Blend", Ensemble, attributes={"level_means": "encodings"}, check=_check_ensemble),
]


def _ensemble_from_format_2(old: Stored) -> Stored:
    """Its first member was always a kernel, whose space served the ensemble."""
    space = old.fields["members"][0].fields["tree"].fields["space"]
    return Stored(old.name, old.fields | {"space": space, "has_log_link": False, "exposure": None})


FROM_FORMAT_2: dict[str, Upgrade] = {"Blend": _ensemble_from_format_2}
