"""A data set of Parquet files that the workers of a Dask cluster read for themselves."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mercer.io.files import FilePath
from mercer.io.tables.datasets import Choices, FileData, select_columns
from mercer.io.tables.origin import read_targets
from mercer.io.tables.parquet import Fragment, fragments_of
from mercer.runtime.cluster import active_client, spread
from mercer.runtime.partitions import persisted
from mercer.tables.cleaning import missing_target_note
from mercer.tables.cluster_sample import MAX_ROWS
from mercer.tables.schema.columns import Column


def _sample(share: float, fragment: Fragment) -> Any:
    draws = np.random.default_rng(fragment.first_row).random(fragment.n_rows)
    return fragment.read()[draws < share]


def _features(
    fragment: Fragment, targets: tuple[Column, ...], names: list[str], categorical: list[str]
) -> Any:
    frame = fragment.read().reindex(columns=[*names, *(target.name for target in targets)])
    _, has_target = read_targets(targets, frame)
    return frame.loc[has_target, names].astype(dict.fromkeys(categorical, "category"))


def _targets(fragment: Fragment, targets: tuple[Column, ...], dtype: Any) -> Any:
    y = read_targets(targets, fragment.read().reindex(columns=[each.name for each in targets]))[0]
    if dtype.kind == "i" and (y % 1).any():
        raise ValueError(
            f"{fragment.file} has targets that are not whole numbers. Add --model svr."
        )
    return y.astype(dtype)


def _column(fragments: list[Fragment], targets: tuple[Column, ...], sample: Any) -> Any:
    import dask.dataframe as dd

    if sample is None:
        return None
    read = partial(_features, targets=targets, names=[sample.name], categorical=[])
    frame = dd.from_map(read, fragments, meta=sample.to_frame()[:0], enforce_metadata=False)
    return frame[sample.name]


def read_on_cluster(path: FilePath, choices: Choices) -> FileData:
    """Choose the columns by a sample, and return X and y as Dask collections."""
    import dask
    import dask.array as da
    import dask.dataframe as dd

    fragments = fragments_of(path)
    n_rows = sum(fragment.n_rows for fragment in fragments)
    samples = dict(spread(active_client(), _sample, MAX_ROWS / n_rows, fragments))
    sample = pd.concat(samples[k] for k in range(len(fragments)))
    data = select_columns(sample, choices, is_sample=True)
    targets = data.origin.targets
    tail = data.y.shape[1:]
    categorical = data.X.select_dtypes("category").columns.tolist()
    read = partial(_features, targets=targets, names=list(data.X), categorical=categorical)
    with dask.config.set({"dataframe.convert-string": False}):
        X = dd.from_map(read, fragments, meta=data.X[:0], enforce_metadata=False)
        groups, time = (_column(fragments, targets, each) for each in (data.groups, data.time))
    blocks = (
        dask.delayed(partial(_targets, fragment))(targets, data.y.dtype) for fragment in fragments
    )
    y = persisted(
        da.concatenate(
            [da.from_delayed(b, (np.nan, *tail), data.y.dtype) for b in blocks],
            allow_unknown_chunksizes=True,
        )
    )
    if len(y) < n_rows:
        data.notes.insert(0, missing_target_note(n_rows - len(y), None, choices.clean, bool(tail)))
    return replace(data, X=X, y=y, n_rows=n_rows, groups=groups, time=time)
