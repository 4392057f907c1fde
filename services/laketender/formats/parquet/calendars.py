"""Files in Spark's legacy, part Julian calendar. Its reader knows them by the footer, and shifts old values."""

import json
from collections.abc import Mapping
from typing import Any

import pyarrow.parquet as pq

_SPARK_VERSION = b"org.apache.spark.version"
_OLD_DATES, _OLD_INT96 = b"org.apache.spark.legacyDateTime", b"org.apache.spark.legacyINT96"
_FIRST_SAME_DAY = -141_427
"""1582-10-15."""
_FIRST_SAME_SECOND = -2_208_988_800
"""1900-01-01. Until then the calendars also differ in the offsets of time zones."""
_PER_SECOND = {"milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}


def shifted_column(footer: pq.FileMetaData) -> str | None:
    """A column that may hold a value which Spark reads otherwise than it is stored."""
    if not (marks := old_calendar_marks(footer.metadata or {})):
        return None
    for number in range(footer.num_columns):
        column = footer.schema.column(number)
        mark, first = (_OLD_INT96, 0) if column.physical_type == "INT96" else (_OLD_DATES, _first_same(column))
        if first is not None and marks & {mark, _SPARK_VERSION}:
            chunks = (footer.row_group(group).column(number) for group in range(footer.num_row_groups))
            if any(_may_precede(chunk, first) for chunk in chunks):
                return str(column.path)
    return None


def old_calendar_marks(key_values: Mapping[bytes, bytes]) -> set[bytes]:
    """The footer's keys that say so. Spark 2 had no other calendar."""
    marks = key_values.keys() & {_OLD_DATES, _OLD_INT96}
    return marks | {_SPARK_VERSION} if key_values.get(_SPARK_VERSION, b"").startswith(b"2.") else marks


def _first_same(column: Any) -> int | None:
    kind = column.logical_type
    if kind.type == "TIMESTAMP":
        return _FIRST_SAME_SECOND * _PER_SECOND[json.loads(kind.to_json())["timeUnit"]]
    return _FIRST_SAME_DAY if kind.type == "DATE" else None


def _may_precede(chunk: Any, first: int) -> bool:
    statistics = chunk.statistics
    if statistics is not None and statistics.has_min_max and chunk.physical_type != "INT96":
        return bool(statistics.min_raw < first)
    return bool(statistics is None or statistics.null_count != chunk.num_values)
