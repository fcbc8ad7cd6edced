"""The kinds of kernel that are learnt. They differ so that their errors do."""

from dataclasses import dataclass, replace

from mercer.kernel_learning.training_set import Lesson
from mercer.kernels import RBF, Laplacian, Linear, Matern
from mercer.kernels.catalogue import FormulaKernel


@dataclass(frozen=True)
class TermConfig:
    """One term of a sum. Each has its own maps of the columns."""

    kernel: FormulaKernel
    fineness: float = 1.0
    """Multiplies the distances that it starts with."""
    mixes: bool = False
    """Whether it also learns a matrix that mixes the mapped columns."""
    whitens: bool = False
    """Whether the mixing starts by undoing the columns' correlations."""


ROUGH = TermConfig(Laplacian(gamma=1.0))
FINE_ROUGH = replace(ROUGH, fineness=4.0)
SMOOTH = TermConfig(Matern(nu=2.5))
MIXED = replace(SMOOTH, mixes=True)
FINE_MIXED = replace(MIXED, fineness=4.0)
WHITENED = replace(MIXED, whitens=True)
FINE_WHITENED = replace(WHITENED, fineness=4.0)
OBLIQUE = replace(FINE_ROUGH, mixes=True, whitens=True)


@dataclass(frozen=True)
class KernelConfig:
    """A sum of kernels, its priors and how it is learnt. Priors are deviations of logarithms."""

    terms: tuple[TermConfig, ...]
    n_knots: int = 17
    rank_share: float = 0.25
    """The maps start between the column's values (0) and their ranks (1)."""
    reach: float = 0.25
    """A map goes on straight past each end, for this share of the column's range."""
    column_prior: float = 1.5
    shape_prior: float = 0.5
    """Of the slow changes in a map's slope."""
    piece_prior: float = 0.3
    mixing_prior: float = 0.15
    likelihood_share: float = 0.0
    """The marginal likelihood's share of the objective. Leave-one-out errors have the rest."""
    n_steps: int = 130
    batch_rows: tuple[int, int] = (256, 768)
    """In the first step, and in the last."""
    has_local_batches: bool = True
    least_noise: float = 1e-4
    """As a share of the kernel's size. Under float32's limit, the learning is in float64."""
    bend: float = 0.0
    """How far a skewed target is bent toward symmetry, from 0 to 1."""
    is_robust: bool = False
    """Whether rows far from their neighbours' prediction get less weight."""
    is_probit: bool = False
    """Whether two classes are fitted by their likelihood, and not by least squares."""
    has_trends: bool = False
    """Whether the kernel fits what an additive model of all rows leaves."""
    ignored: tuple[int, ...] = ()
    """Columns that it does not see."""
    is_optional: bool = False
    """Whether it is solved on many rows only if a rough solve shows promise."""


_GENERAL = KernelConfig((ROUGH, MIXED, FINE_ROUGH), is_robust=True)
_RICH = KernelConfig((ROUGH, MIXED, FINE_ROUGH, FINE_MIXED), n_steps=170, bend=0.4, is_robust=True)
_BENT = KernelConfig((ROUGH, MIXED, FINE_MIXED), rank_share=0.1, bend=0.75)
_DEEP = KernelConfig(
    (MIXED, ROUGH, FINE_MIXED, FINE_ROUGH), likelihood_share=0.3, mixing_prior=0.25
)
_WHITENED = replace(_DEEP, terms=(WHITENED, ROUGH, FINE_WHITENED, FINE_ROUGH))
_OBLIQUE = KernelConfig((MIXED, ROUGH, FINE_WHITENED, OBLIQUE), mixing_prior=0.25, bend=0.2)
_STRAIGHT = KernelConfig(
    (TermConfig(Linear()), TermConfig(RBF())),
    n_knots=2,
    column_prior=1.0,
    likelihood_share=1.0,
    n_steps=70,
    batch_rows=(256, 384),
    has_local_batches=False,
    least_noise=1e-10,
    is_optional=True,
)
_STIFF = KernelConfig(
    (TermConfig(Linear()), SMOOTH, ROUGH),
    column_prior=0.7,
    shape_prior=0.35,
    likelihood_share=1.0,
    n_steps=60,
    batch_rows=(256, 576),
    has_local_batches=False,
    bend=0.8,
    is_optional=True,
)
_GENERAL_FOR_CLASSES = KernelConfig((ROUGH, MIXED, FINE_ROUGH), mixing_prior=0.1, column_prior=1.0)
_UNMIXED = KernelConfig(
    (ROUGH, FINE_ROUGH), n_knots=33, rank_share=0.5, column_prior=0.7, piece_prior=0.7
)
_PROBIT = KernelConfig(
    (ROUGH, FINE_ROUGH),
    n_knots=48,
    piece_prior=0.8,
    n_steps=80,
    batch_rows=(512, 512),
    has_local_batches=False,
    is_probit=True,
)

