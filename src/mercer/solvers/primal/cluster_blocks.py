"""Row blocks on a Dask cluster.

Each partition's blocks are the result of a task, and a function that changes them is a further task
with new blocks as its result. So the scheduler can spill them to disk, and can rebuild those of a
lost worker exactly, from their history.
"""

import copy
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from mercer.kernels.designs.design import Design
from mercer.runtime.arrays import Floats, Rows, spans
from mercer.runtime.cluster import FAN_IN, active_client, add_up, shared
from mercer.runtime.partitions import count_weighted
from mercer.runtime.resources import Resources
from mercer.runtime.threads import serially
from mercer.solvers.primal.row_blocks import Block, RowBlocks, cut_into_blocks


@dataclass
class _Partition:
    blocks: list[Block]
    total: Any = 0.0

    def __sizeof__(self) -> int:
        """Return the arrays' bytes, by which Dask decides what to spill and what to move."""
        arrays = {id(value): value for block in self.blocks for value in vars(block).values()}
        return sum(getattr(value, "nbytes", 0) for value in arrays.values())


def _start(design: Design, X: Rows, targets: Floats, weights: Floats) -> _Partition:
    return _Partition(cut_into_blocks(design.on(X), targets, weights))


def _advance(
    function: Any, partition: _Partition, design: Design | None = None, X: Rows = None
) -> _Partition:
    """Run a function on copies of the blocks, which hold their features only meanwhile."""
    design = None if design is None else design.on(X)
    result = _Partition([copy.copy(block) for block in partition.blocks])
    for block in result.blocks:
        if design is not None:
            block.features = design.features(block.rows)
        result.total = result.total + function(block)
        vars(block).pop("features", None)
        block.curved_features = None
    return result


def _total(partition: _Partition) -> Any:
    return partition.total


def _read(*arguments: Any) -> Any:
    return _advance(*arguments).total


def _futures(array: Any, partitions: list[int]) -> list[Any]:
    from dask.core import flatten
    from distributed import futures_of

    array = array.persist()
    by_key = {future.key: future for future in futures_of(array)}
    keys = list(flatten(array.__dask_keys__()))
    return [by_key[keys[k]] for k in partitions]


class ClusterBlocks(RowBlocks):
    """Blocks on workers. ``targets``, ``weights`` and X are Dask arrays with the same chunks."""

    def __init__(self, design: Design, targets: Any, weights: Any, resources: Resources) -> None:
        self.design = design
        self.resources = resources
        self._client = active_client()
        self.shape = len(targets), count_weighted(weights)
        filled = [k for k, n_rows in enumerate(weights.chunks[0]) if n_rows]
        self._X = _futures(design.X, filled)
        self._design = shared(self._client, design.on(None))
        designs = [self._design] * len(self._X)
        self._partitions = self._client.map(
            _start,
            designs,
            self._X,
            _futures(targets, filled),
            _futures(weights, filled),
            pure=False,
        )

    def sum(
        self, function: Callable[[Block], Any], is_light: bool = False, is_pure: bool = False
    ) -> Any:
        token = uuid.uuid4().hex
        count = len(self._X)
        name = f"{getattr(function, 'func', function).__name__}-{token}"
        task = partial(serially, _read if is_pure else _advance, function)
        graph: dict[Any, Any] = {}
        for k in range(count):
            features = () if is_light else (self._design, self._X[k])
            graph[name, k] = (task, self._partitions[k], *features)
        states = [] if is_pure else list(graph)
        shares = list(graph)
        if not is_pure:
            shares = [(f"total-{token}", k) for k in range(count)]
            graph |= {share: (_total, state) for share, state in zip(shares, states, strict=True)}
        while len(shares) > FAN_IN:
            groups = [shares[part] for part in spans(len(shares), FAN_IN)]
            shares = [(f"sum-{token}", len(graph) + k) for k in range(len(groups))]
            graph |= {share: (add_up, *group) for share, group in zip(shares, groups, strict=True)}
        futures = self._client.get(graph, shares + states, sync=False)
        if not is_pure:
            self._partitions = futures[len(shares) :]
        return add_up(*self._client.gather(futures[: len(shares)]))

    def has_room(self, bytes_per_row: float) -> bool:
        """Return True: workers spill what they cannot hold."""
        return True

    def gathered(self, name: str) -> Floats:
        raise TypeError("Rows stay on the workers.")
