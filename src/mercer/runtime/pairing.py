"""Takes X, y and the other columns of a Dask frame from one computation.

After a sort, merge or group-by, each computation of a frame may give its rows in another order,
and Dask computes X and y apart. A partition that is rebuilt after a worker dies may differ too.
"""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np

from mercer.runtime.cluster import active_client, connected, is_distributed
from mercer.runtime.partitions import (
    array_from_blocks,
    blocks_of,
    compute_calls,
    empty_like,
    whole_rows,
)
from mercer.runtime.row_order import unordered_sources

Result = TypeVar("Result")

_MAX_ATTEMPTS = 5
_ADVICE = "Put them in one Dask frame, and pass its columns: frame[features], frame[target]."


class RowsChangedError(RuntimeError):
    """Partitions were computed again, and their rows may no longer be in the same order."""


def retried(function: Callable[[], Result]) -> Result:
    """Return ``function()``, calling it again if its rows change under it."""
    for _ in range(_MAX_ATTEMPTS - 1):
        with suppress(RowsChangedError):
            return function()
    return function()


def _last_data_loss() -> float:
    """Return when a worker last left the cluster with results that no other worker had."""
    events = active_client().get_events("all")
    removals = [(time, event) for time, event in events if event.get("action") == "remove-worker"]
    return max(
        (time for time, event in removals if event.get("lost-computed-tasks", True)), default=0.0
    )


@contextmanager
def without_data_loss() -> Iterator[None]:
    """Raise ``RowsChangedError`` after the block, if a worker died during it."""
    before = _last_data_loss()
    yield
    if _last_data_loss() > before:
        raise RowsChangedError("Workers kept dying while the shuffled rows were read.")


def check_pairing(X: Any, **others: Any) -> None:
    """Refuse inputs unless all have a fixed order, or all come from the same shuffle."""
    if not any(map(is_distributed, (X, *others.values()))):
        return
    sources = unordered_sources(X).keys()
    for name, each in others.items():
        if _has_rows(each) and unordered_sources(each).keys() != sources:
            raise ValueError(
                f"The rows of X and {name} cannot be paired. After a sort, merge, group-by or "
                "shuffle, Dask's rows have no fixed order, and these two do not come from the "
                f"same computation. {_ADVICE}"
            )


def _has_rows(value: Any) -> bool:
    return value is not None and not np.isscalar(value)


def _as_frame(expression: Any) -> Any:
    import dask.dataframe as dd

    return dd.get_collection_type(expression._meta)(expression)


def _used_columns(source: Any, frames: list[Any]) -> Any:
    """Return a source as a frame, without the columns that no frame reads."""
    readers = [
        node
        for frame in frames
        for node in frame.expr.walk()
        if any(each._name == source._name for each in node.dependencies())
    ]
    is_input = any(frame.expr._name == source._name for frame in frames)
    only_selects = all(type(node).__name__ == "Projection" for node in readers)
    frame = _as_frame(source)
    if is_input or source.ndim != 2 or not only_selects:
        return frame
    used = {name for node in readers for name in node.columns}
    return frame[[name for name in frame.columns if name in used]]


def _on_persisted_sources(collections: list[Any]) -> list[Any]:
    """Return the collections, reading one persisted copy of each unordered frame.

    Otherwise the optimiser may push each one's columns below the shuffle, and shuffle twice.
    """
    sources = [each for each in unordered_sources(collections[0]).values() if each is not None]
    # One source may be inside another, which could not be found once that part was replaced.
    for source in sorted(sources, key=lambda each: -len(list(each.walk()))):
        persisted = _used_columns(source, collections).persist().expr
        collections = [_as_frame(each.expr.substitute(source, persisted)) for each in collections]
    return collections


def _join(names: list[str], *parts: Any) -> tuple[Any, ...]:
    for name, part in zip(names, parts, strict=True):
        if len(part) != len(parts[0]):
            raise ValueError(
                f"A partition of X has {len(parts[0])} rows, but that of {name} has {len(part)}. "
                f"{_ADVICE}"
            )
    return parts


