"""What each parameter accepts. A name means the same in every estimator."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from mercer.kernels.names import KERNEL_CLASSES

Rule = tuple[str, Callable[[Any], bool]]
"""The accepted values in words, and as a test."""


# The built-in types come first, since a test against an abstract one is slow.
_REAL = (float, int, Real)


def _is_finite(value: Any) -> bool:
    return isinstance(value, _REAL) and math.isfinite(value)


def one_of(*options: Any) -> Rule:
    """Accept these strings, or None if it is among them."""
    words = " or ".join(map(repr, options))
    return words, lambda value: (value is None or isinstance(value, str)) and value in options


def only(value: Any) -> Rule:
    """Accept one value."""
    return repr(value), lambda given: np.isscalar(given) and bool(given == value)


def either(first: Rule, second: Rule, *others: Rule) -> Rule:
    """Accept what any of the rules does."""
    both: Rule = f"{first[0]} or {second[0]}", lambda value: first[1](value) or second[1](value)
    return either(both, *others) if others else both


NONE = one_of(None)
NUMBER: Rule = "a finite number", _is_finite
POSITIVE: Rule = "a finite number > 0", lambda value: _is_finite(value) and value > 0
NON_NEGATIVE: Rule = "a finite number >= 0", lambda value: _is_finite(value) and value >= 0
POSITIVE_OR_INFINITE = either(POSITIVE, only(math.inf))
COUNT: Rule = "an integer >= 0", lambda value: isinstance(value, Integral) and int(value) >= 0
POSITIVE_COUNT: Rule = "an integer > 0", lambda value: COUNT[1](value) and value > 0
BOOLEAN: Rule = "True or False", lambda value: isinstance(value, (bool, np.bool_))
DICT: Rule = "a dict", lambda value: isinstance(value, Mapping)
PER_TARGET: Rule = (
    "a list of such numbers, one for each target",
    lambda value: np.ndim(value) == 1 and all(map(NON_NEGATIVE[1], value)),
)


def _are_quantiles(value: Any) -> bool:
    shares = np.atleast_1d(np.asarray(value, object))
    if shares.ndim != 1 or not len(shares) or not all(map(_is_finite, shares)):
        return False
    return bool((np.diff([0, *shares, 1]) > 0).all())


RULES: dict[str, Rule] = {
    "alpha": either(NON_NEGATIVE, PER_TARGET),
    "break_ties": BOOLEAN,
    "C": POSITIVE,
    "cache_size": either(POSITIVE, NONE),
    "class_weight": either(DICT, one_of("balanced", None)),
    "coef0": NUMBER,
    "copy_X": BOOLEAN,
    "decision_function_shape": one_of("ovr", "ovo"),
    "degree": NON_NEGATIVE,
    "dual": either(BOOLEAN, one_of("auto")),
    "epsilon": NON_NEGATIVE,
    "fit_intercept": BOOLEAN,
    "gamma": either(NON_NEGATIVE, one_of("scale", "auto", None)),
    "intercept_scaling": either(POSITIVE, NONE),
    "kernel": either(one_of(*KERNEL_CLASSES), ("a kernel object or a function", callable)),
    "kernel_params": either(DICT, NONE),
    "l1_ratio": either(("a number in [0, 1]", lambda v: _is_finite(v) and 0 <= v <= 1), NONE),
    "max_iter": either(COUNT, ("-1", lambda v: isinstance(v, Integral) and v == -1), NONE),
    "max_time": either(POSITIVE, NONE),
    "max_updates": COUNT,
    "multi_class": one_of("ovr", "crammer_singer"),
    "n_centers": either(POSITIVE_COUNT, NONE),
    "n_jobs": either(("a non-zero integer", lambda v: isinstance(v, Integral) and v != 0), NONE),
    "nu": ("a number in (0, 1]", lambda value: _is_finite(value) and 0 < value <= 1),
    "penalty": one_of("l2", "l1", "elasticnet"),
    "pocket": BOOLEAN,
    "positive": BOOLEAN,
    "probability": BOOLEAN,
    "quantile": ("a number in (0, 1), or an increasing list of them", _are_quantiles),
    "random_state": either(
        COUNT, ("a RandomState", lambda v: isinstance(v, np.random.RandomState)), NONE
    ),
    "shrinking": BOOLEAN,
    "shuffle": BOOLEAN,
    "solver": ("a string", lambda value: isinstance(value, str)),
    "tol": POSITIVE,
    "verbose": either(BOOLEAN, COUNT),
    "warm_start": BOOLEAN,
}


def l1_share_of(owner: str, penalty: str | None, l1_ratio: float | None) -> float:
    """Return how much of a penalty is L1. As in scikit-learn, "l1" and "l2" overrule the ratio."""
    if penalty == "elasticnet" and l1_ratio is None:
        raise refusal(owner, "l1_ratio", None, "a number in [0, 1] with penalty='elasticnet'")
    if penalty == "l1":
        return 1.0
    return 0.0 if penalty in ("l2", None) else float(l1_ratio or 0)


def check_parameter(owner: str, name: str, value: Any, rule: Rule) -> None:
    """Raise a ValueError that names the parameter and what it accepts."""
    words, accepts = rule
    if not accepts(value):
        raise refusal(owner, name, value, words)


def refusal(owner: str, name: str, value: Any, words: str) -> ValueError:
    """Return the error for a value that is not among the accepted ones."""
    return ValueError(f"The {name!r} parameter of {owner} must be {words}. Got {value!r}.")
