import json
import random
from contextlib import suppress
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest

from laketender.errors import DamagedError, RefusedError, UsageError
from laketender.formats.avro.arrow import to_arrow
from laketender.formats.avro.decode import decode_framed, decode_records
from laketender.formats.avro.encode import encode_framed, encode_records
from laketender.formats.avro.schema import parse_schema
from tests.support.random_avro import encoded, mutated, random_schema, random_value


def record(**types):
    fields = [{"name": name, **(each if "default" in each else {"type": each})} for name, each in types.items()]
    return parse_schema(json.dumps({"type": "record", "name": "r", "fields": fields}))


def sample(seed, count=20):
    rng = random.Random(seed)
    layout = random_schema(rng)
    pairs = [random_value(rng, layout) for _ in range(count)]
    parsed = fastavro.parse_schema(layout)
    records = pa.array([encoded(parsed, written) for written, _ in pairs], pa.binary())
    return parse_schema(json.dumps(layout)), records, [shown for _, shown in pairs]


@pytest.mark.parametrize("seed", range(120))
def test_records_match_fastavros_both_ways(seed):
    schema, records, rows = sample(seed)
    table = decode_records(schema, records)
    table.validate(full=True)
    assert table.schema == to_arrow(schema)
    assert table.to_pylist() == rows
    assert encode_records(schema, table) == records
    assert encode_records(schema, table[7:15]) == records[7:15]
    assert decode_records(schema, records[7:15]).to_pylist() == rows[7:15]
    assert decode_framed(schema, encode_framed(schema, table), len(rows)).to_pylist() == rows
    for names in (schema.names[::2], schema.names[:1]):
        assert decode_records(schema, records, [*names, "absent"]) == table.select(names)


@pytest.mark.parametrize("seed", range(30))
def test_mutated_records_give_sound_arrays_or_an_error(seed):
    schema, records, _ = sample(seed, 4)
    rng, data = random.Random(seed), encode_framed(schema, decode_records(schema, records)).to_pybytes()
    for _ in range(60):
        with suppress(DamagedError):
            table = decode_framed(schema, pa.py_buffer(mutated(rng, data)), 4)
            table.validate()
            assert len(table) == 4


def test_values_that_outgrow_the_first_records_are_all_read():
    schema = record(a=["null", "string"], b={"type": "array", "items": "long"})
    rows = pa.table({"a": [None] * 600 + ["x" * 500] * 600, "b": [[]] * 600 + [[1, 2, 3]] * 600})
    assert decode_records(schema, encode_records(schema, rows)).to_pydict() == rows.to_pydict()


def test_no_records_and_no_columns():
    schema, records, _ = sample(1)
    empty = decode_records(schema, pa.chunked_array([], pa.binary()))
    assert empty == to_arrow(schema).empty_table()
    assert len(encode_records(schema, empty)) == 0
    assert decode_records(schema, records, []).shape == (20, 0)


def test_arrays_may_come_in_blocks_with_sizes():
    schema = record(a={"type": "array", "items": "int"})
    assert decode_records(schema, pa.array([b"\x03\x04\x02\x04\x02\x06\x00"])).to_pylist() == [{"a": [1, 2, 3]}]


@pytest.mark.parametrize(
    ("type_", "data"),
    [
        ({"type": "array", "items": "null"}, b"\xfe\xff\xff\xff\xff\xff\x0f\x00"),
        ({"type": "enum", "name": "e", "symbols": ["A"]}, b"\x02"),
        ({"type": "bytes", "logicalType": "decimal", "precision": 5}, b"\x22" + b"\x01" * 17),
        ("string", b"\x02\xff"),
        ("string", b"\x01"),
        ("int", b"\xff\xff\xff\xff\x7f"),
        ("long", b"\xff" * 11),
        ("long", b"\x00\x00"),
        ("boolean", b"\x02"),
        (["null", "int"], b"\x04"),
    ],
)
def test_values_outside_their_type_are_damage(type_, data):
    with pytest.raises(DamagedError):
        decode_records(record(a=type_), pa.array([data]))


def test_absent_columns_are_written_as_their_defaults():
    money = {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2}
    schema = record(a="int", b=["string", "null"], c={"type": "long", "default": 7}, d={"type": money, "default": "ÿ"})
    records = encode_records(schema, pa.table({"ignored": ["x"], "a": [1]}))
    assert decode_records(schema, records).to_pylist() == [{"a": 1, "b": None, "c": 7, "d": Decimal("-0.01")}]


@pytest.mark.parametrize(
    ("type_", "values", "message"),
    [
        ("int", [None], "required"),
        ("int", [2**40], "cannot be stored"),
        (["int", "string"], [{"int": 1, "string": "x"}], "exactly one branch"),
        (["null", "int", "string"], [{"long": 1}], "no branch named long"),
        ({"type": "enum", "name": "e", "symbols": ["A"]}, ["B"], "takes only A"),
        ({"type": "fixed", "name": "f", "size": 1, "logicalType": "decimal", "precision": 9}, [Decimal(999)], "digits"),
    ],
)
def test_values_that_do_not_fit_are_named(type_, values, message):
    with pytest.raises(UsageError, match=message):
        encode_records(record(a=type_), pa.table({"a": values}))


def test_an_empty_slice_of_records_decodes_to_no_rows():
    schema = parse_schema('{"type": "record", "name": "r", "fields": [{"name": "n", "type": "int"}]}')
    assert len(decode_records(schema, pa.array([b"\x02"])[:0])) == 0


def test_a_union_of_too_many_branches_is_refused_even_where_every_value_is_null():
    # This null's number would take three bytes, one more than the output has room for.
    schema = record(a=[*({"type": "fixed", "name": f"f{number}", "size": 1} for number in range(8192)), "null"])
    with pytest.raises(RefusedError, match="branches"):
        encode_records(schema, pa.table({"a": pa.nulls(1)}))
    with pytest.raises(RefusedError, match="branches"):
        decode_records(schema, pa.array([b"\0\0"]))
