"""The one way in which Mercer compiles a function."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba

from mercer.runtime import late_calls, simd
from mercer.runtime.code_cache import CodeCache, source_digest
from mercer.runtime.numba_internals import set_cache

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: Function) -> Function:
    """Compile on first use and cache on disk. The result runs without the GIL."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    # Without its sources, or without a folder that can be written, it is compiled in each process.
    with suppress(OSError, RuntimeError):
        source_digest(function)
        # Any function may use the vectors' operators, which have no names to be found by.
        common = source_digest(compiled) + source_digest(simd) + source_digest(late_calls)
        set_cache(dispatcher, CodeCache(function, common))
    return dispatcher


def inlined(function: Function) -> Function:
    """Mark a helper of compiled functions. It is merged into them, and cached with them."""
    with suppress(OSError):
        source_digest(function)
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def ir_inlined(function: Function) -> Function:
    """Mark a helper that is inlined in Numba's IR, and so compiled only as part of its callers.

    Each compiled function is optimised together with all that it calls, so a chain of ``inlined``
    helpers above a large function would pay for that function once for each link.
    """
    with suppress(OSError):
        source_digest(function)
    return numba.njit(inline="always", **_OPTIONS)(function)