def _checksum(parts: tuple[Any, ...]) -> int:
    """Return a checksum of a partition's rows, in their order."""
    import pandas as pd

    hashes = [pd.util.hash_pandas_object(pd.DataFrame(part), index=False) for part in parts]
    return zlib.crc32(np.concatenate(hashes).tobytes())


def _length_and_checksum(is_checked: bool, parts: tuple[Any, ...]) -> tuple[int, int]:
    return len(parts[0]), _checksum(parts) if is_checked else 0


def _verified(checksum: int, parts: tuple[Any, ...]) -> tuple[Any, ...]:
    if _checksum(parts) != checksum:
        raise RowsChangedError("Workers kept dying, and their rows were rebuilt in another order.")
    return parts


def _joined_blocks(inputs: dict[str, Any]) -> list[Any]:
    """Return persisted partitions, each a tuple with a part of every input."""
    import dask

    collections = _on_persisted_sources(list(inputs.values()))
    sides = [blocks_of(whole_rows(each), keeps_graph=True) for each in collections]
    for name, side in zip(inputs, sides, strict=True):
        if len(side) != len(sides[0]):
            raise ValueError(
                f"X has {len(sides[0])} partitions of shuffled rows, but {name} has {len(side)}. "
                f"{_ADVICE}"
            )
    join = dask.delayed(partial(_join, list(inputs)))
    return list(dask.persist(*(join(*parts) for parts in zip(*sides, strict=True))))


def _part_as_array(position: int, parts: tuple[Any, ...]) -> Any:
    return np.asarray(parts[position])


def _frame_from_blocks(blocks: list[Any], lengths: tuple[int, ...], like: Any) -> Any:
    """Return the first part of each block as a Dask frame."""
    import dask.dataframe as dd

    parts = array_from_blocks(itemgetter(0), blocks, lengths, np.empty(0))
    divisions = (None,) * (len(blocks) + 1)
    return dd.from_graph(dict(parts.dask), like._meta, divisions, parts.__dask_keys__(), "mercer")


def joined(is_checked: bool = True, **inputs: Any) -> list[Any]:
    """Return shuffled inputs from one computation: X as it was, and the others as Dask arrays.

    If ``is_checked``, a partition that is rebuilt differently raises ``RowsChangedError``.
    Otherwise the inputs change together, and nothing that is computed from them may be kept.
    """
    import dask

    given = {name: each for name, each in inputs.items() if _has_rows(each)}
    with without_data_loss():
        blocks = _joined_blocks(given)
        summaries = compute_calls([(_length_and_checksum, is_checked, each) for each in blocks])
    lengths, checksums = zip(*summaries, strict=True)
    if is_checked:
        blocks = list(map(dask.delayed(_verified), checksums, blocks))
    for position, (name, each) in enumerate(given.items()):
        if name == "X" and not hasattr(each, "chunks"):
            inputs[name] = _frame_from_blocks(blocks, lengths, each)
        else:
            part = partial(_part_as_array, position)
            inputs[name] = array_from_blocks(part, blocks, lengths, empty_like(each))
    return list(inputs.values())


def paired(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """Return X, y and the weights with their rows in one order. Call it within ``retried``."""
    inputs = {"X": X, "y": y, "sample_weight": sample_weight}
    check_pairing(**inputs)
    if unordered_sources(X):
        X, y, sample_weight = joined(**inputs)
    return X, y, sample_weight


def gather_predictions(
    predict: Callable[[Any], Any], X: Any, y: Any, sample_weight: Any
) -> list[Any]:
    """Return ``predict(X)``, y and the weights as local data, with their rows in one order."""

    def gather() -> list[Any]:
        rows, *others = paired(X, y, sample_weight)
        return [
            each.compute() if is_distributed(each) else each for each in (predict(rows), *others)
        ]

    with connected(X):
        return retried(gather)
