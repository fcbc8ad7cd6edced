"""The default model without each of its parts, as a ratio to the whole model."""

import math
from contextlib import AbstractContextManager
from dataclasses import replace
from statistics import geometric_mean
from typing import NamedTuple
from unittest.mock import patch

from benchmarks.processes import logging_failure
from benchmarks.quality import accuracy_data as data
from benchmarks.quality.accuracy import SEEDS, run
from benchmarks.quality.accuracy_suite import seeded_run
from mercer import MercerClassifier, MercerRegressor
from mercer.ensemble import additive, additive_members, fitting
from mercer.ensemble.likelihoods import Bernoulli, Gaussian, Multinomial
from mercer.ensemble.members import default_members
from mercer.estimators.ensemble import EnsembleClassifier, EnsembleRegressor

_REGRESSIONS = data.SUITE_REGRESSIONS + data.REGRESSIONS
_BINARY = data.SUITE_BINARY + tuple(name for name in data.CLASSIFICATIONS if name != "letter")
_MULTICLASS = (*data.SUITE_MULTICLASS, "letter")
_LARGE = (*data.LARGE_SUITE, "flights")
_TASKS = {
    "regression": (Gaussian(), _REGRESSIONS),
    "two classes": (Bernoulli(), _BINARY),
    "more classes": (Multinomial(), _MULTICLASS),
}


class Ablation(NamedTuple):
    """A patch that takes one part out of the default model, and the tables to try it on."""

    title: str
    patch: AbstractContextManager
    names: tuple[str, ...] = _REGRESSIONS + _BINARY + _MULTICLASS
    n_rows: int = data.MAX_ROWS


def _without_member(likelihood, index):
    def members(likelihood):
        return [each for k, each in enumerate(default_members(likelihood)) if k != index]

    if isinstance(likelihood, Gaussian):
        return patch.object(MercerRegressor, "_ensemble", EnsembleRegressor(members))
    return patch.object(MercerClassifier, "_ensemble", EnsembleClassifier(members))


def _with_effort(**changes):
    for_rows = fitting.Effort.for_rows
    return patch.object(fitting.Effort, "for_rows", lambda n: replace(for_rows(n), **changes))


def ablations():
    """Yield an ``Ablation`` for each kernel member of each task, and for each other part."""
    for task, (likelihood, names) in _TASKS.items():
        for index, member in enumerate(default_members(likelihood)):
            title = f"{task}: kernel member {index + 1} ({type(member.response).__name__})"
            n_rows = min(member.max_rows, data.MAX_ROWS)
            yield Ablation(title, _without_member(likelihood, index), names, n_rows)
    yield Ablation("additive members: pairs", patch.object(additive, "N_PAIR_ROUNDS", 0))
    yield Ablation(
        "additive members: the log link",
        patch.object(Gaussian, "alternative", return_value=None),
        _REGRESSIONS,
    )
    yield Ablation(
        "additive members: the matching kernel",
        patch.object(additive_members, "MAX_LEVELS", math.inf),
    )
    yield Ablation(
        "target encodings",
        patch.object(fitting, "with_target_encodings", lambda training, *_: (training, ())),
    )
    yield Ablation(
        "further learning", _with_effort(further_learning=0.0), _LARGE, data.MAX_LARGE_ROWS
    )
    yield Ablation(
        "a kernel of the additive member's residuals",
        _with_effort(fits_residuals=False),
        ("mine_injuries", "taxi_tips_nyc", "motor_claim_count_be", "flights"),
        data.MAX_LARGE_ROWS,
    )


def _row(ablation, folder, names):
    losses, times = {}, []
    for name in names:
        split = data.reference_split(folder, name, ablation.n_rows)
        whole = seeded_run(split, SEEDS[0])
        with ablation.patch:
            rest = run("Mercer", split, random_state=SEEDS[0])
        losses[name] = rest.loss / whole.loss
        times.append(rest.seconds / whole.seconds)
    n_changed = sum(not math.isclose(ratio, 1, rel_tol=1e-6) for ratio in losses.values())
    worst = max(losses, key=losses.get)
    return (
        f"|{ablation.title}|{ablation.n_rows:,}|{len(names)}|{n_changed}"
        f"|{geometric_mean(losses.values()):.4f}|{losses[worst]:.3f}|{worst}"
        f"|{geometric_mean(times):.2f}|"
    )


def table(folder, only, peers):
    yield "|left out|most rows|tables|tables changed|geometric mean|worst|worst table|fit time|"
    yield "|-" * 8 + "|"
    for ablation in ablations():
        if names := [name for name in ablation.names if only in name]:
            with logging_failure(ablation.title):
                yield _row(ablation, folder, names)
