"""The members of the default ensemble. They differ so that their errors do."""

from dataclasses import dataclass, replace

import numpy as np

from mercer.ensemble.additive import MAX_ADDITIVE_COLUMNS
from mercer.ensemble.likelihoods import Gaussian, Indicators, Likelihood, Probit, RobustGaussian
from mercer.formulations.training import TrainingSet
from mercer.kernel_learning.configs import (
    FEW_ROWS,
    FINE_ROUGH,
    GENERAL,
    GENERAL_FOR_CLASSES,
    MIXED,
    ROUGH,
    SMOOTH,
    KernelConfig,
    TermConfig,
)
from mercer.kernels import RBF, Linear

_MIN_ROWS_FOR_ADDITIVE, MANY_ROWS = 5500, 30_000


@dataclass(frozen=True)
class MemberConfig:
    """How one member is fitted."""

    kernel: KernelConfig
    likelihood: Likelihood
    log_strength: float = 0.0
    """How far a skewed target is log-transformed toward symmetry, from 0 to 1."""
    has_additive_model: bool = False
    """Whether the kernel fits the residuals of an additive model of all rows."""
    ignores_time: bool = False
    """Whether it does not see the time features of a series, which may return to its mean."""
    is_optional: bool = False
    """Whether it is solved on many rows only if a rough solve shows promise."""


_FINE_MIXED = replace(MIXED, inverse_length_scale=4.0)
_WHITE_MIXED = replace(MIXED, whitens=True)
_FINE_WHITE_MIXED = replace(_WHITE_MIXED, inverse_length_scale=4.0)
_OBLIQUE_ROUGH = replace(FINE_ROUGH, mixes=True, whitens=True)

_RICH = KernelConfig((ROUGH, MIXED, FINE_ROUGH, _FINE_MIXED), n_steps=170)
_UNRANKED = KernelConfig((ROUGH, MIXED, _FINE_MIXED), rank_share=0.1)
_DEEP = KernelConfig(
    (MIXED, ROUGH, _FINE_MIXED, FINE_ROUGH), likelihood_share=0.3, mixing_prior=0.25
)
_WHITENED = replace(_DEEP, terms=(_WHITE_MIXED, ROUGH, _FINE_WHITE_MIXED, FINE_ROUGH))
_OBLIQUE = KernelConfig((MIXED, ROUGH, _FINE_WHITE_MIXED, _OBLIQUE_ROUGH), mixing_prior=0.25)
_LINEAR_MAPS = KernelConfig(
    (TermConfig(Linear()), TermConfig(RBF())),
    n_knots=2,
    column_prior=1.0,
    likelihood_share=1.0,
    n_steps=70,
    batch_rows=(256, 384),
    has_local_batches=False,
    min_noise=1e-10,
)
_REGULARISED = KernelConfig(
    (TermConfig(Linear()), SMOOTH, ROUGH),
    column_prior=0.7,
    shape_prior=0.35,
    likelihood_share=1.0,
    n_steps=60,
    batch_rows=(256, 576),
    has_local_batches=False,
)
_UNMIXED = KernelConfig(
    (ROUGH, FINE_ROUGH), n_knots=33, rank_share=0.5, column_prior=0.7, segment_prior=0.7
)
_MANY_KNOTS = KernelConfig(
    (ROUGH, FINE_ROUGH),
    n_knots=48,
    segment_prior=0.8,
    n_steps=80,
    batch_rows=(512, 512),
    has_local_batches=False,
)

# Each list starts with its best single member.
_FOR_REGRESSION = (
    MemberConfig(_RICH, RobustGaussian(), log_strength=0.4),
    MemberConfig(
        _OBLIQUE, Gaussian(), log_strength=0.2, has_additive_model=True, ignores_time=True
    ),
    MemberConfig(_UNRANKED, Gaussian(), log_strength=0.75),
    MemberConfig(_WHITENED, Gaussian(), ignores_time=True),
    MemberConfig(_LINEAR_MAPS, Gaussian(), is_optional=True),
)
_FOR_SMALL_REGRESSION = (
    MemberConfig(GENERAL, RobustGaussian()),
    MemberConfig(_RICH, RobustGaussian(), log_strength=0.4, ignores_time=True),
    *_FOR_REGRESSION[2:],
    MemberConfig(_REGULARISED, Gaussian(), log_strength=0.8, is_optional=True),
)
_FOR_TWO_CLASSES = (
    MemberConfig(GENERAL_FOR_CLASSES, Indicators()),
    MemberConfig(_UNMIXED, Indicators(), has_additive_model=True, ignores_time=True),
    MemberConfig(_MANY_KNOTS, Probit()),
    MemberConfig(_REGULARISED, Indicators(), is_optional=True),
)
_FOR_MANY_CLASSES = (
    MemberConfig(GENERAL_FOR_CLASSES, Indicators()),
    MemberConfig(_DEEP, Indicators(), has_additive_model=True, ignores_time=True),
    MemberConfig(_UNMIXED, Indicators()),
    MemberConfig(_LINEAR_MAPS, Indicators(), is_optional=True),
)


def _time_features(training: TrainingSet) -> tuple[int, ...]:
    """Return the columns of a series that only ever rise with time, or only fall."""
    blocks = training.structure.blocks
    if not training.structure.is_series or blocks is None:
        return ()
    order = np.argsort(blocks, kind="stable")
    starts = np.unique(blocks[order], return_index=True)[1]
    lows, highs = (each.reduceat(training.X[order], starts) for each in (np.minimum, np.maximum))
    rises, falls = (highs[:-1] <= lows[1:]).all(axis=0), (lows[:-1] >= highs[1:]).all(axis=0)
    return tuple(np.flatnonzero(rises != falls).tolist())


def default_members(training: TrainingSet) -> list[MemberConfig]:
    """Return the members that suit a training set of distinct rows, the best single one first."""
    n_rows, width = training.X.shape
    members: tuple[MemberConfig, ...]
    if training.classes:
        members = _FOR_TWO_CLASSES if len(training.classes) == 2 else _FOR_MANY_CLASSES
    else:
        members = _FOR_SMALL_REGRESSION if n_rows <= FEW_ROWS else _FOR_REGRESSION
    if n_rows > MANY_ROWS:
        members = tuple(member for member in members if not member.is_optional)[:3]
    # Fine knots would tell groups and times apart, and say nothing of new ones.
    suits_additive = (
        n_rows > _MIN_ROWS_FOR_ADDITIVE
        and training.structure.blocks is None
        and width <= MAX_ADDITIVE_COLUMNS
    )
    time_features = _time_features(training)

    def adapted(member: MemberConfig) -> MemberConfig:
        kernel = replace(member.kernel, ignored=time_features if member.ignores_time else ())
        return replace(
            member,
            kernel=kernel.adapted_to(training),
            # Among many columns some match the target by chance, which a transform would magnify.
            log_strength=member.log_strength if width <= n_rows else 0.0,
            has_additive_model=member.has_additive_model and suits_additive,
        )

    return list(map(adapted, members))
