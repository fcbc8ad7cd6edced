"""Runs a command, and turns a user's mistake into a message and an exit code."""

import gc
import importlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from mercer.cli.arguments import TOOLS, UsageError, build_parser
from mercer.cli.printing import explain, say
from mercer.runtime.monitor import compiling_notice

Loading = Callable[[], AbstractContextManager[None]]
"""Surrounds the import of a command."""


def _show_warning(message: Any, *where: Any, **how: Any) -> None:
    say(f"warning: {message}")


def _run(arguments: list[str], loading: Loading) -> None:
    options: Any
    if arguments and arguments[0] in TOOLS:  # argparse cannot read LIBSVM's flags.
        handler = TOOLS[arguments[0]].handler
        options = arguments[1:]
    else:
        options = build_parser().parse_args(arguments or ["--help"])
        handler = options.handler
    module, function = handler.rsplit(".", 1)
    with loading():
        command = getattr(importlib.import_module(f"mercer.cli.{module}"), function)
    command(options)
    sys.stdout.flush()


def run(arguments: Sequence[str], loading: Loading = nullcontext) -> int:
    """Return 0 on success, 1 for a fault in the data or a file, and 2 for a wrong command line."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _run(list(arguments), loading)
    except SystemExit as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:
        say("mercer: interrupted")
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError, MemoryError, ImportError) as error:
        say(f"mercer: error: {explain(error)}")
        return 2 if isinstance(error, UsageError) else 1
    return 0


@contextmanager
def _uncollected() -> Iterator[None]:
    """Keep the garbage collector from an import's objects, which are many and never garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def main() -> int:
    """The ``mercer`` command."""
    gc.set_threshold(100_000)  # Numba and matplotlib load more of themselves later.
    compiling_notice.is_wanted = {"-q", "--quiet"}.isdisjoint(sys.argv)
    code = run(sys.argv[1:], _uncollected)
    gc.freeze()
    return code
