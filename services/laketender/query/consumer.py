"""A named reader of a table's changes, whose checkpoint moves only once it has dealt with them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from laketender.errors import UsageError
from laketender.query.incremental import changed_rows
from laketender.query.scan import DEFAULT_MEMORY
from laketender.query.span import EARLIEST, Span
from laketender.state.store import StateStore
from laketender.table.table import Table


@contextmanager
def consume(
    table: Table,
    store: StateStore,
    name: str,
    start: str | None = None,
    columns: Sequence[str] | None = None,
    where: str | None = None,
    *,
    memory_bytes: int = DEFAULT_MEMORY,
) -> Iterator[pa.RecordBatchReader]:
    """The rows changed since the checkpoint, or the first time since `start`. Read them all within the block."""
    since = store.checkpoint(table.name, name) or start
    if since is None:
        raise UsageError(
            f"The consumer {name!r} has no checkpoint yet. Say where it starts: an instant, a time, or `{EARLIEST}`."
        )
    span = Span.of(table, since, None)
    rows, finished = changed_rows(table, span, columns, where, memory_bytes), False

    def watched() -> Iterator[pa.RecordBatch]:
        nonlocal finished
        yield from rows
        finished = True

    yield pa.RecordBatchReader.from_batches(rows.schema, watched())
    if not finished:
        raise UsageError(f"The consumer {name!r} did not read its rows to the end, so its checkpoint stays as it was.")
    store.move_checkpoint(table.name, name, span.until or EARLIEST)
