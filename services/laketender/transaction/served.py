"""What no service may touch. Each calls `check_served` before it writes anything."""

from laketender.errors import USE_SPARK, RefusedError
from laketender.metadata.served import check_indexes
from laketender.table.table import Table
from laketender.table.timeline import Timeline


def check_served(table: Table, timeline: Timeline | None = None) -> None:
    check_timeline_folder(table)
    if feature := _unserved_feature(table, timeline or table.timeline()):
        raise RefusedError(
            f"The table uses {feature}, which Laketender does not serve natively. Nothing was written. {USE_SPARK}",
            feature,
        )
    check_indexes(table)


def check_timeline_folder(table: Table) -> None:
    """No engine could tell what is due."""
    path = table.properties.get("hoodie.timeline.path", "timeline")
    if table.layout.records_completion and path != "timeline":
        raise RefusedError(
            f"The table keeps its timeline in the folder {path}, where Laketender does not look. Nothing was written. "
            "Keep running this table's services in Hudi.",
            f"a timeline in the folder {path}",
        )


def _unserved_feature(table: Table, timeline: Timeline) -> str | None:
    properties = table.properties
    if (base_format := properties.get("hoodie.table.base.file.format", "PARQUET").upper()) != "PARQUET":
        return f"{base_format} base files"
    if properties.flag("hoodie.table.multiple.base.file.formats.enable"):
        return "base files of several formats"
    if properties.get("hoodie.bootstrap.base.path"):
        return "bootstrap base files"
    if (table_format := properties.get("hoodie.table.format", "native")).lower() != "native":
        return f"the table format {table_format}"
    if timeline.commits and "latest_schema" in timeline.commit_metadata(timeline.commits[-1]).extra:
        return "schema-on-read"
    return None
