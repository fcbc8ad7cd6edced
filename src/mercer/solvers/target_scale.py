"""The location and scale of targets, measured so that a few outliers do not decide them.

A loss with a bounded slope has the same minimiser however far away an outlier is, while its
objective and the targets' spread grow without limit. So no tolerance is relative to those: each is
relative to what the winsorised targets give.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mercer.runtime.arrays import Floats
from mercer.runtime.moments import moments, weighted_means
from mercer.runtime.partitions import mapped, per_block

# A target is an outlier beyond this many median absolute deviations from the median.
_OUTLIER_DEVIATIONS = 30
_SAMPLE_PER_BLOCK = 2048


@dataclass(frozen=True)
class TargetScale:
    """The targets' location and scale. The defaults suit labels of -1 and +1."""

    constants: Floats
    """A good constant for each score to start from."""
    is_offset: bool = False
    """Whether the loss depends only on y - score, so that the constants may be taken from y."""
    spread: float = 1.0
    """The standard deviation of the winsorised targets."""
    unit: float = 1.0
    """The size of a typical error: the spread, unless that is 0."""
    full_unit: float = 1.0
    """The same of the targets as they are."""
    full_range: float = 2.0
    median: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    """Targets are winsorised to these limits, which are infinite if there is no outlier."""

    @classmethod
    def from_means(cls, targets: Floats, weights: Floats) -> "TargetScale":
        """Return the scale for the squared loss, whose minimiser does follow every target."""
        return cls(weighted_means(targets, weights), is_offset=True)

    @classmethod
    def from_target(cls, target: Floats, weights: Floats, epsilon: float) -> "TargetScale":
        """Return the scale for a loss that ignores errors within ``epsilon``."""
        whole = moments(target, weights)
        median, radius = _median_and_radius(target, weights)
        low, high = median - radius, median + radius
        if whole.low < low or whole.high > high:
            winsorised = moments(mapped(lambda part: part.clip(low, high), target, float), weights)
        else:
            winsorised = whole
            low, high = -math.inf, math.inf
        # If the tube holds all the data, the middle is the optimum.
        is_inside = whole.high - whole.low <= 2 * epsilon
        constant = (whole.low + whole.high) / 2 if is_inside else winsorised.mean
        unit = winsorised.spread or abs(winsorised.mean) or 1.0
        return cls(
            constants=np.array([constant]),
            is_offset=True,
            spread=winsorised.spread,
            unit=unit,
            full_unit=whole.spread or unit,
            full_range=whole.high - whole.low,
            median=median,
            low=low,
            high=high,
        )

    def centred(self) -> "TargetScale":
        """Return the scale of the targets less their constants."""
        shift = float(self.constants[0])
        return replace(
            self,
            constants=np.zeros_like(self.constants),
            median=self.median - shift,
            low=self.low - shift,
            high=self.high - shift,
        )


def _lower_median(values: Floats) -> float:
    place = (len(values) - 1) // 2
    return float(np.partition(values, place)[place])


def centred_winsorised(targets: Floats) -> tuple[Floats, Floats]:
    """Return the medians (n_targets, 1), and the targets less those, winsorised."""
    medians, radii = _medians_and_radii(targets[:, :: 1 + targets.shape[1] // _SAMPLE_PER_BLOCK])
    return medians, (targets - medians).clip(-radii, radii)


def winsorised_sum(sizes: Floats) -> float:
    """Return the sum of non-negative values, with outliers clipped to a multiple of the median."""
    sizes = sizes[sizes > 0]
    if not len(sizes):
        return 0.0
    return float(np.minimum(sizes, _OUTLIER_DEVIATIONS * _lower_median(sizes)).sum())


def _sample(values: Floats, weights: Floats) -> Floats:
    if not weights.all():
        values = values[weights > 0]
    return values[:: 1 + len(values) // _SAMPLE_PER_BLOCK]


def _median_and_radius(target: Floats, weights: Floats) -> tuple[float, float]:
    """Return the median and the outlier radius, unweighted so that no heavy row sets them."""
    sample = np.concatenate(per_block(_sample, target, weights))
    medians, radii = _medians_and_radii(sample[None])
    return float(medians[0, 0]), float(radii[0, 0])


def _medians_and_radii(samples: Floats) -> tuple[Floats, Floats]:
    """Return each row's lower median, and the distance beyond which outliers lie, as columns."""
    last = samples.shape[1] - 1
    deviations = samples.copy()
    deviations.partition(last // 2)
    medians = deviations[:, last // 2, None].copy()
    deviations -= medians
    np.abs(deviations, out=deviations)
    deviations.sort()
    # Ties with the median are left out: a target that is mostly 0 has a scale all the same.
    n_ties = (deviations == 0).sum(axis=1)
    typical = deviations[np.arange(len(samples)), (n_ties + last) // 2, None]
    return medians, np.where(typical > 0, _OUTLIER_DEVIATIONS * typical, math.inf)
