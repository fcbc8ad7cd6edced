"""Operations on rows that work alike on local arrays and on Dask's partitions.

A Dask collection here is cut along its rows only. Just small results ever reach the caller.
"""

import math
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.cluster import is_distributed
from mercer.runtime.threads import serially


def _blocks(collection: Any) -> list[Any]:
    blocks = collection.to_delayed()
    return blocks if isinstance(blocks, list) else blocks.ravel().tolist()


def _whole_rows(collection: Any) -> Any:
    is_cut = hasattr(collection, "chunks") and math.prod(collection.numblocks[1:]) > 1
    return collection.rechunk({1: -1}) if is_cut else collection


def _computed(calls: list[tuple[Any, ...]]) -> list[Any]:
    import dask

    return list(dask.compute(*(dask.delayed(serially)(*call) for call in calls)))


def _unless_empty(function: Callable[..., Any], *blocks: Any) -> Any:
    return [function(*blocks)] if blocks[-1].size else []


def per_block(function: Callable[..., Any], *arrays: Any) -> list[Any]:
    """Return ``function`` of each block of rows that is not empty. Local arrays are one block."""
    if not is_distributed(arrays[0]):
        return [function(*arrays)]
    guarded = partial(_unless_empty, function)
    sides = map(_blocks, arrays)
    results = _computed([(guarded, *blocks) for blocks in zip(*sides, strict=True)])
    return [result for each in results for result in each]


def mapped(function: Callable[[Any], Any], array: Any, dtype: DTypeLike) -> Any:
    """Return an elementwise ``function`` of the array."""
    if not is_distributed(array):
        return function(array)
    return array.map_blocks(function, meta=np.empty((0,) * array.ndim, dtype))


def _answer(example: Any, function: Callable[[Any], Any], block: Any) -> Any:
    return serially(function, block) if block.shape[0] else example[:0]


def lazily(function: Callable[[Any], Any], collection: Any, example: Any) -> Any:
    """Return a Dask array of ``function`` of each partition, whose rows are like ``example``'s."""
    import dask
    from dask.array import Array
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import Task, TaskRef

    collection = _whole_rows(collection)
    name = f"mercer-{uuid.uuid4().hex}"
    blocks = _blocks(collection)
    tail = example.shape[1:]
    # The function may hold a model, so it is one task and not a part of each.
    held = dask.delayed([partial(_answer, example, function)], name=f"f-{name}", traverse=False)
    keys = [(name, index, *[0] * len(tail)) for index in range(len(blocks))]
    layer = {
        key: Task(key, _call_first, TaskRef(held.key), TaskRef(block.key))
        for key, block in zip(keys, blocks, strict=True)
    }
    rows = collection.chunks[0] if hasattr(collection, "chunks") else (np.nan,) * len(blocks)
    graph = HighLevelGraph.from_collections(name, layer, [held, *blocks])
    meta = np.empty((0,) * example.ndim, example.dtype)
    return Array(graph, name, (rows, *[(size,) for size in tail]), meta=meta)


def _call_first(functions: list[Callable[[Any], Any]], block: Any) -> Any:
    return functions[0](block)


def block_lengths(collection: Any) -> tuple[int, ...]:
    """Return the rows in each partition, counting them if they are not known."""
    known: Any = collection.chunks[0] if hasattr(collection, "chunks") else (np.nan,)
    if not np.isnan(sum(known)):
        return known
    return tuple(_computed([(len, block) for block in _blocks(_whole_rows(collection))]))


def settled(array: Any) -> Any:
    """Keep a Dask array on the workers, with the length of each block known."""
    from dask.array import Array

    array = array.persist()
    chunks = block_lengths(array), *array.chunks[1:]
    return Array(array.dask, array.name, chunks, meta=array._meta)


def _check_order(collection: Any) -> None:
    """Dask shuffles X and y apart, and on disk it does so in no fixed order."""
    if any("zpartd" in str(key) for key in _blocks(collection)[0].dask):
        raise ValueError(
            "After a shuffle or merge on disk, the rows of X and y come in different orders. "
            "Call persist() on the frame first, and then take X and y from it."
        )


