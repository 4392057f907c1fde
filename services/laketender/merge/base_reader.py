"""Reads a base file under the table's schema, a bounded number of rows at a time."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from laketender.errors import DamagedError, RefusedError
from laketender.formats.avro.schema import Schema, project
from laketender.formats.parquet.footer import read_footer
from laketender.merge.base_pages import excerpts
from laketender.merge.evolution import evolved, filled_out
from laketender.merge.rules import WAY_OUT
from laketender.storage.store import Storage
from laketender.table.files import BaseFile

_STREAM_BUFFER = 1 << 17
_FIRST_BATCH_ROWS = 256
_FEW_ROWS, _FEW_AMONG = 100, 1000
"""Up to so many rows, and one in so many, are read page by page."""


@contextmanager
def parquet_errors(origin: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        # Arrow reports bad bytes as an OSError of its own making; the store's have a number or a class.
        if isinstance(error, MemoryError) or getattr(error, "errno", None) or type(error) in OSError.__subclasses__():
            raise
        raise DamagedError(f"Parquet in {origin} cannot be read ({error}). Restore the file from a copy.") from error


def open_parquet(source: object, *, remote: bool = False, metadata: pq.FileMetaData | None = None) -> pq.ParquetFile:
    return pq.ParquetFile(
        source,
        metadata=metadata,
        pre_buffer=remote,
        buffer_size=0 if remote else _STREAM_BUFFER,
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
    )


def read_group(file: pq.ParquetFile, group: int, names: Collection[str], most_bytes: int) -> Iterator[pa.Table]:
    """Those of `names` that the file has. A sample sizes the batches: a footer does not say what rows decode to."""
    wanted, count = [name for name in file.schema_arrow.names if name in names], file.metadata.row_group(group).num_rows
    if not count:
        return
    size = count
    if count > _FIRST_BATCH_ROWS and wanted:
        sample = next(file.iter_batches(_FIRST_BATCH_ROWS, [group], wanted, use_threads=False))
        size = max(1, min(count, most_bytes * len(sample) // max(1, sample.nbytes)))
    for batch in file.iter_batches(size, [group], wanted, use_threads=False):
        yield pa.Table.from_batches([batch])


@dataclass(frozen=True)
class BaseReader:
    storage: Storage
    path: str
    origin: str
    schema: Schema
    metadata: pq.FileMetaData
    columns: pa.Schema
    """As they are stored."""

    @classmethod
    def open(cls, storage: Storage, base: BaseFile, schema: Schema) -> "BaseReader":
        origin = f"{base.path} (commit {base.instant})"
        if (extension := base.name.rpartition(".")[2]) != "parquet":
            what = f"{extension.capitalize()} base files"
            raise RefusedError(f"{what} are not served, and {base.path} is one. {WAY_OUT}", what)
        with storage.reading(base.path) as source, parquet_errors(origin):
            file = open_parquet(source)
            return cls(storage, base.path, origin, schema, file.metadata, file.schema_arrow)

    @property
    def group_starts(self) -> list[int]:
        """The first row of each row group, and then the number of rows."""
        sizes = [self.metadata.row_group(group).num_rows for group in range(self.metadata.num_row_groups)]
        return list(np.cumsum([0, *sizes]).tolist())

    def batches(
        self, names: Collection[str], most_bytes: int, rows: np.ndarray | None = None
    ) -> Iterator[tuple[int, pa.Table]]:
        """Each batch with the number of its first row. Given `rows`, reading stops short of what holds none of them."""
        schema, starts = project(self.schema, names), self.group_starts
        with self._file() as file:
            for group, (start, end) in enumerate(pairwise(starts)):
                if rows is not None:
                    within = rows[slice(*np.searchsorted(rows, [start, end]))]
                    are_few = 0 < len(within) <= min(_FEW_ROWS, (end - start) // _FEW_AMONG)
                    if are_few and (picked := self._picked(group, schema, within - start)) is not None:
                        yield from ((row, picked.slice(index, 1)) for index, row in enumerate(within.tolist()))
                        continue
                    end = int(within[-1]) + 1 if len(within) else start
                batches = read_group(file, group, names, most_bytes)
                while start < end:
                    if (batch := next(batches, None)) is None:
                        raise DamagedError(
                            f"{self.origin} holds fewer rows than its footer says. Restore it from a copy."
                        )
                    yield start, filled_out(evolved(batch, schema, self.origin), len(batch), schema)
                    start += len(batch)

    def column(self, group: int, name: str) -> pa.ChunkedArray:
        schema, count = project(self.schema, [name]), self.metadata.row_group(group).num_rows
        with self._file() as file:
            rows = file.read_row_group(group, [name], use_threads=False)
        if len(rows) != count:
            raise DamagedError(
                f"{self.origin} holds fewer values of {name} than its footer says. Restore it from a copy."
            )
        return filled_out(evolved(rows, schema, self.origin), count, schema)[name]

    def _picked(self, group: int, schema: Schema, rows: np.ndarray) -> pa.Table | None:
        with self.storage.reading(self.path) as source:
            footer = read_footer(source)
        if (found := excerpts(self.storage, self.path, footer, group, schema.names, rows)) is None:
            return None
        tables = [open_parquet(pa.BufferReader(each.file)).read(use_threads=False).take(each.places) for each in found]
        picked = pa.table({table.column_names[0]: table.column(0) for table in tables})
        return filled_out(evolved(picked, schema, self.origin), len(rows), schema)

    @contextmanager
    def _file(self) -> Iterator[pq.ParquetFile]:
        with self.storage.reading(self.path) as source, parquet_errors(self.origin):
            yield open_parquet(source, remote=not self.storage.is_local, metadata=self.metadata)
