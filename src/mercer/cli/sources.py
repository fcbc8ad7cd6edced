"""From the options that describe a data file to what the readers take."""

import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from mercer.io.tables.datasets import Choices
from mercer.io.tables.layout import ReadOptions

_TIMEOUT_SECONDS = 10


def read_options(options: Namespace) -> ReadOptions:
    """Return the options that say how to read the file."""
    return ReadOptions(
        **{k: v for k, v in vars(options).items() if k in ReadOptions.__annotations__}
    )


def choices_of(options: Namespace, wants_classes: bool | None = None) -> Choices:
    """Return the options that say how to use the columns."""
    given = vars(options)
    return Choices(
        targets=tuple(options.target),
        categorical=tuple(given.get("categorical", ())),
        ignore=tuple(options.ignore),
        keep=(*given.get("keep", ()), *filter(None, [given.get("exposure")])),
        missing=tuple(options.missing),
        wants_classes=wants_classes,
        clean=given.get("clean", True),
        day_first=options.day_first,
        groups=given.get("groups"),
        time=given.get("time"),
    )


@contextmanager
def cluster_of(options: Namespace) -> Iterator[Any]:
    """Connect to the scheduler, if one is named."""
    if not options.scheduler:
        yield None
        return
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise ImportError("--scheduler needs Dask. Install Mercer with its dask extra.") from None
    with Client(options.scheduler, timeout=_TIMEOUT_SECONDS) as client:
        try:
            client.wait_for_workers(1, _TIMEOUT_SECONDS)
        except TimeoutError:
            raise ValueError(
                f"{options.scheduler} has no workers. Start some with dask worker."
            ) from None
        yield client


@contextmanager
def rereadable(data: str) -> Iterator[Path]:
    """Return the path, or a copy of what a pipe holds: a table's start is read twice."""
    if data != "-" and (Path(data).is_file() or Path(data).is_dir()):
        yield Path(data)
        return
    with (
        nullcontext(sys.stdin.buffer) if data == "-" else open(data, "rb") as pipe,
        tempfile.TemporaryDirectory() as folder,
    ):
        with open(path := Path(folder, "input"), "wb") as copy:
            shutil.copyfileobj(pipe, copy)
        yield path
