"""Between values and JSON.

JSON's own values stand for themselves. Anything else is an object with one key, which names its
type or its record. Arrays of numbers are kept apart, and named by their place.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from mercer.io.model_files.record import Stored

ARRAY_KINDS = "biufUSMm"
_SPARSE = {"csr_array": sparse.csr_array, "csr_matrix": sparse.csr_matrix}


def encode(value: Any, arrays: list[Any], to_stored: Callable[[Any], Stored]) -> Any:
    """Return a value's JSON, and append its arrays. ``to_stored`` takes what is not plain data."""

    def each(values: Iterable[Any]) -> list[Any]:
        return [encode(item, arrays, to_stored) for item in values]

    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | range):
        return each(value)
    if isinstance(value, tuple):
        return {"tuple": each(value)}
    if isinstance(value, Mapping):
        return {"dict": [each(pair) for pair in value.items()]}
    if isinstance(value, np.ma.MaskedArray):
        return {"masked": each([value.data, np.ma.getmaskarray(value)])}
    if isinstance(value, np.ndarray) and value.dtype.kind in ARRAY_KINDS:
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return {"objects": each(value)}
    if type(value) in _SPARSE.values():
        return {type(value).__name__: each([value.data, value.indices, value.indptr, value.shape])}
    stored = to_stored(value)
    return {stored.name: dict(zip(stored.fields, each(stored.fields.values()), strict=True))}


def decode(value: Any, read_array: Callable[[int], Any]) -> Any:
    """Return the plain data that JSON stands for, with a ``Stored`` for each record."""
    if isinstance(value, list):
        return [decode(item, read_array) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if isinstance(content, dict):
        return Stored(tag, {name: decode(item, read_array) for name, item in content.items()})
    content = decode(content, read_array)
    if tag in _SPARSE:
        data, indices, indptr, shape = content
        matrix = _SPARSE[tag]((data, indices, indptr), shape=shape)
        matrix.check_format(full_check=True)
        return matrix
    builders: dict[str, Any] = {
        "float": float,
        "tuple": tuple,
        "dict": dict,
        "array": read_array,
        "objects": lambda items: np.fromiter(items, object),
        "masked": lambda parts: np.ma.MaskedArray(*parts),
    }
    return builders[tag](content)


def with_records(value: Any, convert: Callable[[Stored], Any]) -> Any:
    """Return plain data with each of its records converted, the innermost first."""

    def inner(item: Any) -> Any:
        return with_records(item, convert)

    if isinstance(value, Stored):
        return convert(Stored(value.name, inner(value.fields)))
    if isinstance(value, list | tuple):
        return type(value)(map(inner, value))
    if isinstance(value, dict):
        return {key: inner(item) for key, item in value.items()}
    if isinstance(value, np.ma.MaskedArray):
        return np.ma.MaskedArray(inner(value.data), value.mask)
    if isinstance(value, np.ndarray) and value.dtype == object:
        return np.fromiter(map(inner, value), object)
    return value
