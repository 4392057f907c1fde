"""Fitting a writer's columns to the table's schema, which grows where it must: by new columns and wider numbers."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from laketender.errors import UsageError
from laketender.formats.arrays import whole
from laketender.formats.avro.arrow import arrow_type, avro_field
from laketender.formats.avro.schema import Schema, parse_schema, with_fields
from laketender.table.meta_columns import META_COLUMNS

_WIDER = {"int": ("long", "double"), "long": ("double",), "float": ("double",)}
_CAST_ERRORS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)


def as_arrow(rows: Any) -> pa.Table:
    """An Arrow table, batch or stream, a pandas or polars frame, a dict of columns or a list of dicts."""
    try:
        if type(rows).__module__.startswith("pandas"):
            # An index with a name is data; pandas' own row numbers are not.
            rows = pa.Table.from_pandas(rows, preserve_index=any(name is not None for name in rows.index.names))
        elif isinstance(rows, list):
            rows = pa.Table.from_struct_array(pa.array(rows)) if rows else pa.table({})
        table = pa.table(rows)
    except (ValueError, TypeError, OverflowError, pa.ArrowException) as error:
        raise UsageError(f"The rows cannot be read as an Arrow table: {error}") from error
    return table.select([index for index, name in enumerate(table.column_names) if name not in META_COLUMNS])


def named_as(rows: pa.Table, names: Iterable[str]) -> pa.Table:
    """Spark ignores the case of a column's name, so a table cannot hold two that differ only by it."""
    known = {name.lower(): name for name in names}
    renamed = [known.get(name.lower(), name) for name in rows.column_names]
    lowered = [name.lower() for name in renamed]
    if repeated := [name for name in renamed if lowered.count(name.lower()) > 1]:
        raise UsageError(f"The rows have two columns named {repeated[0]}. Drop or rename one.")
    return rows.rename_columns(renamed)


def folded_name(name: str) -> str:
    """What is left of a heading without its case, spaces and punctuation: `Order ID` names `order_id`."""
    return re.sub(r"[\W_]", "", name.casefold())


def storable_name(name: str) -> str:
    return re.sub(r"^(?=\d)", "_", "_".join(re.findall(r"\w+", name))) or name


def conform(schema: Schema, rows: pa.Table, fixed: Iterable[str] = ()) -> tuple[Schema, pa.Table]:
    """The schema that holds these rows, and the given columns in its order and types. `fixed` ones never widen."""
    given = {name: whole(rows[name]) for name in rows.column_names}
    grown = _grown_record(schema, given, "", frozenset(fixed))
    fields = [each for each in grown.fields if each.name in given]
    columns = {each.name: cast_column(given[each.name], each.schema, each.name) for each in fields}
    return schema if grown == schema else grown, pa.table(columns)


def with_zoned_timestamps(schema: Schema) -> Schema:
    """For a release whose Spark writer throws on a timestamp with no zone: such values are taken as UTC."""
    return parse_schema(schema.text.replace('"local-timestamp-', '"timestamp-'))


def cast_column(values: pa.Array, schema: Schema, name: str) -> pa.Array:
    target = arrow_type(schema)
    values = _plain(values)
    if values.type == target:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), target)
    if _family(values.type) not in (_family(target), "text") and not _prints_as_text(values.type, target):
        raise UsageError(f"The column {name} is {target} in the table, but {values.type} in the rows. Cast it first.")
    try:
        if pa.types.is_struct(values.type) and pa.types.is_map(target):
            # JSON has one notation for both.
            entries = [row and [each for each in row.items() if each[1] is not None] for row in values.to_pylist()]
            return pa.array(entries, target)
        if pa.types.is_integer(values.type) and pa.types.is_decimal(target):
            values = values.cast(pa.decimal128(20, 0))
        return values.cast(target)
    except _CAST_ERRORS as error:
        raise UsageError(f"The column {name} is {target} in the table, and a value does not fit: {error}") from error


def _grown_record(record: Schema, given: dict[str, pa.Array], path: str, fixed: frozenset[str]) -> Schema:
    kept = [
        replace(each, schema=_grown(each.schema, given[each.name], path + each.name, fixed))
        if each.name in given
        else each
        for each in record.fields
    ]
    # Old rows have no value for a new column, so it is optional whatever the writer says.
    added = [avro_field(pa.field(name, given[name].type), record.name) for name in given if name not in record.names]
    lowered = [each.name.lower() for each in (*kept, *added)]
    for twin in (each.name for each in added if lowered.count(each.name.lower()) > 1):
        raise UsageError(f"{path}{twin} differs from another field only by case, which Spark cannot read. Rename it.")
    return with_fields(record, [*kept, *added])


def _grown(schema: Schema, values: pa.Array, path: str, fixed: frozenset[str]) -> Schema:
    held, values, types = schema.non_null, _plain(values), pa.types
    if held.kind == "record" and types.is_struct(values.type):
        grown = _grown_record(held, dict(zip(values.type.names, values.flatten(), strict=True)), f"{path}.", fixed)
    elif held.kind == "array" and (types.is_list(values.type) or types.is_large_list(values.type)):
        grown = replace(held, branches=(_grown(held.items, values.flatten(), path, fixed),))
    elif held.kind == "map" and types.is_map(values.type):
        grown = replace(held, branches=(_grown(held.items, values.items, path, fixed),))
    else:
        grown = held if path in fixed else _widened(held, values)
    if held is schema:
        return grown
    return replace(schema, branches=tuple(grown if each is held else each for each in schema.branches))


def _widened(held: Schema, values: pa.Array) -> Schema:
    """Only values that need it widen a column: pandas makes every integer a long, and there is no way back."""
    is_float = pa.types.is_floating(values.type)
    if held.kind not in _WIDER or held.logical or not (is_float or pa.types.is_integer(values.type)):
        return held
    return next(
        (Schema(kind) for kind in (held.kind, *_WIDER[held.kind]) if _fits(values, arrow_type(Schema(kind)))), held
    )


def _fits(values: pa.Array, type_: pa.DataType) -> bool:
    try:
        narrowed = values.cast(type_)
    except _CAST_ERRORS:
        return False
    if not pa.types.is_floating(values.type):
        return True
    same = pc.or_(pc.equal(narrowed.cast(values.type), values), pc.is_nan(values))
    return bool(pc.all(same, min_count=0).as_py())


def _plain(values: pa.Array) -> pa.Array:
    if isinstance(values.type, pa.BaseExtensionType):
        values = values.storage
    if pa.types.is_dictionary(values.type):
        values = _plain(values.dictionary).take(values.indices)
    return values.cast(pa.string()) if pa.types.is_string_view(values.type) else values


def _family(type_: pa.DataType) -> str:
    """Arrow would also cast across families, and take any number for a date or a flag."""
    types = pa.types
    if types.is_integer(type_) or types.is_floating(type_) or types.is_decimal(type_):
        return "number"
    if types.is_string(type_) or types.is_large_string(type_):
        return "text"
    if types.is_nested(type_):
        return "nested"
    return "binary" if "binary" in str(type_) else str(type_)[:4] + str(types.is_time(type_))


def _prints_as_text(source: pa.DataType, target: pa.DataType) -> bool:
    return bool(pa.types.is_string(target) and (pa.types.is_integer(source) or pa.types.is_date(source)))
