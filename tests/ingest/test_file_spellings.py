"""Files as people save them give the clean file's rows, or a message that names the cause."""

import gzip
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from laketender.errors import UsageError
from laketender.formats.avro.arrow import from_arrow
from laketender.ingest.opening import open_source
from laketender.ingest.policy import DateOrder, DecimalMark, IngestPolicy
from laketender.ingest.screening import Screen
from laketender.storage.store import Storage
from tests.support.tables import NO_LOCK

CLEAN = "id,name,price,day,paid\n007,José Müller,1234.5,2024-01-31,true\n8,NA,0.25,2024-02-01,false\n"
ROWS = [
    {"id": "007", "name": "José Müller", "price": 1234.5, "day": date(2024, 1, 31), "paid": True},
    {"id": "8", "name": "NA", "price": 0.25, "day": date(2024, 2, 1), "paid": False},
]
SCHEMA = pa.Table.from_pylist(ROWS).schema


def screened(path, content, schema=SCHEMA, **policy):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    policy, names = IngestPolicy(source=str(path), **policy), schema.names if schema else ["id"]
    screen = Screen(schema and from_arrow(schema, "t"), ["id"], names, policy, None)
    pieces = [screen(piece) for piece in open_source(policy, Storage.at(path / "t"), NO_LOCK, names).pieces(None)]
    return [row for piece in pieces for row in piece.rows.to_pylist()], [r for piece in pieces for r in piece.rejects]


def with_days(first, second):
    return CLEAN.replace("2024-01-31", first).replace("2024-02-01", second)


SAME = {
    "clean.csv": CLEAN,
    "windows.csv": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "unicode.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "german.csv": with_days("31.01.2024", "01.02.2024")
    .replace(",", ";")
    .replace("1234.5", "1.234,5")
    .replace("0.25", "0,25"),
    "thousands.csv": CLEAN.replace("1234.5", '"1,234.50"').replace("true", "TRUE"),
    "american.csv": with_days("1/31/2024", "2/1/2024"),
    "named.csv": with_days("31 Jan 2024", '"February 1, 2024"'),
    "titled.csv": "sep=,\nOrders, January,,,\n\n" + CLEAN.replace("\n", ",,\n,,,,\n"),
    "padded.csv": CLEAN.replace(",", ", "),
    "indented.json": "\n".join(json.dumps(row, indent=2, default=str) for row in ROWS),
    "array.json": json.dumps(ROWS, indent=2, default=str),
    "lines.jsonl": '{"id": "007", "name": "Jos\\u00e9 Müller", "price": 1234.5, "day": "2024-01-31", '
    '"paid": true}\r\n\r\n'
    '{"id": "8", "name": "NA", "price": 0.25, "day": "2024-02-01", "paid": false}',
}


@pytest.mark.parametrize("name", SAME)
@pytest.mark.parametrize("schema", [SCHEMA, None], ids=["existing table", "new table"])
def test_another_way_of_saving_gives_the_same_rows(tmp_path, name, schema):
    assert screened(tmp_path / name, SAME[name], schema) == (ROWS, [])


def test_headings_find_their_columns_whatever_their_case_and_spaces(tmp_path):
    assert screened(tmp_path / "a.csv", CLEAN.replace("id,name", " ID ,Name")) == (ROWS, [])


@pytest.mark.parametrize(
    ("content", "message", "setting", "column", "value"),
    [
        (
            with_days("1/2/2024", "3/2/2024"),
            "--date-order",
            {"date_order": DateOrder.DAY_FIRST},
            "day",
            date(2024, 2, 1),
        ),
        ('id,price\n1,"1,234"\n', "--decimal-mark", {"decimal_mark": DecimalMark.COMMA}, "price", 1.234),
        ("id;price\n1;1.234\n", "--decimal-mark", {"decimal_mark": DecimalMark.COMMA}, "price", 1234),
        ("id,name\n1,Привет мир\n".encode("cp1251"), "--encoding", {"encoding": "cp1251"}, "name", "Привет мир"),
    ],
)
def test_what_can_be_read_two_ways_asks_for_a_setting(tmp_path, content, message, setting, column, value):
    with pytest.raises(UsageError, match=message):
        screened(tmp_path / "a.csv", content)
    assert screened(tmp_path / "a.csv", content, **setting)[0][0][column] == value


def test_an_unclosed_quote_is_named_rather_than_swallowing_later_rows(tmp_path):
    with pytest.raises(UsageError, match="line 2: a quote is out of place"):
        screened(tmp_path / "a.csv", 'id,name\n1,"open\n2,b\n')


