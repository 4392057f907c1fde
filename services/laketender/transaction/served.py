"""What no service may touch. Each calls `check_served` before it writes anything."""

from laketender.metadata.served import check_indexes
from laketender.table.served import check_readable, not_served
from laketender.table.table import Table
from laketender.table.timeline import Timeline


def check_served(table: Table, timeline: Timeline | None = None) -> None:
    check_readable(table)
    timeline = timeline or table.timeline()
    if timeline.commits and "latest_schema" in timeline.commit_metadata(timeline.commits[-1]).extra:
        raise not_served("schema-on-read")
    check_indexes(table)
