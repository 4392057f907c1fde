"""Keeps changes within a memory budget: past it, they go to a scratch file by key hash, and come back in parts."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa

from laketender.errors import StorageError
from laketender.formats.arrays import Values, release_memory
from laketender.formats.javatext import java_hash
from laketender.merge.changes import Changes, Shape
from laketender.merge.meeting import KeyFilter

_KEY, _POSITION = "?key", "?position"
_BUCKETS_PER_BUDGET = 4
"""Enough for logs that decode to several times their size."""


_Form = tuple[Shape, bool]
"""What a run is, apart from its table: its shape and `since_partial`."""


@dataclass(frozen=True)
class _Piece:
    bucket: int
    form: _Form
    offset: int
    size: int


class Spill:
    def __init__(self, budget: int, expected_bytes: int) -> None:
        self._budget = budget
        self._weights = np.zeros(min(1024, _BUCKETS_PER_BUDGET * (1 + expected_bytes // budget)), np.int64)
        self._pieces: list[_Piece] = []
        self._file = tempfile.TemporaryFile(prefix="laketender-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, runs: list[Changes]) -> None:
        """Empties `runs`."""
        tables = _joined(((each.shape, each.since_partial), _as_table(each)) for each in runs)
        runs.clear()
        for form, table in tables:
            step = max(1, len(table) * self._budget // _as_changes(form, table).weight)
            for start in range(0, len(table), step):
                release_memory()
                self._deal(form, table.slice(start, step).combine_chunks())

    def _deal(self, form: _Form, table: pa.Table) -> None:
        buckets = self._buckets(table[_KEY])
        counts = np.bincount(buckets, minlength=len(self._weights))
        self._weights += counts * (_as_changes(form, table).weight // len(table) + 1)
        by_bucket = np.split(np.argsort(buckets, kind="stable"), np.cumsum(counts))
        for bucket in np.flatnonzero(counts).tolist():
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table.take(by_bucket[bucket]))
            self._pieces.append(_Piece(bucket, form, *self._write(sink.getvalue())))

    def parts(self, wanted: KeyFilter | None) -> Iterator[tuple[list[Changes], KeyFilter]]:
        """Each with the filter for the keys that belong to it, whether changed or not."""
        first, weight = 0, 0
        for bucket, more in enumerate(self._weights.tolist()):
            if weight and weight + more > self._budget:
                yield self._part(first, bucket, wanted)
                first, weight = bucket, 0
            weight += more
        yield self._part(first, len(self._weights), wanted)

    def _part(self, first: int, end: int, wanted: KeyFilter | None) -> tuple[list[Changes], KeyFilter]:
        def belongs(keys: Values) -> np.ndarray:
            buckets = self._buckets(keys)
            return (first <= buckets) & (buckets < end) & (wanted(keys) if wanted else True)

        release_memory()
        pieces = ((piece.form, self._read(piece)) for piece in self._pieces if first <= piece.bucket < end)
        return [_as_changes(form, table) for form, table in _joined(pieces)], belongs

    def _buckets(self, keys: Values) -> np.ndarray:
        # A bucket index has already dealt the keys by the low bits of this hash.
        mixed = java_hash(keys).view(np.uint32) * np.uint32(0x9E3779B1)
        return (mixed.astype(np.int64) * len(self._weights)) >> 32

    def _write(self, data: pa.Buffer) -> tuple[int, int]:
        try:
            offset = self._file.seek(0, 2)
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise StorageError(
                f"Changes that exceed the memory cap cannot be spilled to {tempfile.gettempdir()}: {error.strerror}. "
                "Make room there, point TMPDIR elsewhere, or raise the cap."
            ) from error
        return offset, data.size

    def _read(self, piece: _Piece) -> pa.Table:
        data = pa.allocate_buffer(piece.size)
        self._file.seek(piece.offset)
        self._file.readinto(data)
        return pa.ipc.open_stream(data).read_all()


def _joined(tables: Iterable[tuple[_Form, pa.Table]]) -> list[tuple[_Form, pa.Table]]:
    """Neighbours of one form and schema as one."""
    alike = groupby(tables, lambda pair: (pair[0], pair[1].schema))
    return [(form, pa.concat_tables(table for _, table in pairs)) for (form, _), pairs in alike]


def _as_changes(form: _Form, table: pa.Table) -> Changes:
    own = [name for name in table.column_names if name not in (_KEY, _POSITION)]
    positions = table[_POSITION].combine_chunks() if _POSITION in table.column_names else None
    return Changes(table[_KEY], table.select(own), form[0], positions, form[1])


def _as_table(changes: Changes) -> pa.Table:
    columns = dict(zip(changes.rows.column_names, changes.rows.columns, strict=True))
    return pa.table(
        {**columns, _KEY: changes.keys} | ({} if changes.positions is None else {_POSITION: changes.positions})
    )