def test_a_value_that_its_column_would_cut_short_is_rejected(tmp_path):
    schema = pa.schema(
        {"id": pa.string(), "n": pa.int64(), "cost": pa.decimal128(5, 2), "at": pa.timestamp("us", "UTC")}
    )
    text = "id,n,cost,at\na,2.0,1.5,2024-01-31 10:00+02:00\nb,2.5,,\nc,,1.234,\n"
    text += "d,,,45322\ne,NULL,,31 Jan 2024 1:05 PM\nTotal,2,,"
    rows, rejects = screened(tmp_path / "a.csv", text, schema)
    assert rows == [
        {"id": "a", "n": 2, "cost": Decimal("1.50"), "at": datetime(2024, 1, 31, 8, tzinfo=UTC)},
        {"id": "e", "n": None, "cost": None, "at": datetime(2024, 1, 31, 13, 5, tzinfo=UTC)},
    ]
    assert [reject.line for reject in rejects] == [7, 3, 4, 5]


@pytest.mark.parametrize("form", ["%s\n%s\n%s", "[%s,\n%s, %s]"], ids=["lines", "array"])
def test_json_numbers_keep_their_digits(tmp_path, form):
    schema = pa.schema({"id": pa.string(), "n": pa.int64(), "cost": pa.decimal128(38, 18)})
    text = form % (
        '{"id": 12345678901234567890123, "n": 2.0, "cost": 0.1}',
        '{"id": 7, "n": 9007199254740993, "cost": 1234567.123456789012345678}',
        '{"id": 8, "n": 1, "cost": 1e-19}',
    )
    rows, rejects = screened(tmp_path / "a.json", text, schema)
    assert rows == [
        {"id": "12345678901234567890123", "n": 2, "cost": Decimal("0.1")},
        {"id": "7", "n": 9007199254740993, "cost": Decimal("1234567.123456789012345678")},
    ]
    assert [reject.line for reject in rejects] == [3]
    assert screened(tmp_path / "a.json", text, None)[0][0]["id"] == "12345678901234567890123"
    rows, _ = screened(tmp_path / "a.json", '{"id": "a", "cost": 1.234}', schema, decimal_mark=DecimalMark.COMMA)
    assert rows[0]["cost"] == Decimal("1.234")


def test_a_nested_value_that_would_lose_a_part_is_rejected(tmp_path):
    schema = pa.schema({"id": pa.string(), "parts": pa.list_(pa.struct({"n": pa.int64()}))})
    text = 'id|parts\na|[{"n": 1}]\nb|[{"n": 1.5}]\nc|[{"n": 1, "more": 2}]\n'
    rows, rejects = screened(tmp_path / "a.csv", text, schema)
    assert (rows, [reject.line for reject in rejects]) == ([{"id": "a", "parts": [{"n": 1}]}], [3, 4])


@pytest.mark.parametrize("mark", [None, DecimalMark.COMMA])
def test_a_json_number_keeps_its_point_among_decimal_commas(tmp_path, mark):
    given = ["1.234", "-0.5E1", '"2,5"', '"3,25"', '"1.234,5"', "7"]
    text = "\n".join(f'{{"id": "a", "name": {one}, "price": {one}}}' for one in given)
    rows, rejects = screened(tmp_path / "a.jsonl", text, decimal_mark=mark)
    assert ([row["price"] for row in rows], rejects) == ([1.234, -5, 2.5, 3.25, 1234.5, 7], [])
    assert rows[0]["name"] == "1.234"


def test_a_json_number_keeps_its_digits_among_text(tmp_path):
    schema = pa.schema({"id": pa.string(), "cost": pa.decimal128(38, 18)})
    text = '{"id": "a", "cost": 1234567.123456789012345678}\n{"id": "b", "cost": "n/a"}'
    rows, _ = screened(tmp_path / "a.jsonl", text, schema)
    assert [row["cost"] for row in rows] == [Decimal("1234567.123456789012345678"), None]


@pytest.mark.parametrize("schema", [SCHEMA, None], ids=["existing table", "new table"])
def test_bookkeepers_negatives_are_numbers(tmp_path, schema):
    rows, rejects = screened(tmp_path / "a.csv", 'id,price\na,"(1,234.50)"\nb,0.25-\nc,3\nd,-\n', schema)
    assert ([row["price"] for row in rows], rejects) == ([-1234.5, -0.25, 3, None], [])
    assert screened(tmp_path / "a.csv", "id,remark\na,(1)\nb,2-\n", schema)[0][0]["remark"] == "(1)"
