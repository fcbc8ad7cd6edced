"""Operations on rows that work alike on local arrays and on Dask's partitions.

A Dask collection here is partitioned along its rows only. Only small results reach the caller.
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
from mercer.runtime.row_order import unordered_sources
from mercer.runtime.threads import serially


def blocks_of(collection: Any, keeps_graph: bool = False) -> list[Any]:
    """Return a delayed object for each partition.

    ``keeps_graph`` leaves an array unoptimised, so it keeps its futures and shares its tasks.
    """
    is_optimised = not (keeps_graph and hasattr(collection, "chunks"))
    blocks = collection.to_delayed(optimize_graph=is_optimised)
    return blocks if isinstance(blocks, list) else blocks.ravel().tolist()


def whole_rows(collection: Any) -> Any:
    """Return the collection, partitioned along its rows only."""
    has_split_columns = hasattr(collection, "chunks") and math.prod(collection.numblocks[1:]) > 1
    return collection.rechunk({1: -1}) if has_split_columns else collection


def compute_calls(calls: list[tuple[Any, ...]]) -> list[Any]:
    """Return the result of each ``(function, *arguments)``, run as a task on one thread."""
    import dask

    return list(dask.compute(*(dask.delayed(serially)(*call) for call in calls)))


def _unless_empty(function: Callable[..., Any], *blocks: Any) -> Any:
    return [function(*blocks)] if blocks[-1].size else []


def per_block(function: Callable[..., Any], *arrays: Any) -> list[Any]:
    """Return ``function`` of each block of rows that is not empty. Local arrays are one block."""
    if not is_distributed(arrays[0]):
        return [function(*arrays)]
    guarded = partial(_unless_empty, function)
    sides = map(blocks_of, arrays)
    results = compute_calls([(guarded, *blocks) for blocks in zip(*sides, strict=True)])
    return [result for each in results for result in each]


def mapped(function: Callable[[Any], Any], array: Any, dtype: DTypeLike) -> Any:
    """Return an elementwise ``function`` of the array."""
    if not is_distributed(array):
        return function(array)
    return array.map_blocks(function, meta=np.empty((0,) * array.ndim, dtype))


def _apply_to_block(example: Any, function: Callable[[Any], Any], block: Any) -> Any:
    return serially(function, block) if block.shape[0] else example[:0]


def lazily(function: Callable[[Any], Any], collection: Any, example: Any) -> Any:
    """Return a Dask array of ``function`` of each partition, whose rows are like ``example``'s."""
    collection = whole_rows(collection)
    blocks = blocks_of(collection, keeps_graph=True)
    lengths = collection.chunks[0] if hasattr(collection, "chunks") else (np.nan,) * len(blocks)
    return array_from_blocks(partial(_apply_to_block, example, function), blocks, lengths, example)


def array_from_blocks(
    function: Callable[[Any], Any], blocks: list[Any], lengths: tuple[float, ...], example: Any
) -> Any:
    """Return a Dask array of ``function`` of each delayed block, with rows like ``example``'s."""
    import dask
    from dask.array import Array
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import Task, TaskRef

    name = f"mercer-{uuid.uuid4().hex}"
    tail = example.shape[1:]
    # The function may hold a model, so it is one task and not a part of each.
    held = dask.delayed([function], name=f"f-{name}", traverse=False)
    keys = [(name, index, *[0] * len(tail)) for index in range(len(blocks))]
    layer = {
        key: Task(key, _call_first, TaskRef(held.key), TaskRef(block.key))
        for key, block in zip(keys, blocks, strict=True)
    }
    graph = HighLevelGraph.from_collections(name, layer, [held, *blocks])
    meta = np.empty((0,) * example.ndim, example.dtype)
    return Array(graph, name, (lengths, *[(size,) for size in tail]), meta=meta)


def _call_first(functions: list[Callable[[Any], Any]], block: Any) -> Any:
    return functions[0](block)


def block_lengths(collection: Any) -> tuple[int, ...]:
    """Return the rows in each partition, counting them if they are not known."""
    known: Any = collection.chunks[0] if hasattr(collection, "chunks") else (np.nan,)
    if not np.isnan(sum(known)):
        return known
    return tuple(compute_calls([(len, block) for block in blocks_of(whole_rows(collection))]))


def persisted(array: Any) -> Any:
    """Keep a Dask array on the workers, with the length of each block known."""
    from dask.array import Array

    array = array.persist()
    chunks = block_lengths(array), *array.chunks[1:]
    return Array(array.dask, array.name, chunks, meta=array._meta)


def persisted_if_ordered(array: Any) -> Any:
    """Persist a Dask array, unless it is shuffled: the other columns might then change order."""
    return array if unordered_sources(array) else persisted(array)


def empty_like(collection: Any) -> Any:
    """Return an array of no rows, with a Dask collection's columns and type."""
    tail = (collection if hasattr(collection, "chunks") else collection._meta).shape[1:]
    return np.empty((0, *tail), np.asarray(collection._meta).dtype)


def aligned(values: Any, lengths: tuple[int, ...], name: str) -> Any:
    """Return one or more columns, local or Dask's, as a Dask array with blocks of these lengths."""
    import dask.array as da

    if is_distributed(values):
        values = persisted(lazily(np.asarray, values, empty_like(values)))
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
    calls = zip(blocks_of(whole_rows(collection)), shares, edges, strict=False)
    return compute_calls([(function, block, share - edge) for block, share, edge in calls])


def take(data: Any, rows: Indices, lengths: tuple[int, ...] | None = None) -> Any:
    """Return some rows of an array or a data frame, as local data."""
    if not is_distributed(data):
        return _rows_of(data, rows)
    order = np.argsort(rows)
    parts = _by_block(_rows_of, data, lengths or block_lengths(data), rows[order])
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
    """Return the rows that have weight, or a sample of them that ignores the partitioning."""
    if not is_distributed(weights):
        return _nth_weighted(weights, _sample_ranks(int(np.count_nonzero(weights)), size, random))
    counts = compute_calls([(np.count_nonzero, block) for block in blocks_of(weights)])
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
