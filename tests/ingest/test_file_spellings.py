"""Files as people save them give the clean file's rows, or a message that names the cause."""

import gzip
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
