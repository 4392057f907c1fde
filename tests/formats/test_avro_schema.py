import json
import random
import subprocess
import sys
from contextlib import suppress

import fastavro
import pyarrow as pa
import pytest

from laketender.errors import DamagedError, RefusedError, UsageError
from laketender.formats.avro.arrow import from_arrow, to_arrow
from laketender.formats.avro.schema import parse_schema, project, with_leading, without
from tests.support.random_avro import mutated, random_schema

POINT = {"type": "record", "name": "point", "namespace": "geo", "fields": [{"name": "x", "type": "int", "doc": "é"}]}
TRIP = {
    "type": "record",
    "name": "trip",
    "namespace": "app",
    "fields": [{"name": "start", "type": POINT}, {"name": "end", "type": ["null", "geo.point"], "default": None}],
}


def test_a_schema_keeps_its_text_and_equals_one_spaced_otherwise():
    text = json.dumps(TRIP, indent=2)
    assert parse_schema(text).text == text
    assert len({parse_schema(text), parse_schema(json.dumps(TRIP))}) == 1


def test_leading_fields_come_and_go():
    wide = with_leading(parse_schema(json.dumps(TRIP)), ["_a", "_b"])
    assert json.loads(wide.text)["fields"][0] == {"name": "_a", "type": ["null", "string"], "doc": "", "default": None}
    assert with_leading(wide, ["_a", "_b"]) == wide
    assert json.loads(without(wide, ["_a", "_b"]).text) == TRIP


def test_a_projection_defines_the_types_that_it_referred_to():
    assert json.loads(project(parse_schema(json.dumps(TRIP)), ["end"]).text)["fields"][0]["type"] == ["null", POINT]


def test_rewritten_text_means_the_same_to_fastavro():
    for seed in range(30):
        layout = random_schema(random.Random(seed))
        rewritten = json.loads(without(parse_schema(json.dumps(layout)), []).text)
        assert fastavro.parse_schema(rewritten) == fastavro.parse_schema(layout)


def test_mutated_text_gives_a_schema_or_an_error():
    rng = random.Random(0)
    for _ in range(1500):
        text = mutated(rng, json.dumps(random_schema(rng)).encode()).decode("latin-1")
        with suppress(DamagedError, RefusedError):
            assert to_arrow(parse_schema(text)).names == list(parse_schema(text).names)


def test_schemas_without_bounds_are_turned_away():
    with pytest.raises(RefusedError, match="holds itself"):
        parse_schema('{"type":"record","name":"r","fields":[{"name":"a","type":["null","r"]}]}')
    doubling = POINT
    for level in range(60):
        fields = [{"name": "a", "type": doubling}, {"name": "b", "type": f"geo.{doubling['name']}"}]
        doubling = {"type": "record", "name": f"geo_{level}", "namespace": "geo", "fields": fields}
    for text in (json.dumps(doubling), "[" * 100_000, '{"type":"array","items":' * 200 + '"int"' + "}" * 200):
        with pytest.raises(DamagedError):
            parse_schema(text)


def test_arrow_columns_get_sparks_names_and_types():
    columns = [pa.field("id", pa.int16(), False), ("price", pa.decimal128(12, 2)), ("at", pa.timestamp("ns", "CET"))]
    money = {"logicalType": "decimal", "precision": 12, "scale": 2}
    fixed = {"type": "fixed", "name": "fixed", "namespace": "hoodie.t.t_record.price", "size": 6, **money}
    assert json.loads(from_arrow(pa.schema(columns), "t").text) == {
        "type": "record",
        "name": "t_record",
        "namespace": "hoodie.t",
        "fields": [
            {"name": "id", "type": "int"},
            {"name": "price", "type": ["null", fixed], "default": None},
            {"name": "at", "type": ["null", {"type": "long", "logicalType": "timestamp-micros"}], "default": None},
        ],
    }


@pytest.mark.parametrize(
    "columns",
    [[("a b", pa.int32())], [("a", pa.duration("s"))], [("a", pa.int32()), ("A", pa.int32())], [("a", pa.struct([]))]],
)
def test_columns_that_hudi_cannot_store_are_named(columns):
    with pytest.raises(UsageError):
        from_arrow(pa.schema(columns), "t")


def test_a_kernel_compiled_once_runs_without_numba():
    script = (
        "import sys, pyarrow; from laketender.formats.javatext import java_hash;"
        "print(java_hash(pyarrow.array(['a']))[0], 'numba' in sys.modules)"
    )
    outputs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert outputs[1] == "97 False\n"
