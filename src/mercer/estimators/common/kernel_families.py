"""From a Gaussian process's ``kernel`` parameter to the family of kernels that it may choose."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from mercer.estimators.common.sklearn_kernels import check_unmixed, from_sklearn, is_sklearn_kernel
from mercer.kernels import Kernel
from mercer.kernels.derivatives import Contraction, Family, KernelFamily
from mercer.kernels.given import Function
from mercer.kernels.grams.gram import Gram, ShiftedGram
from mercer.kernels.objects import ObjectFunction, Objects, objects_at
from mercer.runtime.arrays import Floats, Rows, spans
from mercer.runtime.resources import Resources

# Of the blocks whose gradients scikit-learn forms, two at a time.
_BLOCK_ROWS = 128


class _SklearnFamily(Family):
    """The family of a scikit-learn kernel, whose ``theta`` it takes."""

    def __init__(self, given: Any) -> None:
        self._given = given
        self.theta = given.theta
        self.bounds = given.bounds.reshape(-1, 2)

    def as_given(self, theta: Floats) -> Any:
        if np.array_equal(theta, self.theta):
            return clone(self._given)  # Not rounded by way of logarithms.
        return self._given.clone_with_theta(theta)


class _Converted(_SklearnFamily):
    """A kernel of scikit-learn's that runs on the tiles."""

    def __init__(self, given: Any, converted: Kernel) -> None:
        super().__init__(given)
        self._family = KernelFamily(converted)
        # DotProduct's sigma_0 is the root of a constant.
        free = [each for each in given.hyperparameters if not each.fixed]
        is_root = [each.name.endswith("sigma_0") for each in free for _ in range(each.n_elements)]
        self._exponents = np.where(is_root, 2.0, 1.0)
        self.powers = self._family.powers * self._exponents

    def _own(self, theta: Floats) -> Floats:
        return self._family.theta if np.array_equal(theta, self.theta) else theta * self._exponents

    def kernel(self, theta: Floats) -> Kernel:
        return self._family.kernel(self._own(theta))

    def contract(
        self, theta: Floats, X: Rows, G: Floats, probes: Floats, resources: Resources
    ) -> Contraction:
        totals, images = self._family.contract(self._own(theta), X, G, probes, resources)
        return Contraction(totals * self._exponents, images * self._exponents[:, None, None])


def _with_noise(signal: Gram, X: Rows, matrix_of: Callable[..., Floats]) -> Gram:
    blocks = [X[part] for part in spans(X.shape[0], _BLOCK_ROWS)]
    whole = np.concatenate([matrix_of(rows).diagonal() for rows in blocks])
    return ShiftedGram(signal, whole - signal.diagonal)


@dataclass(eq=False, repr=False)
class _NoisyFunction(Function):
    """A kernel of scikit-learn's, which has its white noise when it is called with one matrix."""

    def gram(self, X: Rows, resources: Resources) -> Gram:
        return _with_noise(super().gram(X, resources), X, self.function)

    def without_noise(self) -> Kernel:
        return Function(self.function)


@dataclass(eq=False, repr=False)
class _NoisyObjectFunction(ObjectFunction):
    """The same, for a kernel that was written for strings or other objects."""

    def gram(self, X: Rows, resources: Resources) -> Gram:
        kernel: Any = self.function
        return _with_noise(super().gram(X, resources), X, lambda rows: kernel(self.named_by(rows)))

    def without_noise(self) -> Kernel:
        return ObjectFunction(self.function, self.objects, self.new)


class _Unconverted(_SklearnFamily):
    """A kernel of scikit-learn's kind that gives its own values and gradients."""

    def __init__(self, given: Any, objects: Objects | None) -> None:
        super().__init__(given)
        self._objects = objects
        self.powers = np.zeros(len(self.theta))

    def kernel(self, theta: Floats) -> Kernel:
        if self._objects is None:
            return _NoisyFunction(self.as_given(theta))
        return _NoisyObjectFunction(self.as_given(theta), self._objects)

    def contract(
        self, theta: Floats, X: Rows, G: Floats, probes: Floats, resources: Resources
    ) -> Contraction:
        """Sum the gradients by pairs of blocks, since the kernel gives them only within one."""
        kernel, blocks = self.as_given(theta), list(spans(len(G), _BLOCK_ROWS))
        totals, images = np.zeros(len(theta)), np.zeros((len(theta), *probes.shape))

        def gradients(rows: Rows) -> Floats:
            points = rows if self._objects is None else objects_at(self._objects, rows)
            return kernel(points, eval_gradient=True)[1]

        def add(down: slice, across: slice, derivatives: Floats) -> None:
            totals[:] += np.tensordot(G[down, across], derivatives)
            images[:, :, down] += (probes[:, across] @ derivatives).T

        for index, down in enumerate(blocks):
            add(down, down, gradients(X[down]))
            for across in blocks[:index]:
                both = gradients(X[np.r_[across, down]])
                add(down, across, both[_BLOCK_ROWS:, :_BLOCK_ROWS])
                add(across, down, both[:_BLOCK_ROWS, _BLOCK_ROWS:])
        return Contraction(totals, images)


class _PlainFunction(KernelFamily):
    """A function of two matrices, which has no parameters to fit."""

    def __init__(self, function: Callable[[Rows, Rows], Floats], objects: Objects | None) -> None:
        kernel = Function(function) if objects is None else ObjectFunction(function, objects)
        super().__init__(kernel)
        self._function = function

    def as_given(self, theta: Floats) -> Any:
        return self._function


def family_of(kernel: Any, objects: Objects | None = None) -> Family:
    """Return the family of a kernel object or a function. Later changes to it do not reach that.

    With ``objects``, the family's kernels take the positions of those.
    """
    if isinstance(kernel, Kernel):
        return KernelFamily(copy.deepcopy(kernel))
    if not is_sklearn_kernel(kernel):
        return _PlainFunction(kernel, objects)
    check_unmixed(kernel)
    kernel = clone(kernel)
    converted = from_sklearn(kernel, keeps_noise=True)
    return _Unconverted(kernel, objects) if converted is None else _Converted(kernel, converted)
