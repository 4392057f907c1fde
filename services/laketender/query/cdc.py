"""Every insert, update and delete of a span of commits, with the row before and after.

Changes come from comparing each touched file group before and after each commit, so the table needs no CDC logs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from laketender.errors import UsageError
from laketender.formats.arrays import whole
from laketender.query.moment import Moment
from laketender.query.scan import DEFAULT_MEMORY, Scan, as_stream
from laketender.query.span import Span
from laketender.table.files import FileGroup
from laketender.table.instant import Instant
from laketender.table.meta_columns import COMMIT_TIME, META_COLUMNS, RECORD_KEY
from laketender.table.table import Table
from laketender.table.timeline import Timeline
from laketender.table.view import TableView, load_view

_BYTES_PER_KEY = 16_384
"""Of the memory cap, for a changed row's two images."""


def changes(
    table: Table,
    since: str,
    until: str | None = None,
    columns: Sequence[str] | None = None,
    *,
    memory_bytes: int = DEFAULT_MEMORY,
) -> pa.RecordBatchReader:
    """Columns: `op` (i, u or d), `commit_time`, and the structs `before` and `after`. Commits come in order."""
    span = Span.of(table, since, until)
    span.check_not_overtaken()
    if span.archived_times() != []:
        raise UsageError(
            f"Commits after {since} have been archived, so their changes cannot be told apart. "
            "Start later, or use an incremental query."
        )
    scan = Scan.of(table, span.timeline, columns, None, memory_bytes, Moment.at_position(span.timeline, span.until))
    if not columns:
        scan = replace(scan, names=tuple(name for name in scan.names if name not in META_COLUMNS))
    image = pa.struct([field.with_nullable(True) for field in scan.schema])
    schema = pa.schema({"op": pa.string(), "commit_time": pa.string(), "before": image, "after": image})
    touched = {commit: span.timeline.commit_metadata(commit).file_groups for commit in span.writes}
    view = load_view(span.timeline, {partition for groups in touched.values() for partition, _ in groups})
    for commit in touched:
        _check_files_remain(view, commit)
    groups = (
        (commit, view.groups[key]) for commit, keys in touched.items() for key in sorted(keys & view.groups.keys())
    )
    return as_stream(schema, (rows for commit, group in groups for rows in _changes(scan, commit, group, schema)))


def _around(timeline: Timeline, commit: Instant) -> tuple[Moment, Moment]:
    after = Moment.at_position(timeline, commit.position)
    return replace(after, hidden=after.hidden | {commit.time}), after


def _check_files_remain(view: TableView, commit: Instant) -> None:
    """The cleaner's boundary says that the state after a commit remains, but not always the state before it."""
    metadata, (before, _) = view.timeline.commit_metadata(commit), _around(view.timeline, commit)
    updated = {(one.partition, one.file_id) for one in metadata.stats if "0" <= one.previous_commit < commit.time}
    needed = metadata.replaced_groups | updated
    if any(key not in view.groups or before.slice_of(view.groups[key]) is None for key in needed):
        raise UsageError(f"The changes of commit {commit.time} need files that the cleaner has removed. Start later.")


@dataclass(frozen=True)
class _State:
    scan: Scan
    group: FileGroup
    moment: Moment

    def read(self, names: Sequence[str], keys: pa.Array | None = None) -> pa.Table:
        merger = self.scan.merger.seeing(self.moment.sees)
        scan = replace(self.scan, merger=merger, names=tuple(dict.fromkeys(names)))
        file_slice = self.moment.slice_of(self.group)
        return pa.concat_tables([scan.schema.empty_table(), *(scan.rows(file_slice, keys) if file_slice else ())])

    def images(self, keys: pa.Array, image: pa.DataType) -> pa.Array:
        """Null for a key that has no row."""
        rows = self.read([RECORD_KEY, *image.names], keys)
        structs = pa.StructArray.from_arrays([whole(rows[name]) for name in image.names], fields=list(image))
        return structs.take(pc.index_in(keys, whole(rows[RECORD_KEY])))


def _changes(scan: Scan, commit: Instant, group: FileGroup, schema: pa.Schema) -> Iterator[pa.Table]:
    before, after = (_State(scan, group, moment) for moment in _around(scan.timeline, commit))
    old, new = whole(before.read([RECORD_KEY])[RECORD_KEY]), after.read([RECORD_KEY, COMMIT_TIME])
    written = whole(new[RECORD_KEY].filter(pc.equal(new[COMMIT_TIME], commit.time)))
    keys = pc.unique(pa.concat_arrays([written, old.filter(pc.invert(pc.is_in(old, whole(new[RECORD_KEY]))))]))
    step, image = max(1, scan.merger.memory_bytes // _BYTES_PER_KEY), schema.field("after").type
    for start in range(0, len(keys), step):
        was, now = (state.images(keys[start : start + step], image) for state in (before, after))
        operations = np.where(np.asarray(was.is_null()), "i", np.where(np.asarray(now.is_null()), "d", "u"))
        yield pa.table([pa.array(operations), pa.repeat(commit.time, len(was)), was, now], schema=schema)
