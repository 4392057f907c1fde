"""What the writer refuses, beyond what every service does."""

from laketender.errors import RefusedError
from laketender.formats.avro.schema import Schema
from laketender.ingest.policy import Operation
from laketender.table.table import Table


def check_writable(table: Table, schema: Schema, operation: Operation) -> None:
    if table.properties.drops_partition_columns:
        feature = "leaves partition columns out of its files"
    elif "_hoodie_operation" in schema.names:
        feature = "holds Flink's changelog rows"
    else:
        return _check_merge(table) if operation is Operation.MERGE else None
    raise RefusedError(f"The table {feature}, which Laketender's writer does not serve. Write with Hudi.", feature)


def _check_merge(table: Table) -> None:
    properties = table.properties
    mode = properties.get("hoodie.record.merge.mode").upper()
    if not table.layout.has_partial_blocks:
        reason = f"table version {table.layout.version} has no partial updates"
    elif mode == "CUSTOM" or properties.get("hoodie.table.partial.update.mode", "NONE").upper() != "NONE":
        reason = "Hudi does not apply this table's payload rules to partial updates"
    elif (
        mode == "COMMIT_TIME_ORDERING"
        and properties.is_merge_on_read
        and not table.dialect.merges_partial_by_commit_time
    ):
        reason = f"Hudi {table.dialect.release} cannot read partial updates without an ordering column"
    else:
        return
    raise RefusedError(f"A merge is not possible: {reason}. Upsert whole rows instead.", "partial updates")
