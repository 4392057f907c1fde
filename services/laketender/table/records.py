"""Timeline files: Avro containers of one record. Schemas are declared with the few helpers here."""

import io
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import fastavro

from laketender.errors import DamagedError

Record = dict[str, Any]
T = TypeVar("T")


def record(name: str, /, **fields: Any) -> Record:
    """One of Hudi's model records. Hudi resolves fields by name, and fills in those that we leave out."""
    declared = [{"name": field, "type": kind} for field, kind in fields.items()]
    for field in declared:
        if isinstance(field["type"], list) and field["type"][0] == "null":
            field["default"] = None
    return {"type": "record", "name": name, "namespace": "org.apache.hudi.avro.model", "fields": declared}


def optional(kind: Any) -> list[Any]:
    return ["null", kind]


def array_of(kind: Any) -> Record:
    return {"type": "array", "items": kind}


def map_of(kind: Any) -> Record:
    return {"type": "map", "values": kind}


TEXT, LONG, INT, FLAG = map(optional, ("string", "long", "int", "boolean"))
TEXTS, TEXT_MAP = optional(array_of("string")), optional(map_of("string"))
VERSION = ["int", "null"]


def encode_record(schema: Record, value: Mapping[str, Any]) -> bytes:
    buffer = io.BytesIO()
    fastavro.writer(buffer, schema, [value])
    return buffer.getvalue()


def decode_record(content: bytes, build: Callable[[Record], T]) -> T:
    """`build` applied to the file's record, without the fields that are null."""
    if not content:
        raise DamagedError("the file is empty")
    try:
        return build(without_nulls(next(fastavro.reader(io.BytesIO(content)))))
    # fastavro and `build` report foreign bytes through many kinds of error.
    except (ValueError, LookupError, TypeError, AttributeError, EOFError, StopIteration, MemoryError) as error:
        raise DamagedError(f"it is not the Avro record that its name promises ({error!r})") from error


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value
