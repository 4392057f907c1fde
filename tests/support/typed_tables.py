"""Hudi's tables of `base_rows`, which have a column of every type."""

from dataclasses import replace

from laketender.table.table import Table
from tests.support.base_rows import COLUMNS
from tests.support.hudi import EVENT_TIME_ON_0_15, NO_METADATA, table_options
from tests.support.tables import NO_LOCK


def typed_options(hudi, table_type="MERGE_ON_READ"):
    return {
        **table_options("typed", "id", "ts", "part", table_type),
        **NO_METADATA,
        **(EVENT_TIME_ON_0_15 if hudi.table_version == 6 else {}),
        "hoodie.index.type": "BLOOM",
        "hoodie.index.bloom.num_entries": "100",
        "hoodie.parquet.small.file.limit": "0",
    }


def unlocked(path, **settings):
    return Table.open(path, replace(NO_LOCK, **settings))


def user_rows(table, names=COLUMNS.names):
    """By key, without the meta columns."""
    found = {row["id"]: row for row in table.select(names).to_pylist()}
    assert len(found) == len(table), "a key is doubled"
    return found
