"""The rows that a span of commits inserted or updated. Deletes do not show.

As in Hudi, only what the span's own commits wrote is merged, so a late update shows even if an earlier row beats it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from laketender.query.conditions import Comparison, Condition, Junction, Operator
from laketender.query.moment import Moment
from laketender.query.pruning import pruned
from laketender.query.scan import DEFAULT_MEMORY, Scan, as_stream
from laketender.query.span import Span
from laketender.table.files import FileSlice
from laketender.table.meta_columns import COMMIT_TIME
from laketender.table.table import Table
from laketender.table.view import load_view


def incremental(
    table: Table,
    since: str,
    until: str | None = None,
    columns: Sequence[str] | None = None,
    where: str | None = None,
    *,
    memory_bytes: int = DEFAULT_MEMORY,
) -> pa.RecordBatchReader:
    """After `since`, which may be `earliest`, and up to `until` inclusive."""
    return changed_rows(table, Span.of(table, since, until), columns, where, memory_bytes)


def changed_rows(
    table: Table, span: Span, columns: Sequence[str] | None, where: str | None, memory_bytes: int
) -> pa.RecordBatchReader:
    timeline, moment = span.timeline, Moment.at_position(span.timeline, span.until)
    scan = Scan.of(table, timeline, columns, where, memory_bytes, moment)
    if not span.since:
        return scan.stream(pruned(scan, list(moment.slices(load_view(timeline)))))
    span.check_not_overtaken()
    archived = span.archived_times()
    changed = _changed(span, archived)
    filtered = replace(scan, condition=Junction(True, (changed, scan.condition)) if scan.condition else changed)
    if archived != []:
        return filtered.stream(pruned(scan, list(moment.slices(load_view(timeline)))))
    # Clustering counts here too: it may have moved changed rows to other file groups.
    groups = {group for one in span.commits for group in timeline.commit_metadata(one).file_groups}
    view = load_view(timeline, {partition for partition, _ in groups})
    slices = pruned(scan, [each for each in moment.slices(view) if each.group in groups])
    return as_stream(scan.schema, _written_by({one.time for one in span.commits}, filtered, slices))


def _written_by(times: set[str], scan: Scan, slices: Sequence[FileSlice]) -> Iterator[pa.Table]:
    own_scan = replace(scan, merger=scan.merger.seeing(times.__contains__))
    by_name = scan.timeline.layout.logs_name_their_commit
    for whole in slices:
        base = whole.base if whole.base_instant in times else None
        own = replace(whole, base=base, logs=tuple(log for log in whole.logs if log.instant in times or not by_name))
        if any(each.block.is_partial for each in own_scan.merger.scanner.blocks(own, 0)):
            # A partial update is no row without the one beneath it.
            yield from scan.rows(whole)
        elif own.base or own.logs:
            yield from own_scan.rows(own)


def _changed(span: Span, archived: list[str] | None) -> Condition:
    if archived is None:
        return Comparison(COMMIT_TIME, Operator.ABOVE, pa.array([span.since]))
    return Comparison(COMMIT_TIME, Operator.IN, pa.array([*archived, *(one.time for one in span.commits)], pa.string()))
