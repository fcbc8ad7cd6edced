"""Helpers for the records' checks. Compiled code trusts the sizes that pass them."""

import typing
from collections.abc import Sequence
from types import UnionType
from typing import Any

import numpy as np

from mercer.runtime.arrays import Array


def need(is_true: Any, what: str) -> None:
    """Refuse the file, naming what is wrong in it."""
    if not is_true:
        raise ValueError(f"it has invalid {what}")


def is_a(value: Any, hint: Any) -> bool:
    """Say whether a loaded value has an annotation's type.

    ``Array`` is any array. ``Floats`` and ``Indices`` are those that compiled code takes.
    """
    if hint in (np.ndarray, Array):
        return type(value) is np.ndarray
    origin = typing.get_origin(hint) or hint
    arguments = typing.get_args(hint)
    if origin in (UnionType, typing.Union):
        return any(is_a(value, option) for option in arguments)
    if origin is typing.Literal:
        return isinstance(value, str | int) and value in arguments
    if origin in (tuple, list, Sequence) and arguments:
        return isinstance(value, origin) and _has_items(value, arguments, origin is tuple)
    origin = getattr(origin, "__value__", origin)  # NumPy's NDArray may be a type alias.
    origin = typing.get_origin(origin) or origin
    if origin is np.ndarray:
        return type(value) is np.ndarray and value.dtype in (np.float64, np.int64, np.bool_)
    if origin is float:
        return isinstance(value, int | float)
    return origin is Any or isinstance(value, origin)


def _has_items(items: Sequence[Any], hints: tuple[Any, ...], is_tuple: bool) -> bool:
    if is_tuple and hints[-1] is not Ellipsis:
        return len(items) == len(hints) and all(map(is_a, items, hints))
    return all(is_a(item, hints[0]) for item in items)
