"""Filters give the rows that SQL gives, nulls and NaN included."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from laketender.errors import UsageError
from laketender.query.where import parse_where

ROWS = pa.table(
    {
        "n": [0, 1, 2, None],
        "name": ["007", "it's", "and", None],
        "x": [-0.0, 1.5, float("nan"), None],
        "paid": [True, False, True, None],
        "total": pa.array([Decimal("1.50"), Decimal(2), Decimal(3), None], pa.decimal128(9, 2)),
        "day": [date(2024, 1, day) for day in (1, 2, 3)] + [None],
        "at": pa.array([datetime(2024, 1, 1, hour, tzinfo=UTC) for hour in range(4)]),
        "place": [{"city": "a"}, {"city": "b"}, {"city": None}, None],
    }
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n = 1", [1]),
        ("n <> 1", [0, 2]),
        ("NOT n >= 1", [0]),
        ("n > -1 and n < 2 or n is null", [0, 1, 3]),
        ("not (n = 0 or name is not null)", []),
        ("n not between 1 and 1", [0, 2]),
        ("name in ('007', 'it''s')", [0, 1]),
        ("name not in ('and')", [0, 1]),
        ("name = 007", [0]),
        ("x = 0", [0]),
        ("x > 1e0", [1, 2]),
        ("paid = TRUE", [0, 2]),
        ('"total" <= 1.5', [0]),
        ("day = date '2024-01-02'", [1]),
        ("at >= '2024-01-01 02:00'", [2, 3]),
        ("at < '2024-01-01T03:00+02:00'", [0]),
        ("place.city = 'b'", [1]),
    ],
)
def test_a_filter_keeps_the_rows_that_sql_would(text, expected):
    kept = parse_where(text, ROWS.schema).holds(ROWS).to_pylist()
    assert [index for index, holds in enumerate(kept) if holds] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nope = 1", "no column 'nope'"),
        ("n = 'one'", "not a value of int64"),
        ("name = east", "single quotes"),
        ("name = 'open", "single quotes"),
        ("n = 1; drop table t", "has ; where"),
        ("(n = 1", "ends where it needs \\)"),
        ("name like 'a%'", "has like where"),
        ("place = 1", "not a value of struct"),
        ("(" * 2000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_a_filter_is_named(text, message):
    with pytest.raises(UsageError, match=message):
        parse_where(text, ROWS.schema)
