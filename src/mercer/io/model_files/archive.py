"""The .mercer file: a zip of ``model.json`` and .npy arrays. Loading it runs no code.

A file is decoded to plain data, upgraded one format at a time, and only then built into objects.
Only the classes that have a record can be built.
"""

import io
import json
import zipfile
from functools import partial
from typing import Any

import numpy as np

import mercer
from mercer.io.files import FilePath, writing
from mercer.io.model_files import records
from mercer.io.model_files.checks import need
from mercer.io.model_files.values import ARRAY_KINDS, decode, encode, with_records

VERSION = 3


def write_archive(model: Any, path: FilePath) -> None:
    """Write a fitted model. The same model gives the same bytes."""
    arrays: list[Any] = []
    encoded = encode(model, arrays, records.to_stored)
    document = {"format": VERSION, "mercer": mercer.__version__, "model": encoded}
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

    def array(self, index: int) -> Any:
        data = self.member(f"{index}.npy")
        stream = io.BytesIO(data)
        np.lib.format.read_magic(stream)
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
        if dtype.kind not in ARRAY_KINDS:
            raise ValueError(f"it has an array of {dtype}")
        flat = np.frombuffer(data, dtype, offset=stream.tell()).astype(dtype.newbyteorder("="))
        return flat.reshape(shape, order="F" if is_fortran else "C")


def _model_in(document: dict[str, Any], reader: _Reader) -> Any:
    stored = decode(document["model"], reader.array)
    for version in range(document["format"], VERSION):
        stored = with_records(stored, partial(records.upgrade, version))
    need(records.is_fitted_estimator(stored), "estimator")
    return with_records(stored, records.build)


def read_archive(path: FilePath) -> Any:
    """Read a model, or raise a ValueError that says what is wrong with the file."""
    with open(path, "rb") as stream:
        try:
            reader = _Reader(zipfile.ZipFile(stream))
            document = json.loads(reader.member("model.json"))
            if document["format"] in range(1, VERSION + 1):
                return _model_in(document, reader)
        except MemoryError:
            raise
        except Exception as error:  # A damaged file can fail in any of the ways that data can.
            cause = f"{type(error).__name__}: {str(error)[:200]}"
            raise ValueError(f"{path} is damaged, or not a Mercer model ({cause}).") from error
    raise ValueError(
        f"{path} has format {str(document['format'])[:20]}, and this Mercer reads formats up to "
        f"{VERSION}. Upgrade Mercer."
    )
