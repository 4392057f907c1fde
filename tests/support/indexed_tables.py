"""A small table, made by real Hudi, with every index that its release offers and a column of each indexed type."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa

from tests.support.hudi import EVENT_TIME_ON_0_15, RECORD_INDEX, table_options

IN_PROCESS = "org.apache.hudi.client.transaction.lock.InProcessLockProvider"
SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "ts": pa.int64(),
        "n": pa.int32(),
        "price": pa.float64(),
        "amount": pa.decimal128(10, 2),
        "day": pa.date32(),
        "at": pa.timestamp("us", "UTC"),
        "paid": pa.bool_(),
        "city": pa.string(),
        "region": pa.string(),
    }
)


def trips(numbers, ts=1, shift=0):
    """Key `k007` has `n` = 7 + `shift`, and every other value follows from `n`."""
    return pa.Table.from_pylist(
        [
            {
                "id": f"k{number:03}",
                "ts": ts,
                "n": (n := number + shift),
                "price": n / 4,
                "amount": Decimal(n * 101 - 500) / 100,
                "day": date(2024, 1, 1) + timedelta(n),
                "at": datetime(2024, 1, 1, tzinfo=UTC) + timedelta(hours=n),
                "paid": n % 3 == 0,
                "city": None if n % 7 == 6 else f"c${n // 2}",
                "region": ("east", "west")[number % 2],
            }
            for number in numbers
        ],
        SCHEMA,
    )


def every_index(hudi, new_table=False):
    """The writer's options. A writer that is not told of an index drops it."""
    return {
        # With a secondary index and no timeline server, 1.2.0 throws after it has looked for indexes to build.
        "hoodie.metadata.index.async": str(hudi.table_version == 9 and not new_table).lower(),
        **table_options("trips", "id", "ts", "region"),
        **RECORD_INDEX,
        **(EVENT_TIME_ON_0_15 if hudi.table_version == 6 else {}),
        "hoodie.metadata.index.column.stats.enable": "true",
        "hoodie.metadata.index.bloom.filter.enable": "true",
        "hoodie.metadata.index.bloom.filter.file.group.count": "2",
        "hoodie.metadata.compact.max.delta.commits": "1000",
        "hoodie.index.bloom.num_entries": "100",
        "hoodie.parquet.small.file.limit": "0",
    }


def indexed_trips(hudi, path):
    """Keys 0 to 23 in four file groups; 2 and 3 then move to `n` = 102 and 103, and 4 is deleted."""
    options = every_index(hudi)
    hudi.write(path, trips(range(12)), every_index(hudi, new_table=True), "insert")
    if hudi.table_version > 6:
        name = hudi.attach(path, {key: value for key, value in options.items() if "datasource" not in key})
        hudi.execute(f"set hoodie.write.lock.provider={IN_PROCESS}", f"create index city on {name} (city)")
    hudi.write(path, pa.concat_tables([trips([2, 3], 2, 100), trips(range(12, 24))]), options)
    hudi.write(path, trips([4], 3), options, "delete")
