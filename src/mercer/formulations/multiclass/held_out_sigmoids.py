"""Sigmoids for a model whose kernel is learnt, from rows held out of the kernel's fit."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mercer.formulations.multiclass.class_pairs import class_pairs
from mercer.formulations.training import TrainingSet
from mercer.model.link import Link
from mercer.model.model import Model
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.partitions import sample_rows, take, without_rows
from mercer.solvers.folds import stratified_folds
from mercer.solvers.sigmoid import fit_sigmoid

_MAX_ROWS = 100_000
_MIN_HELD_OUT = 500
_MIN_ROWS_PER_SIDE = 10


def held_out_scores(
    training: TrainingSet, fit: Callable[[TrainingSet], Model]
) -> tuple[Floats, Indices, Floats]:
    """Return scores (n_held_out, n_scores), codes and weights, from as few folds as suffice."""
    random = np.random.RandomState(0)
    rows = sample_rows(training.weights, _MAX_ROWS, random)
    codes = take(training.y, rows)
    may_leave = np.bincount(codes)[codes] >= _MIN_ROWS_PER_SIDE
    rows, codes = rows[may_leave], codes[may_leave]
    parts: list[tuple[Floats, Indices, Floats]] = []
    for fold in map(np.sort, stratified_folds(codes, random.random_sample(len(rows)))):
        if sum(len(part[1]) for part in parts) >= _MIN_HELD_OUT:
            break
        held_out = rows[fold]
        weights = without_rows(training.weights, held_out)
        # A nu that all rows allow may be infeasible without these.
        with suppress(ValueError), training.resources.borrowed():
            model = fit(replace(training, weights=weights, advice=[]))
            if training.monitor.limit_reached:
                break
            scores = model.predict(take(training.X, held_out), training.resources)
            parts.append((scores, codes[fold], take(training.weights, held_out)))
    if not parts:
        return np.zeros((0, 0)), codes[:0], np.zeros(0)
    scores, codes, weights = map(np.concatenate, zip(*parts, strict=True))
    return scores, codes, weights


def _sides(link: Link, codes: Indices) -> list[tuple[Floats, Floats]]:
    """Return masks of the positive and the negative rows of each score."""
    n_classes = len(link.is_present)
    if link.scheme == "one_vs_one" or n_classes == 2:
        return [(codes == pair.first, codes == pair.second) for pair in class_pairs(n_classes)]
    return [(codes == code, codes != code) for code in range(n_classes)]


def with_refitted_sigmoids(link: Link, scores: Floats, codes: Indices, weights: Floats) -> Link:
    """Return the link with each sigmoid refitted that has enough of these rows on both sides."""
    assert link.sigmoids is not None
    sigmoids = link.sigmoids.copy()
    n_paired = len(link.is_present) if link.scheme == "one_vs_one" else 2
    for index, sides in enumerate(_sides(link, codes)):
        is_positive, is_negative = (side & (weights > 0) for side in sides)
        if min(is_positive.sum(), is_negative.sum()) >= _MIN_ROWS_PER_SIDE:
            rows = is_positive | is_negative
            sigmoids[index] = fit_sigmoid(
                scores[rows, index], is_positive[rows], weights[rows], n_paired
            )
    return replace(link, sigmoids=sigmoids)
