"""The kernel members of the default ensemble. They differ so that their errors do."""

import math
from dataclasses import dataclass, replace

from mercer.ensemble.likelihoods import Bernoulli, Gaussian, Likelihood, Multinomial, Tweedie
from mercer.ensemble.responses import (
    Direct,
    Indicators,
    NewtonStep,
    Response,
    Robust,
    Softmax,
)
from mercer.kernel_learning.configs import (
    FINE_ROUGH,
    GENERAL_FOR_CLASSES,
    MIXED,
    ROUGH,
    SMOOTH,
    KernelConfig,
    TermConfig,
)
from mercer.kernels import RBF, Linear


@dataclass(frozen=True)
class MemberConfig:
    """How one kernel member is fitted."""

    kernel: KernelConfig
    response: Response
    ignores_time: bool = False
    """Whether it does not see the time features of a series, which may return to its mean."""
    wide_share: float = math.inf
    """With more columns than rows, it sees only the strongest: this many for each row."""
    fits_residuals: bool = False
    """Whether it fits what the additive member leaves, which each leaf would have to learn anew."""
    max_rows: float = math.inf
    """With more distinct rows it adds nothing to the other members, and is left out."""

    @property
    def carries_trend(self) -> bool:
        """Whether its maps are straight, so that it continues a series' trend."""
        return self.kernel.n_knots == 2


_FINE_MIXED = replace(MIXED, inverse_length_scale=4.0)
_WHITE_MIXED = replace(MIXED, whitens=True)
_FINE_WHITE_MIXED = replace(_FINE_MIXED, whitens=True)

_RICH = KernelConfig((ROUGH, MIXED, FINE_ROUGH, _FINE_MIXED), n_steps=150)
_WHITENED = KernelConfig(
    (_WHITE_MIXED, ROUGH, _FINE_WHITE_MIXED, FINE_ROUGH), likelihood_share=0.3, mixing_prior=0.25
)
_STRAIGHT = KernelConfig(
    (TermConfig(Linear()), TermConfig(RBF())),
    n_knots=2,
    column_prior=1.0,
    likelihood_share=1.0,
    freedom_cost=0.0,
    n_steps=70,
    batch_rows=(256, 384),
    has_local_batches=False,
    min_noise=1e-10,
)
_STIFF = KernelConfig(
    (TermConfig(Linear()), SMOOTH, ROUGH),
    column_prior=0.7,
    shape_prior=0.35,
    likelihood_share=1.0,
    freedom_cost=0.0,
    n_steps=60,
    has_local_batches=False,
)
_UNMIXED = KernelConfig(
    (ROUGH, FINE_ROUGH), n_knots=33, rank_share=0.5, column_prior=0.7, segment_prior=0.7
)

# Each list starts with its best single member.
_MEMBERS: dict[type[Likelihood], list[MemberConfig]] = {
    Gaussian: [
        MemberConfig(_RICH, Robust(log_strength=0.4), wide_share=0.7),
        MemberConfig(_WHITENED, Direct(), ignores_time=True, wide_share=0.05, fits_residuals=True),
        MemberConfig(_STRAIGHT, Direct()),
        MemberConfig(_STIFF, Direct(log_strength=0.8), max_rows=200),
    ],
    Tweedie: [
        MemberConfig(_RICH, NewtonStep(), wide_share=0.7),
        MemberConfig(_WHITENED, NewtonStep(), ignores_time=True, wide_share=0.05),
        MemberConfig(_STRAIGHT, NewtonStep()),
    ],
    Bernoulli: [
        MemberConfig(GENERAL_FOR_CLASSES, Softmax()),
        MemberConfig(_UNMIXED, Softmax(), ignores_time=True, max_rows=10_000),
    ],
    Multinomial: [
        MemberConfig(GENERAL_FOR_CLASSES, Softmax()),
        MemberConfig(_UNMIXED, Indicators(), ignores_time=True),
    ],
}


def default_members(likelihood: Likelihood) -> list[MemberConfig]:
    """Return the kernel members for a likelihood, the best single one first."""
    return _MEMBERS[type(likelihood)]
