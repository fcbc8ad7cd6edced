"""Finds the steps of a Dask collection after which its rows have no fixed order."""

import re
import sys
from collections.abc import Callable
from typing import Any

from mercer.runtime.cluster import is_distributed

# Base classes of a frame's expressions. Any other is taken to reorder the rows, so an operation
# that Dask adds or renames can cost time or be refused, but cannot pair rows wrongly.
_KEEPS_ORDER = {
    "Blockwise",
    "Concat",
    "CumulativeAggregations",
    "Head",
    "IO",
    "MapOverlap",
    "Partitions",
    "Repartition",
    "RollingReduction",
    "Tail",
}
_HOLDS_TASKS = {"FromDelayed", "FromGraph"}
# Arrays and persisted frames have only tasks left. An array's own "shuffle" has a fixed order.
_FRAME_SHUFFLE_TASK = re.compile(r"[a-z](shuffle|join)(p2p)?-|(shuffle|join)-transfer")


def _class_names(node: Any) -> set[str]:
    return {each.__name__ for each in type(node).__mro__}


def _task_name(key: Any) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def _shuffled_results(keys: list[Any], dask_scheduler: Any) -> list[str]:
    """Return the names of the persisted results that follow a shuffle. It runs on the scheduler."""
    results = {dask_scheduler.tasks[key] for key in keys if key in dask_scheduler.tasks}
    ancestors = _reachable(results, lambda task: task.dependencies)
    shuffles = {task for task in ancestors if _FRAME_SHUFFLE_TASK.search(_task_name(task.key))}
    shuffled = _reachable(shuffles, lambda task: task.dependents & ancestors)
    return list({_task_name(task.key) for task in results & shuffled})


def _reachable(start: set[Any], neighbours: Callable[[Any], set[Any]]) -> set[Any]:
    seen, waiting = set(start), list(start)
    while waiting:
        new = neighbours(waiting.pop()) - seen
        seen |= new
        waiting += new
    return seen


def _shuffles_in_graph(graph: Any) -> set[str]:
    """Return the names of the frames' shuffles in a task graph, and of its shuffled futures.

    Futures of one shuffle count apart, since one may be rebuilt while another is kept.
    """
    layers = [graph]
    if hasattr(graph, "layers"):
        layers = [layer for layer in graph.layers.values() if layer.is_materialized()]
    tasks = {key: task for layer in layers for key, task in layer.items()}
    names = set(filter(_FRAME_SHUFFLE_TASK.search, map(_task_name, tasks)))
    if "distributed" in sys.modules:
        futures = sys.modules["distributed"].futures_of(list(tasks.values()))
        if futures:
            keys = [future.key for future in futures]
            names.update(futures[0].client.run_on_scheduler(_shuffled_results, keys))
    return names


def _row_inputs(node: Any) -> list[Any]:
    """Return the expressions that give a node its rows, which a mean to subtract does not."""
    inputs = [each for each in node.dependencies() if "_DelayedExpr" not in _class_names(each)]
    inputs = [each for each in inputs if each.ndim]
    return [each for each in inputs if "Reduction" not in _class_names(each)] or inputs


def unordered_sources(data: Any) -> dict[str, Any]:
    """Return the last steps that leave the rows in no fixed order, by name.

    Each is a frame's expression, or None if only its tasks are left. Local data have none.
    """
    if not is_distributed(data):
        return {}
    if hasattr(data, "chunks") or not hasattr(type(data), "expr"):
        return dict.fromkeys(_shuffles_in_graph(data.__dask_graph__()))
    sources: dict[str, Any] = {}
    waiting, seen = [data.expr], set()
    while waiting:
        node = waiting.pop()
        if node._name in seen:
            continue
        seen.add(node._name)
        kinds = _class_names(node)
        if kinds & _HOLDS_TASKS:
            sources |= dict.fromkeys(_shuffles_in_graph(node.lower_completely().__dask_graph__()))
        elif kinds & _KEEPS_ORDER or ("MaybeAlignPartitions" in kinds and node.known_divisions):
            waiting += _row_inputs(node)
        else:
            sources[node._name] = node
    return sources