_FEW_ROWS, _MIN_ROWS_FOR_TRENDS, MANY_ROWS = 500, 5500, 30_000
WIDEST_TREND = 100


def adapted(config: KernelConfig, lesson: Lesson) -> KernelConfig:
    """Return the recipe for rows like these."""
    n_rows, width = lesson.X.shape
    if lesson.is_series and config.n_knots > 2:
        # A drift seldom goes on as it ended, so only straight maps carry a trend forward.
        config = replace(config, reach=0.0)
    if width > n_rows:
        # Among so many columns, some match the target by chance, and a bend would magnify that.
        column_prior = config.column_prior * (n_rows / width) ** 0.5
        config = replace(config, column_prior=column_prior, bend=0.0)
    if n_rows > 3 * _FEW_ROWS:
        return config
    # On few rows, leave-one-out errors are easily overfitted, and fewer steps are needed.
    are_few = n_rows <= _FEW_ROWS
    return replace(
        config,
        likelihood_share=max(config.likelihood_share, 0.5 if are_few else 0.3),
        mixing_prior=min(config.mixing_prior, 0.1 if are_few else 0.15),
        n_steps=min(config.n_steps, 70 if are_few else 90),
        batch_rows=(256, 512),
    )


def general_config(lesson: Lesson) -> KernelConfig:
    """Return the best all-rounder."""
    return adapted(_GENERAL_FOR_CLASSES if lesson.has_classes else _GENERAL, lesson)


def configs_for(lesson: Lesson) -> list[KernelConfig]:
    """Return the members of a blend, the best all-rounder first."""
    if not lesson.has_classes:
        configs = [_RICH, _OBLIQUE, _BENT, _WHITENED, _STRAIGHT]
        if len(lesson) <= 3 * _FEW_ROWS:
            configs = [_GENERAL, _RICH, _BENT, _WHITENED, _STRAIGHT, _STIFF]
    elif lesson.targets.shape[1] == 1:
        configs = [_GENERAL_FOR_CLASSES, _UNMIXED, _PROBIT, _STIFF]
    else:
        configs = [_GENERAL_FOR_CLASSES, _DEEP, _UNMIXED, _STRAIGHT]
    if len(lesson) > MANY_ROWS:
        configs = [config for config in configs if not config.is_optional][:3]
    # Fine knots would tell groups and times apart, and say nothing of new ones.
    if (
        len(lesson) > _MIN_ROWS_FOR_TRENDS
        and lesson.blocks is None
        and lesson.X.shape[1] <= WIDEST_TREND
    ):
        configs[1] = replace(configs[1], has_trends=True)
    # A series may keep its latest level or return to its usual one, so members differ on that.
    if clocks := lesson.clocks():
        for index, config in enumerate(configs):
            if index in (1, 3) and not config.is_optional:
                configs[index] = replace(config, ignored=clocks)
    return [adapted(config, lesson) for config in configs]
