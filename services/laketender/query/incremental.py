"""The rows that were inserted or updated within a span of commits, as they stood at its end. Deletes do not show."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from laketender.query.conditions import Comparison, Condition, Junction, Operator
from laketender.query.moment import Moment
from laketender.query.pruning import pruned
from laketender.query.scan import DEFAULT_MEMORY, Scan
from laketender.query.span import Span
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
    if archived == []:
        # Clustering counts here too: it may have moved changed rows to other file groups.
        groups = {group for one in span.commits for group in timeline.commit_metadata(one).file_groups}
        view = load_view(timeline, {partition for partition, _ in groups})
        slices = [each for each in moment.slices(view) if each.group in groups]
    else:
        slices = list(moment.slices(load_view(timeline)))
    changed = _changed(span, archived)
    condition = Junction(True, (changed, scan.condition)) if scan.condition else changed
    return replace(scan, condition=condition).stream(pruned(scan, slices))


def _changed(span: Span, archived: list[str] | None) -> Condition:
    if archived is None:
        return Comparison(COMMIT_TIME, Operator.ABOVE, pa.array([span.since]))
    return Comparison(COMMIT_TIME, Operator.IN, pa.array([*archived, *(one.time for one in span.commits)], pa.string()))
