"""The .mercer format: a zip of ``model.json`` and .npy arrays. Loading it runs no code.

JSON's own values stand for themselves. Anything else is an object with one key, which names its
type. Only the classes in ``CLASSES`` can be built, and only from data.
"""

import dataclasses
import io
import json
import math
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

import mercer
from mercer import estimators
from mercer.io.files import FilePath, writing
from mercer.io.model_files.integrity import check_fields, check_model
from mercer.io.tables.origin import Origin
from mercer.kernels.kernel import Kernel
from mercer.model.kernel_model import KernelModel
from mercer.model.linear_model import LinearModel
from mercer.model.link import Link
from mercer.preparation.columns import Column
from mercer.preparation.scaling import Scaling
from mercer.preparation.table import Table
from mercer.solvers.report import Report
from mercer.tuning.conformal import Intervals
from mercer.tuning.prepared import Preparation, Prepared, Recipe
from mercer.tuning.tuned import Tuned

VERSION = 1
_RECORDS = (Kernel, KernelModel, LinearModel, Link, Report, Column, Table, Scaling, Origin)
_ESTIMATORS = [getattr(estimators, name) for name in estimators.__all__ if "Warning" not in name]
CLASSES = {
    cls.__name__: cls
    for cls in (*_RECORDS, Intervals, Preparation, Recipe, Prepared, Tuned, *_ESTIMATORS)
}
_SPARSE = {"csr_array": sparse.csr_array, "csr_matrix": sparse.csr_matrix}
_ARRAY_KINDS = "biufUSMm"


def _state_of(estimator: BaseEstimator) -> dict[str, Any]:
    """Return the attributes, less those that only steered the fit and are code."""
    state = {k: v for k, v in vars(estimator).items() if k != "scorer_" and "sklearn" not in k}
    if callable(state.get("kernel")):
        raise ValueError("A model with a callable kernel cannot be saved as data. Use pickle.")
    for name in state.keys() & {"cv", "scoring", "random_state"}:
        if not isinstance(state[name], str | int | np.integer):
            state[name] = None
    return state


def _fields_of(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def _encode(value: Any, arrays: list[Any]) -> Any:
    def each(values: Any) -> list[Any]:
        return [_encode(item, arrays) for item in values]

    name = type(value).__name__
    value = value.item() if isinstance(value, np.generic) else value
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
    if isinstance(value, np.ndarray) and value.dtype.kind in _ARRAY_KINDS:
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return {"objects": each(value)}
    if name in _SPARSE:
        return {name: each([value.data, value.indices, value.indptr, value.shape])}
    if CLASSES.get(name) is not type(value):
        raise ValueError(
            f"A .mercer file holds only Mercer's own models, as data, and cannot hold a {name}. "
            "Let Tuned prepare the table, or use pickle."
        )
    state = _state_of(value) if isinstance(value, BaseEstimator) else _fields_of(value)
    return {name: dict(zip(state, each(state.values()), strict=True))}


def write_archive(model: Any, path: FilePath) -> None:
    """Write a fitted model. The same model gives the same bytes."""
    arrays: list[Any] = []
    document = {"format": VERSION, "mercer": mercer.__version__, "model": _encode(model, arrays)}
    with writing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo("model.json"), json.dumps(document, allow_nan=False))
        for index, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{index}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)


class _Reader:
    """Takes no size on trust: nothing is allocated that the file does not itself hold."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._unread = {member.filename: member for member in archive.infolist()}

    def member(self, name: str) -> bytes:
        member = self._unread.pop(name)
        if member.compress_type != zipfile.ZIP_STORED:
            raise ValueError(f"{name} is compressed")
        return self._archive.read(member)

    def _array(self, index: int) -> Any:
        data = self.member(f"{index}.npy")
        np.lib.format.read_magic(stream := io.BytesIO(data))
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
        if dtype.kind not in _ARRAY_KINDS:
            raise ValueError(f"it has an array of {dtype}")
        flat = np.frombuffer(data, dtype, offset=stream.tell()).astype(dtype.newbyteorder("="))
        return flat.reshape(shape, order="F" if is_fortran else "C")

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        if tag in CLASSES:
            return _built(CLASSES[tag], {key: self.decode(item) for key, item in content.items()})
        content = self.decode(content)
        if tag in _SPARSE:
            matrix = _SPARSE[tag](tuple(content[:3]), shape=content[3])
            matrix.check_format(full_check=True)
            return matrix
        builders: dict[str, Any] = {
            "float": float,
            "tuple": tuple,
            "dict": dict,
            "array": self._array,
            "objects": lambda items: np.fromiter(items, object),
            "masked": lambda parts: np.ma.MaskedArray(*parts),
        }
        return builders[tag](content)


def _built(cls: type, state: dict[str, Any]) -> Any:
    if dataclasses.is_dataclass(cls):
        return check_fields(cls(**state))
    if shadowing := [name for name in state if callable(getattr(cls, name, None))]:
        raise ValueError(f"it sets {shadowing}")
    # Parameters that are newer than the file keep their defaults.
    required: dict[type, list[None]] = {Prepared: [None, None], Tuned: [None]}
    estimator: Any = cls(*required.get(cls, []))
    vars(estimator).update(state)
    if isinstance(estimator, Tuned):
        estimator.scorer_ = estimator.resolve_scorer()
    return estimator


def read_archive(path: FilePath) -> Any:
    """Read a model, or raise a ValueError that says what is wrong with the file."""
    with open(path, "rb") as stream:
        try:
            reader = _Reader(zipfile.ZipFile(stream))
            document = json.loads(reader.member("model.json"))
            if document["format"] == VERSION:
                return check_model(reader.decode(document["model"]))
        except MemoryError:
            raise
        except Exception as error:  # A damaged file can fail in any of the ways that data can.
            cause = f"{type(error).__name__}: {str(error)[:200]}"
            raise ValueError(f"{path} is damaged, or not a Mercer model ({cause}).") from error
    raise ValueError(
        f"{path} has format {str(document['format'])[:20]}, and this Mercer reads format "
        f"{VERSION}. Upgrade Mercer."
    )
