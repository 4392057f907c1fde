"""Tables in which a query would find no rows, or only their meta columns."""

from laketender.errors import USE_SPARK, RefusedError
from laketender.table.properties import TableProperties
from laketender.table.table import Table


def check_readable(table: Table) -> None:
    check_timeline_folder(table)
    if feature := _unserved_files(table.properties):
        raise not_served(feature)


def check_timeline_folder(table: Table) -> None:
    """No engine could tell what is due."""
    path = table.properties.get("hoodie.timeline.path", "timeline")
    if table.layout.records_completion and path != "timeline":
        raise RefusedError(
            f"The table keeps its timeline in the folder {path}, where Laketender does not look. Nothing was written. "
            "Use Hudi for this table and its services.",
            f"a timeline in the folder {path}",
        )


def _unserved_files(properties: TableProperties) -> str | None:
    if (base_format := properties.get("hoodie.table.base.file.format", "PARQUET").upper()) != "PARQUET":
        return f"{base_format} base files"
    if properties.flag("hoodie.table.multiple.base.file.formats.enable"):
        return "base files of several formats"
    if properties.get("hoodie.bootstrap.base.path"):
        return "bootstrap base files"
    if (table_format := properties.get("hoodie.table.format", "native")).lower() != "native":
        return f"the table format {table_format}"
    return None


def not_served(feature: str) -> RefusedError:
    return RefusedError(
        f"The table uses {feature}, which Laketender does not serve natively. Nothing was written. {USE_SPARK}", feature
    )
