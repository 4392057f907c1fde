"""The table's current schema."""

from laketender.errors import DamagedError
from laketender.formats.avro.schema import Schema, parse_schema, without
from laketender.formats.parquet.footer import read_footer
from laketender.table.commit_metadata import SERVICE_OPERATIONS
from laketender.table.meta_columns import META_COLUMNS
from laketender.table.properties import TableProperties
from laketender.table.timeline import Timeline


def table_schema(timeline: Timeline, properties: TableProperties) -> Schema | None:
    """Without the meta columns. None if the table was never given one."""
    created = properties.get("hoodie.table.create.schema")
    text = _committed(timeline) or _if_record(created) or _if_record(_in_a_base_file(timeline))
    if not text:
        return None
    schema = parse_schema(text)
    return without(schema, META_COLUMNS) if set(META_COLUMNS) & set(schema.names) else schema


def required_schema(timeline: Timeline, properties: TableProperties) -> Schema:
    """For a service that is about to rewrite rows."""
    if (schema := table_schema(timeline, properties)) is None:
        raise DamagedError("No commit states the table's schema. Let the writer commit once, then run again.")
    return schema


def _if_record(text: str | None) -> str | None:
    """Any other schema would pass for a table with no columns."""
    return text if text and parse_schema(text).kind == "record" else None


def _committed(timeline: Timeline) -> str | None:
    """A service only repeats the schema that it found, which may be stale, so a writer's word comes first."""
    repeated = None
    for instant in reversed(timeline.commits):
        commit = timeline.commit_metadata(instant)
        if not _if_record(commit.schema):
            continue
        if commit.operation not in (*SERVICE_OPERATIONS, "INDEX"):
            return commit.schema
        repeated = repeated or commit.schema
    return repeated


def _in_a_base_file(timeline: Timeline) -> str | None:
    for instant in reversed(timeline.commits):
        for stat in timeline.commit_metadata(instant).stats:
            if stat.path.endswith(".parquet"):
                with timeline.storage.reading(stat.path) as file:
                    text = read_footer(file).key_values.get(b"parquet.avro.schema", b"")
                return text.decode(errors="replace") or None
    return None
