"""The flagship table, as Hudi 1.2.0 writes it: 1,600,000 orders in 4 partitions, then 5 batches of status changes.

Each variant is made once and kept in a cache folder. A benchmark works on copies.
"""

import shutil
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from laketender_orchestration.orders import orders, transitions

RELEASE = "1.2.0"
ROWS, DAYS, BATCHES = 1_600_000, 4, 5
WRITER = {
    "hoodie.metadata.enable": "true",
    "hoodie.metadata.record.index.enable": "true",
    "hoodie.index.type": "RECORD_INDEX",
    "hoodie.compact.inline": "false",
    "hoodie.clean.automatic": "false",
    "hoodie.archive.automatic": "false",
    "hoodie.table.timeline.timezone": "UTC",
    # Without this, a partial MERGE INTO can blank the other columns.
    "hoodie.merge.small.file.group.candidates.limit": "0",
}


@contextmanager
def staged(spark, view, rows):
    """Arrow rows as a SQL view."""
    with tempfile.TemporaryDirectory(prefix="rows-") as folder:
        pq.write_table(rows, f"{folder}/rows.parquet", row_group_size=50_000)
        spark.read.parquet(f"{folder}/rows.parquet").createOrReplaceTempView(view)
        yield


def attach(spark, path):
    """Register a table and return its SQL name. A writer that is not told of an index drops it."""
    name = f"t{uuid.uuid4().hex}"
    for key, value in WRITER.items():
        spark.sql(f"set {key}={value}")
    spark.sql(f"create table {name} using hudi location '{path}'")
    return name


def load_orders(spark, path, rows, properties=None):
    settings = {"type": "mor", "primaryKey": "order_id", "preCombineField": "status_ts", **WRITER}
    settings |= {"hoodie.copyonwrite.record.size.estimate": "280", **(properties or {})}
    listed = ", ".join(f"'{key}' = '{value}'" for key, value in settings.items())
    name = f"t{uuid.uuid4().hex}"
    with staged(spark, "new_orders", orders(np.arange(rows), DAYS)):
        columns = ", ".join(f"{f.name} {f.dataType.simpleString()}" for f in spark.table("new_orders").schema)
        spark.sql(
            f"create table {name} ({columns}) using hudi partitioned by (order_day) "
            f"location '{path}' tblproperties ({listed})"
        )
        spark.sql(f"insert into {name} select * from new_orders")
    return name


def batches(spark, name, rows):
    """Stage each batch of status changes in turn as the view `changes`."""
    for batch in range(1, BATCHES + 1):
        spark.sql(f"refresh table {name}")
        with staged(spark, "changes", transitions(rows, rows // 16, batch, DAYS)):
            yield batch


def partial(spark, path, rows):
    """Logs that hold only the two changed columns."""
    name = load_orders(spark, path, rows)
    for _ in batches(spark, name, rows):
        spark.sql(
            f"merge into {name} t using changes s on t.order_id = s.order_id "
            "when matched then update set t.status = s.status, t.status_ts = s.status_ts"
        )
    return name


def cached(spark, cache, recipe, rows):
    """The folder of the table that `recipe` makes, made now if the cache lacks it."""
    path = Path(cache, recipe.__name__ if rows == ROWS else f"{recipe.__name__}-{rows}")
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=cache, prefix="draft-") as draft:
            recipe(spark, f"{draft}/table", rows)
            shutil.move(f"{draft}/table", path)
    return path


def fingerprint(spark, path, query_type="snapshot"):
    """Row count and a hash of every user column and each row's commit time, as Hudi reads them."""
    rows = spark.read.format("hudi").option("hoodie.datasource.query.type", query_type).load(str(path))
    names = sorted(c for c in rows.columns if not c.startswith("_hoodie") or c == "_hoodie_commit_time")
    digest = f"sum(cast(xxhash64(to_json(struct({', '.join(names)}))) as decimal(38)))"
    count, total = rows.selectExpr("count(*)", digest).first()
    return count, int(total or 0)
