"""Reads a Parquet file, or a folder of them, in fragments that any process can read."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from mercer.io.files import FilePath
from mercer.io.tables.layout import CHUNK_CELLS
from mercer.io.tables.names import column_names

ENDINGS = (".parquet", ".pq")
_FRAGMENT_CELLS = 2**22
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


@dataclass(frozen=True)
class Fragment:
    """Some row groups of a file. Rows are numbered from 1 through the whole folder."""

    file: Path
    groups: tuple[int, ...]
    first_row: int
    n_rows: int
    folders: tuple[str, ...]

    def chunks(self) -> Iterator[Any]:
        """Yield the rows as data frames, with a column for each folder such as year=2024."""
        row = self.first_row
        with parquet.ParquetFile(self.file, coerce_int96_timestamp_unit="us") as source:
            size = max(1000, CHUNK_CELLS // max(1, len(source.schema)))
            described = (source.schema_arrow.pandas_metadata or {}).get("columns", [])
            coded = {each["name"] for each in described if each["pandas_type"] == "categorical"}
            for batch in source.iter_batches(size, self.groups, use_threads=False):
                chunk = batch.to_pandas(ignore_metadata=True, date_as_object=False)
                for name, cells in zip(batch.schema.names, batch.columns, strict=True):
                    if cells.null_count and cells.type in _NULLABLE:  # Floats would round them.
                        chunk[name] = cells.to_pandas(types_mapper=_NULLABLE.get)
                chunk = chunk.astype(dict.fromkeys(coded & set(chunk.columns), "category"))
                for key, _, value in (name.partition("=") for name in self.folders if "=" in name):
                    chunk[key] = unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
                chunk.columns = column_names(list(chunk.columns), chunk.shape[1])
                chunk.index = pd.RangeIndex(row, row + len(chunk), name="row")
                row += len(chunk)
                yield chunk

    def read(self) -> Any:
        """Return all the rows."""
        return pd.concat(self.chunks())


def _files(path: Path) -> Sequence[Path]:
    if not path.is_dir():
        return [path]
    for pattern, name in _LOGS.items():
        if log := next(path.rglob(pattern), None):
            raise ValueError(
                f"{path} is a {name} table ({log.name}), which is not read: its files may hold "
                "rows that were removed. Export its present rows as Parquet."
            )
    files = [file for file in path.rglob("*") if file.suffix.lower() in ENDINGS and file.is_file()]
    # Writers keep their drafts and logs under such names.
    files = [
        f for f in files if not any(n.startswith(("_", ".")) for n in f.relative_to(path).parts)
    ]
    if not files:
        raise ValueError(f"{path} is a folder with no .parquet file in it.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))


def fragments_of(path: FilePath) -> list[Fragment]:
    """Return the fragments that have rows, in natural order: part 2 before part 10."""
    fragments = []
    first_row = 1
    for file in _files(Path(path)):
        try:
            metadata = parquet.read_metadata(file)
            folders = file.relative_to(path).parts[:-1]
        except ValueError as error:
            raise ValueError(f"{file} is not a whole Parquet file: {error}") from None
        groups = []
        n_rows = 0
        for group in range(metadata.num_row_groups):
            groups.append(group)
            n_rows += metadata.row_group(group).num_rows
            is_last = group + 1 == metadata.num_row_groups
            if n_rows and (is_last or n_rows * metadata.num_columns >= _FRAGMENT_CELLS):
                fragments.append(
                    Fragment(file.absolute(), tuple(groups), first_row, n_rows, folders)
                )
                first_row += n_rows
                groups = []
                n_rows = 0
    if not fragments:
        raise ValueError(f"{path} has no rows of data.")
    return fragments
