"""Fields' defaults as Arrow values."""

from decimal import Decimal
from typing import Any

import pyarrow as pa

from laketender.errors import DamagedError
from laketender.formats.avro.arrow import arrow_type
from laketender.formats.avro.schema import Field, Schema


def default_array(field: Field, count: int) -> pa.Array:
    """The column for rows that were written without this field: its default, or else nulls."""
    type_ = arrow_type(field.schema)
    if field.default is None:
        return pa.nulls(count, type_)
    try:
        return pa.repeat(pa.scalar(_value(field.schema, field.default), type_), count)
    except (ValueError, TypeError, AttributeError, OverflowError, StopIteration) as error:
        raise DamagedError(f"The default of the field {field.name} does not fit its type: {error}") from error


def _value(schema: Schema, default: Any) -> Any:
    if default is None:
        return None
    match schema.kind:
        case "union":
            branch = next(each for each in schema.branches if each.kind != "null")
            return (
                {branch.short_name: _value(branch, default)} if schema.non_null is schema else _value(branch, default)
            )
        case "record":
            return {each.name: _value(each.schema, default.get(each.name, each.default)) for each in schema.fields}
        case "array":
            return [_value(schema.items, each) for each in default]
        case "map":
            return [(key, _value(schema.items, each)) for key, each in default.items()]
        case "bytes" | "fixed":
            raw = default.encode("latin-1")
            return Decimal(f"{int.from_bytes(raw, signed=True)}E-{schema.scale}") if schema.is_decimal else raw
        case "float" | "double":
            return float(default)
    return default