def aligned(values: Any, lengths: tuple[int, ...], name: str) -> Any:
    """Return a column or some, local or Dask's, as a Dask array with blocks of these lengths."""
    import dask.array as da

    if is_distributed(values):
        _check_order(values)
        tail = (values if hasattr(values, "chunks") else values._meta).shape[1:]
        example = np.empty((0, *tail), np.asarray(values._meta).dtype)
        values = settled(lazily(np.asarray, values, example))
    else:
        values = np.asarray(values)
    if values.ndim not in (1, 2) or len(values) != sum(lengths):
        raise ValueError(f"X has {sum(lengths)} rows, but {name} has shape {values.shape}.")
    chunks = lengths, *values.shape[1:]
    if not is_distributed(values):
        return da.from_array(values, chunks, name=False).persist()
    return values if values.chunks[0] == lengths else values.rechunk(chunks).persist()


def _rows_of(block: Any, rows: Indices) -> Any:
    return block.iloc[rows] if hasattr(block, "iloc") else block[rows]


def _by_block(function: Any, collection: Any, counts: Any, positions: Indices) -> list[Any]:
    """Call ``function`` on each block, with its share of the ascending positions."""
    edges = np.cumsum([0, *counts])
    shares = np.split(positions, positions.searchsorted(edges[1:-1]))
    calls = zip(_blocks(_whole_rows(collection)), shares, edges, strict=False)
    return _computed([(function, block, share - edge) for block, share, edge in calls])


def take(rows_of: Any, rows: Indices, lengths: tuple[int, ...] | None = None) -> Any:
    """Return some rows of an array or a data frame, as local data."""
    if not is_distributed(rows_of):
        return _rows_of(rows_of, rows)
    order = np.argsort(rows)
    parts = _by_block(_rows_of, rows_of, lengths or block_lengths(rows_of), rows[order])
    parts = [part for part in parts if len(part)] or parts[:1]
    if hasattr(parts[0], "iloc"):
        import pandas as pd

        return pd.concat(parts).iloc[np.argsort(order)]
    return np.concatenate(parts)[np.argsort(order)]


def count_weighted(weights: Any) -> int:
    """Return how many rows have weight."""
    return int(sum(per_block(np.count_nonzero, weights)))


def _nth_weighted(weights: Floats, ranks: Indices) -> Indices:
    return weights.nonzero()[0][ranks]


def _sample_ranks(total: int, size: int, random: np.random.RandomState) -> Indices:
    if size >= total:
        return np.arange(total)
    return np.sort(np.random.default_rng(random.randint(2**31)).choice(total, size, replace=False))


def sample_rows(weights: Any, size: int, random: np.random.RandomState) -> Indices:
    """Return the rows that have weight, or a sample of them that ignores how they are cut up."""
    if not is_distributed(weights):
        return _nth_weighted(weights, _sample_ranks(int(np.count_nonzero(weights)), size, random))
    counts = _computed([(np.count_nonzero, block) for block in _blocks(weights)])
    parts = _by_block(_nth_weighted, weights, counts, _sample_ranks(sum(counts), size, random))
    starts = np.cumsum([0, *weights.chunks[0]])
    return np.concatenate([part + start for part, start in zip(parts, starts, strict=False)])


def without_rows(weights: Any, rows: Indices) -> Any:
    """Return the weights with zeros at these rows."""
    if is_distributed(weights):
        import dask.array as da

        positions = da.arange(len(weights), chunks=weights.chunks)
        return weights * ~mapped(partial(np.isin, test_elements=rows), positions, bool)
    weights = weights.copy()
    weights[rows] = 0
    return weights


def gathered(*collections: Any) -> list[Any]:
    """Return local data, whose rows are in matching order."""
    for each in filter(is_distributed, collections):
        _check_order(each)
    return [each.compute() if is_distributed(each) else each for each in collections]
