"""Rows of every type that a base file holds, and what tests need to know of the files."""

import datetime as dt
import io
from decimal import Decimal

import pyarrow as pa

from laketender.formats.parquet.chunks import Source

POINT = pa.struct([("x", pa.float64()), ("tags", pa.list_(pa.string()))])
COLUMNS = pa.schema(
    [
        ("id", pa.string()),
        ("ts", pa.int64()),
        ("part", pa.string()),
        ("status", pa.string()),
        ("flag", pa.bool_()),
        ("ratio", pa.float32()),
        ("price", pa.decimal128(12, 2)),
        ("wide", pa.decimal128(30, 6)),
        ("day", pa.date32()),
        ("moment", pa.timestamp("us", "UTC")),
        ("blob", pa.binary()),
        ("numbers", pa.list_(pa.int32())),
        ("grid", pa.list_(pa.list_(pa.int64()))),
        ("items", pa.list_(pa.struct([("sku", pa.string()), ("cost", pa.decimal128(6, 2))]))),
        ("labels", pa.map_(pa.string(), pa.string())),
        ("point", POINT),
    ]
)


def row(n, ts=1, status="new", part="a", salt=0):
    """One row in five is mostly null, and one has empty collections."""
    head = {"id": f"key-{n:05}", "ts": ts, "part": part, "status": status}
    n += salt
    if n % 5 == 4:
        return head
    size = n % 5
    return head | {
        "flag": n % 2 == 0,
        "ratio": n / 4,
        "price": Decimal(n * 37 - 200) / 100,
        "wide": Decimal(n - 3) * 10**18 / 1000,
        "day": dt.date(2024, 1, 1) + dt.timedelta(n),
        "moment": dt.datetime(2024, 1, 1, tzinfo=dt.UTC) + dt.timedelta(microseconds=n * 1_000_001),
        "blob": bytes([n % 256]) * size,
        "numbers": list(range(n, n + size)),
        "grid": [list(range(i)) for i in range(size)],
        "items": [{"sku": f"s{n}-{i}", "cost": None if i == 1 else Decimal(i - n % 900) / 4} for i in range(size)],
        "labels": [(f"k{i}", None if i == 2 else f"v{n}") for i in range(size)],
        "point": {"x": n * 1.5, "tags": None if size == 3 else ["é"] * size},
    }


def rows(numbers, **fields):
    return pa.Table.from_pylist([row(n, **fields) for n in numbers], COLUMNS)


def chunk_bytes(content, group=0):
    """A row group's stored bytes by column path."""
    source = Source(io.BytesIO(content))
    paths = [b".".join(leaf.path).decode() for leaf in source.footer.leaves]
    return {path: b"".join(chunk.data) for path, chunk in zip(paths, source.chunks(group), strict=True)}
