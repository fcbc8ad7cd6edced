"""All that Mercer uses of llvmlite, and of Numba beyond its public decorators.

Any release may change these, so pyproject.toml allows only the releases that have been tested.
"""

from typing import Any

import llvmlite
import numba
from llvmlite import ir
from numba.core import caching, cgutils, codegen, config, serialize
from numba.core.runtime import rtsys

__all__ = ["caching", "cgutils", "ir", "rtsys", "serialize"]

COMPILER_VERSIONS = (numba.__version__, llvmlite.__version__)


def cpu_features() -> str:
    """Return the features that code is compiled for, such as ``"+avx2,-avx512f"``."""
    return codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES


def set_cache(dispatcher: Any, cache: Any) -> None:
    """Replace a compiled function's cache on disk."""
    dispatcher._cache = cache
