"""Rows by record key."""

from collections.abc import Sequence

import pyarrow as pa

from laketender.errors import UsageError
from laketender.metadata.reader import IndexReader
from laketender.metadata.record_index import has_record_index
from laketender.query.opening import timeline_to_read
from laketender.query.pruning import groups_of
from laketender.query.scan import DEFAULT_MEMORY, Scan
from laketender.table.table import Table
from laketender.table.view import load_view


def lookup(
    table: Table, keys: Sequence[str], columns: Sequence[str] | None = None, *, memory_bytes: int = DEFAULT_MEMORY
) -> pa.RecordBatchReader:
    """`keys` are as in `_hoodie_record_key`. Without a record index, the keys of every file group are read."""
    timeline, wanted = timeline_to_read(table), _as_keys(keys)
    scan = Scan.of(table, timeline, columns, None, memory_bytes)
    reader = IndexReader.of(table, timeline) if has_record_index(table) else None
    groups = groups_of(reader, wanted) if reader else None
    view = load_view(timeline, None if groups is None else {partition for partition, _ in groups})
    return scan.stream([each for each in view.current_slices if groups is None or each.group in groups], wanted)


def _as_keys(keys: Sequence[str]) -> pa.Array:
    try:
        # One text is a sequence too, of keys that nobody meant.
        return pa.array([keys] if isinstance(keys, str) else keys, pa.string())
    except (pa.ArrowException, TypeError) as error:
        raise UsageError(f"Give the keys as a list of text, such as ['7'] for the number 7: {error}") from error
