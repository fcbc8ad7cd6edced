"""The settings of a learnt kernel: its terms, its priors and its schedule of learning."""

from dataclasses import dataclass, replace

from mercer.formulations.training import TrainingSet
from mercer.kernels import Laplacian, Matern
from mercer.kernels.catalogue import FormulaKernel

FEW_ROWS, _VERY_FEW_ROWS = 1500, 500


@dataclass(frozen=True)
class TermConfig:
    """One term of a sum of kernels. Each has its own maps of the columns."""

    kernel: FormulaKernel
    inverse_length_scale: float = 1.0
    """Multiplies the distances that it starts with."""
    mixes: bool = False
    """Whether it also learns a matrix that mixes the mapped columns."""
    whitens: bool = False
    """Whether the mixing starts by undoing the columns' correlations."""


ROUGH = TermConfig(Laplacian(gamma=1.0))
FINE_ROUGH = replace(ROUGH, inverse_length_scale=4.0)
SMOOTH = TermConfig(Matern(nu=2.5))
MIXED = replace(SMOOTH, mixes=True)


@dataclass(frozen=True)
class KernelConfig:
    """A sum of kernels and how it is learnt. Priors are standard deviations of logarithms."""

    terms: tuple[TermConfig, ...]
    n_knots: int = 17
    rank_share: float = 0.25
    """The maps start between the column's values (0) and their ranks (1)."""
    extrapolation_range: float = 0.25
    """A map goes on straight past each end, for this share of the column's range."""
    column_prior: float = 1.5
    shape_prior: float = 0.5
    """Of the slow changes in a map's slope."""
    segment_prior: float = 0.3
    mixing_prior: float = 0.15
    likelihood_share: float = 0.0
    """The marginal likelihood's share of the objective. Leave-one-out errors have the rest."""
    n_steps: int = 130
    batch_rows: tuple[int, int] = (256, 768)
    """In the first step, and in the last."""
    has_local_batches: bool = True
    freedom_cost: float = 0.01
    """The share of the squared error that a fit must save to give every row its own target back.

    Leave-one-out errors alone cannot tell noise from a term so short that it links no two rows.
    """
    min_noise: float = 1e-4
    """As a share of the kernel's size. Under float32's limit, the learning is in float64."""
    ignored: tuple[int, ...] = ()
    """Columns that it does not see."""

    def adapted_to(self, training: TrainingSet) -> "KernelConfig":
        """Return the settings for a training set of this size and kind."""
        config, (n_rows, width) = self, training.X.shape
        if training.structure.is_series:
            # A drift seldom goes on as it ended, so only straight maps carry a trend forward.
            config = replace(config, extrapolation_range=0.0 if self.n_knots > 2 else 100.0)
        if width > n_rows:
            # Among so many columns, some match the target by chance.
            config = replace(config, column_prior=self.column_prior * (n_rows / width) ** 0.5)
        if n_rows > FEW_ROWS:
            return config
        # On few rows, leave-one-out errors are easily overfitted, and fewer steps are needed.
        are_very_few = n_rows <= _VERY_FEW_ROWS
        return replace(
            config,
            likelihood_share=max(self.likelihood_share, 0.5 if are_very_few else 0.3),
            mixing_prior=min(self.mixing_prior, 0.1 if are_very_few else 0.15),
            n_steps=min(self.n_steps, 70 if are_very_few else 90),
            batch_rows=(256, 512),
        )


# The best single kernels.
GENERAL = KernelConfig((ROUGH, MIXED, FINE_ROUGH))
GENERAL_FOR_CLASSES = replace(GENERAL, mixing_prior=0.1, column_prior=1.0)
