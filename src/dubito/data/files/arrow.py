"""Parquet and Feather, which all become tables by one route."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import pandas as pd

from dubito.data.files.options import check_columns, check_growth
from dubito.data.files.sheets import extra, reading
from dubito.data.files.table import CHUNK_CELLS

Chunks = tuple[list[str], Iterator[pd.DataFrame]]
"""The column names, and some rows at a time."""

# Spark's and Hive's timestamps would be read as nanoseconds, which wrap around after 2262.
_MICROSECONDS = {"coerce_int96_timestamp_unit": "us"}


def parquet_chunks(name: str, file: IO[bytes]) -> Chunks:
    parquet = extra("pyarrow.parquet", "parquet", name)
    with reading(name):
        table = parquet.ParquetFile(file, **_MICROSECONDS)
        names = _names(name, table.schema_arrow)
        # Runs of one value take no room in the file, but each cell takes some in memory.
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        size = max(sum(g.total_byte_size for g in groups), table.metadata.num_rows * len(names))
        check_growth(name, file.seek(0, 2), size)
        return names, _frames(name, table.iter_batches(_rows_at_once(names), columns=names))


def folder_chunks(name: str, folder: Path) -> Chunks:
    """The values in its folders' names are read as those of any other column."""
    datasets = extra("pyarrow.dataset", "parquet", name)
    with reading(name):
        parquet = datasets.ParquetFileFormat(**_MICROSECONDS)
        return _whole(
            name, datasets.dataset(folder, format=parquet, partitioning="hive").to_table()
        )


def feather_chunks(name: str, file: IO[bytes]) -> Chunks:
    ipc = extra("pyarrow.ipc", "parquet", name)
    with reading(name):
        return _whole(name, ipc.open_file(file).read_all())


def _whole(name: str, table: Any) -> Chunks:
    names = _names(name, table.schema)
    table, step = table.select(names), _rows_at_once(names)
    return names, _frames(name, (table.slice(at, step) for at in range(0, len(table), step)))


def _names(name: str, schema: Any) -> list[str]:
    names = [each for each in schema.names if not each.startswith("__index_level")]
    check_columns(name, len(names))
    return names


def _rows_at_once(names: list[str]) -> int:
    return max(CHUNK_CELLS // max(len(names), 1), 1)


def _frames(name: str, batches: Iterator[Any]) -> Iterator[pd.DataFrame]:
    with reading(name):
        for batch in batches:
            yield batch.to_pandas(
                ignore_metadata=True, date_as_object=False, integer_object_nulls=True
            )
