"""Seeded random Avro schemas and records, with fastavro's encoding of them and the values that Arrow should show."""

import io
import struct
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import count

import fastavro

LOGICAL = {
    "date": "int",
    "time-millis": "int",
    "time-micros": "long",
    "timestamp-millis": "long",
    "timestamp-micros": "long",
    "local-timestamp-millis": "long",
    "local-timestamp-micros": "long",
}
PLAIN = ["boolean", "int", "long", "float", "double", "bytes", "string"]


def random_schema(rng):
    names = (f"n{number}" for number in count())

    def record(depth):
        fields = [{"name": f"f{index}", "type": optional(depth)} for index in range(rng.randint(1, 6))]
        return {"type": "record", "name": next(names), "fields": fields}

    def optional(depth):
        held = one(depth)
        return rng.choice([held, held, ["null", held], [held, "null"], None]) or union(depth)

    def union(depth):
        branches = [*rng.sample(PLAIN, 2), *rng.sample(["null", record(depth + 2)], rng.randint(0, 2))]
        return rng.sample(branches, len(branches))

    def one(depth):
        precision = rng.choice([1, 9, 18, 30, 38, 60])
        decimal = {"logicalType": "decimal", "precision": precision, "scale": rng.randint(0, precision)}
        logical = rng.choice(list(LOGICAL))
        choices = [
            *PLAIN,
            {"type": LOGICAL[logical], "logicalType": logical},
            {"type": "enum", "name": next(names), "symbols": ["A", "B", "C"]},
            {"type": "fixed", "name": next(names), "size": 3},
            {"type": "fixed", "name": next(names), "size": precision // 2 + rng.choice([1, 20]), **decimal},
            {"type": "bytes", **decimal},
        ]
        if depth > 2 or rng.random() < 0.65:
            return rng.choice(choices)
        kind = rng.choice(["record", "array", "map"])
        if kind == "record":
            return record(depth + 1)
        return {"type": kind, "items" if kind == "array" else "values": optional(depth + 1)}

    return record(0)


def random_value(rng, schema):
    """A value as fastavro takes it, and as Arrow gives it."""
    if isinstance(schema, list):
        branch = rng.choice(schema)
        written, shown = random_value(rng, branch)
        if branch == "null" or len([each for each in schema if each != "null"]) == 1:
            return written, shown
        children = {_name(each): None for each in schema if each != "null"}
        return (_name(branch), written), children | {_name(branch): shown}
    kind = schema if isinstance(schema, str) else schema.get("logicalType", schema["type"])
    if kind == "record":
        pairs = {field["name"]: random_value(rng, field["type"]) for field in schema["fields"]}
        return tuple({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))
    if kind in ("array", "map"):
        held = schema.get("items") or schema["values"]
        pairs = [random_value(rng, held) for _ in range(rng.choice([0, 1, 3]))]
        written, shown = ([pair[side] for pair in pairs] for side in (0, 1))
        if kind == "array":
            return written, shown
        return dict(zip("xyz", written, strict=False)), list(zip("xyz", shown, strict=False))
    value = _scalar(rng, kind, schema)
    return value, value


def encoded(schema, value):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, value)
    return out.getvalue()


def mutated(rng, data):
    """The bytes with a few of them changed, dropped or added."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 1, 1, 1, 9])] = rng.choice([rng.randbytes(1), b"", b"\xff" * 4, b"\x7f", b"\0"])
    return bytes(data)


def _name(schema):
    return schema if isinstance(schema, str) else schema["name"]


def _scalar(rng, kind, schema):
    def integer(limit):
        return rng.choice([-limit, limit - 1, 0, -1, rng.randrange(-limit, limit) >> rng.randrange(64)])

    if kind == "decimal":
        limit = 10 ** schema["precision"] - 1
        return Decimal(f"{integer(limit)}E-{schema['scale']}")
    if "time" in kind:
        moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=rng.randrange(-(10**9), 10**9), milliseconds=125)
        if "stamp" not in kind:
            return time(moment.hour, moment.minute, moment.second, moment.microsecond)
        return moment.replace(tzinfo=None) if "local" in kind else moment
    return {
        "null": None,
        "boolean": rng.random() < 0.5,
        "int": integer(2**31),
        "long": integer(2**63),
        "float": struct.unpack("f", struct.pack("f", rng.gauss(0, 1e9)))[0],
        "double": rng.gauss(0, 1e99),
        "bytes": rng.randbytes(rng.choice([0, 1, 200])),
        "string": "".join(rng.choices("aé語😀\0", k=rng.choice([0, 2, 70]))),
        "date": date(1970, 1, 1) + timedelta(integer(10**5)),
        "enum": rng.choice("ABC"),
        "fixed": rng.randbytes(3),
    }[kind]
