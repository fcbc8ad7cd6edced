"""The kernels of ``sklearn.gaussian_process.kernels`` as Mercer's, which run on the tiles."""

import importlib
import sys
from typing import Any

import numpy as np

from mercer import kernels
from mercer.kernels import Kernel

_MODULE = "sklearn.gaussian_process.kernels"
_SAME_PARAMETERS: dict[str, type[Kernel]] = {
    "ConstantKernel": kernels.Constant,
    "ExpSineSquared": kernels.Periodic,
    "Matern": kernels.Matern,
    "RationalQuadratic": kernels.RationalQuadratic,
    "RBF": kernels.RBF,
    "WhiteKernel": kernels.White,
}
_PAIRS = {"Product": kernels.Product, "Sum": kernels.Sum}


def is_sklearn_kernel(kernel: Any) -> bool:
    """Say whether this is a kernel of scikit-learn's. Nobody has one until that is imported."""
    return _MODULE in sys.modules and isinstance(kernel, sys.modules[_MODULE].Kernel)


def check_unmixed(kernel: Any) -> None:
    """Refuse a Mercer kernel in scikit-learn's sum or product, which takes it for a constant."""
    if any(isinstance(part, Kernel) for part in kernel.get_params().values()):
        raise ValueError(
            "A sum or product cannot mix scikit-learn's kernels with Mercer's. Take all its parts "
            "from mercer.kernels, or all from sklearn.gaussian_process.kernels."
        )


def _plain(value: Any) -> Any:
    """Return a parameter in Python's types. Setting ``theta`` leaves NumPy's, and arrays of one."""
    if isinstance(value, str):
        return value
    values = np.squeeze(np.asarray(value, float))
    return tuple(values.tolist()) if values.ndim else float(values)


def _converted(kernel: Any, keeps_noise: bool) -> Kernel:
    # A subclass may have another formula.
    name = type(kernel).__name__ if type(kernel).__module__ == _MODULE else ""
    if name in _PAIRS:
        return _PAIRS[name](_converted(kernel.k1, keeps_noise), _converted(kernel.k2, keeps_noise))
    if name == "DotProduct":
        bounds = _plain(kernel.sigma_0_bounds)
        if not isinstance(bounds, str):
            bounds = _plain(np.square(bounds))
        return kernels.Constant(_plain(kernel.sigma_0) ** 2, bounds) + kernels.Linear()
    if name == "WhiteKernel" and not keeps_noise:
        return kernels.White(0.0, "fixed")
    if name not in _SAME_PARAMETERS:
        raise ValueError(f"Mercer has no kernel like {kernel!r}.")
    parameters = {key: _plain(value) for key, value in kernel.get_params(deep=False).items()}
    return _SAME_PARAMETERS[name](**parameters)


def from_sklearn(kernel: Any, keeps_noise: bool = False) -> Kernel | None:
    """Return the same kernel as Mercer's, or None if Mercer lacks a part of it.

    As a function of two matrices a ``WhiteKernel`` is 0, and so it stays without ``keeps_noise``.
    """
    if not is_sklearn_kernel(kernel):
        return None
    try:
        return _converted(kernel, keeps_noise)
    except (TypeError, ValueError):  # Such as a Matern kernel of another order.
        return None


def sklearn_kernel_named(name: str, parameters: dict[str, Any]) -> Any:
    """Return a kernel of scikit-learn's, of a kind that Mercer has too; or None."""
    if name not in (*_SAME_PARAMETERS, *_PAIRS, "DotProduct"):
        return None
    kernel = getattr(importlib.import_module(_MODULE), name)(**parameters)
    return kernel if from_sklearn(kernel, keeps_noise=True) else None
