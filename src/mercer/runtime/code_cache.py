"""Compiled code on disk, in place of Numba's own cache.

That one notices changes to a function's own file only, and its shared index can pair one CPU's
entry with another's code. Here each signature and CPU has a file of its own, which opens with a
checksum of its content and of all its sources. So a file that is stale, cut short or written by two
processes at once is just a miss.
"""

import hashlib
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

from mercer.runtime.monitor import compiling_notice
from mercer.runtime.numba_internals import (
    COMPILER_VERSIONS,
    cache_locators,
    caching,
    dump_code,
    load_code,
)

_CHECKSUM_BYTES = hashlib.sha256().digest_size


@cache
def _file_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def source_digest(definition: Any) -> str:
    """Hash a definition's file as it was at first: an upgrade may replace it while we run."""
    return _file_digest(inspect.getfile(definition))


def _is_ours(module: str) -> bool:
    return module.startswith("mercer.")


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _values_read_by(function: Any) -> Iterator[Any]:
    """Yield the globals that a function names, as ``name`` or ``module.name``, and its types."""
    names = list(_names_in(function.__code__))
    for name in names:
        value = function.__globals__.get(name)
        if inspect.ismodule(value) and _is_ours(value.__name__):
            yield from (vars(value).get(attribute) for attribute in names)
        else:
            yield value
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    yield from function.__annotations__.values()


def _sources_of(function: Any, seen: set[Any]) -> Iterator[str]:
    """Yield what a function's code is made from: files, and the constants that are frozen in it."""
    seen.add(function)
    yield source_digest(function)
    for value in _values_read_by(function):
        value = getattr(value, "py_func", value)
        if isinstance(value, np.ndarray):
            yield repr(value.tolist())
        elif isinstance(value, int | float | str | tuple | np.generic):
            yield repr(value)
        elif inspect.isclass(value) and _is_ours(value.__module__):
            yield source_digest(value)
        elif inspect.isfunction(value) and _is_ours(value.__module__) and value not in seen:
            yield from _sources_of(value, seen)


class CodeCache(caching.NullCache):
    """One function's compiled code. ``common`` stands for the sources of all functions."""

    def __init__(self, function: Any, common: str) -> None:
        self._function = function
        self._common = common

    @cached_property
    def _folders(self) -> list[Path]:
        """The folders to read: any read-only ones, and last the first that can be written."""
        folders = []
        for locator in cache_locators(self._function):
            folders.append(Path(locator.get_cache_path()))
            with suppress(OSError):
                locator.ensure_cache_path()
                break
        return folders

    @cached_property
    def _sources(self) -> bytes:
        versions = [sys.version, *COMPILER_VERSIONS, np.__version__]
        return repr([*versions, self._common, *_sources_of(self._function, set())]).encode()

    def _checksum(self, content: bytes) -> bytes:
        return hashlib.sha256(self._sources + content).digest()

    def _file_name(self, signature: Any, codegen: Any) -> str:
        function = self._function
        variant = repr([str(signature), codegen.magic_tuple(), sys.implementation.cache_tag])
        digest = hashlib.sha256(variant.encode()).hexdigest()[:24]
        return f"{function.__module__.rpartition('.')[2]}.{function.__name__}.{digest}.nbc"

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the compiled function, or None."""
        name = self._file_name(signature, target_context.codegen())
        for folder in self._folders:
            with suppress(OSError):
                data = (folder / name).read_bytes()
                content = data[_CHECKSUM_BYTES:]
                if data[:_CHECKSUM_BYTES] == self._checksum(content):
                    return load_code(content, target_context)
        compiling_notice.give()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """Keep the compiled function, if a folder can be written and the disk has room."""
        if content := dump_code(result):
            path = self._folders[-1] / self._file_name(signature, result.codegen)
            with suppress(OSError):
                path.write_bytes(self._checksum(content) + content)
