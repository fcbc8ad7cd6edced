"""The one table of the kernels that can be asked for by name."""

from typing import Any

from mercer.kernels import catalogue
from mercer.kernels.given import Learned, Precomputed
from mercer.kernels.kernel import Kernel

_CLASSES: tuple[type[Kernel], ...] = (
    catalogue.Linear,
    catalogue.Polynomial,
    catalogue.RBF,
    catalogue.Sigmoid,
    catalogue.Laplacian,
    catalogue.Matern,
    catalogue.Chi2,
    catalogue.AdditiveChi2,
    catalogue.Cosine,
    catalogue.Tanimoto,
    Precomputed,
)
KERNEL_NAMES = tuple(cls.name for cls in _CLASSES)
KERNEL_CLASSES: dict[str, type[Kernel]] = {cls.name: cls for cls in _CLASSES} | {
    "polynomial": catalogue.Polynomial,
    Learned.name: Learned,
}


def kernel_named(name: str, **parameters: Any) -> Kernel:
    """Return a kernel, with those of these parameters (gamma, degree, coef0, nu) that it has."""
    cls = KERNEL_CLASSES[name]
    return cls(**{key: parameters[key] for key in parameters.keys() & cls.__dataclass_fields__})
