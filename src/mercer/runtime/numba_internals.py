"""All that Mercer uses of llvmlite, and of Numba beyond its public decorators.

Any release may change these, so pyproject.toml allows only the releases that have been tested.
"""

import inspect
import pickle
from collections.abc import Iterator
from typing import Any

import llvmlite
import numba
from llvmlite import ir
from numba.core import caching, cgutils, codegen, compiler, config, serialize
from numba.core.runtime import rtsys

__all__ = ["caching", "cgutils", "ir"]

COMPILER_VERSIONS = (numba.__version__, llvmlite.__version__)

if config.DISABLE_JIT:
    raise ImportError(
        "Mercer cannot run with NUMBA_DISABLE_JIT set: its loops use vector instructions, which "
        "exist only in compiled code. Unset that variable, or set it to 0."
    )


def cpu_features() -> str:
    """Return the features that code is compiled for, such as ``"+avx2,-avx512f"``."""
    return codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES


def set_cache(dispatcher: Any, cache: Any) -> None:
    """Replace a compiled function's cache on disk."""
    dispatcher._cache = cache


def cache_locators(function: Any) -> Iterator[Any]:
    """Yield the places for a function's code: NUMBA_CACHE_DIR, ``__pycache__`` and the user's."""
    named, *usual = caching.CompileResultCacheImpl._locator_classes[:3]
    for locator in [named, *usual] if config.CACHE_DIR else usual:
        yield locator(function, inspect.getfile(function))


def dump_code(result: Any) -> bytes | None:
    """Return a compiled function as bytes, or None if it holds addresses in this process."""
    return None if result.library.has_dynamic_globals else serialize.dumps(result._reduce())


def load_code(content: bytes, target_context: Any) -> Any:
    """Return the compiled function that ``dump_code`` was given."""
    # Finished code needs only the runtime. The compiler's tables take 0.15 s to load.
    rtsys.initialize(target_context)
    return compiler.CompileResult._rebuild(target_context, *pickle.loads(content))
