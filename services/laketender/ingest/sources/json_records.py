"""JSON records: one to a line, as one array, or indented one after another."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.json as pj

from laketender.ingest.sources.json_shapes import JsonRecord, by_shape
from laketender.ingest.sources.piece import Piece, Reject, Typing

_NEXT_VALUE = re.compile(r"[^\s,]")


def json_lines(text: str) -> list[str]:
    """Not `splitlines`, which also splits at characters that JSON allows within a string."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    in_array = re.match(r"\s*\[", text) and text.rstrip().endswith("]")
    if in_array or re.match(r"\s*\{[ \t]*\n", text):
        with suppress(ValueError, RecursionError):
            return list(_values(text.strip()[1:-1] if in_array else text))
    return text.split("\n")


def _values(text: str) -> Iterator[str]:
    """Cut out as they are written, since a number that has been a float has lost digits."""
    decoder, end = json.JSONDecoder(), 0
    while found := _NEXT_VALUE.search(text, end):
        end = decoder.raw_decode(text, found.start())[1]
        yield text[found.start() : end].replace("\n", " ")


def read_json(
    records: Sequence[str], lines: Sequence[int], origin: str, merge_key: tuple[str, ...] | None
) -> Iterator[Piece]:
    """Given the key fields of a merge, a column that a record leaves out is not taken as null."""
    lines = [line for line, record in zip(lines, records, strict=True) if record.strip()]
    records = [record for record in records if record.strip()]
    rows = _in_one_go(records)
    if rows is not None and (merge_key is None or not any(column.null_count for column in rows.columns)):
        yield Piece(rows, origin, Typing.JSON, lines, json_texts=records)
        return
    good, rejects = [], []
    for line, text in zip(lines, records, strict=True):
        try:
            fields = json.loads(text)
            if not isinstance(fields, dict):
                raise ValueError("it is another kind of value")
            json.dumps(fields, ensure_ascii=False).encode()
            good.append(JsonRecord(line, text, fields))
        except (ValueError, RecursionError) as error:
            rejects.append(Reject(origin, line, f"not a JSON object ({error})", text))
    for group in filter(None, [good] if merge_key is None else by_shape(good, merge_key)):
        texts = [each.text for each in group]
        yield Piece(_table_of(group), origin, Typing.JSON, [each.line for each in group], json_texts=texts)
    if rejects:
        yield Piece(pa.table({}), origin, rejects=tuple(rejects))


def numbers_as_written(piece: Piece, names: Collection[str]) -> dict[str, pa.Array]:
    """These columns of floats as the text that the records hold."""
    if not (names and piece.json_texts):
        return {}
    try:
        decode = json.JSONDecoder(parse_float=str).decode
        values = [[fields.get(name) for name in names] for fields in map(decode, piece.json_texts)]
    except (ValueError, RecursionError):
        # Arrow takes a little more than JSON, such as `Inf`.
        return {name: as_text(piece.rows[name].to_pylist()) for name in names}
    return dict(zip(names, map(as_text, zip(*values, strict=True)), strict=True))


def without_points(piece: Piece, name: str) -> pa.Array:
    """A column of text in which JSON's own numbers, such as 1.234, are spelled so that no decimal mark matters."""

    def unmarked(number: str) -> str:
        mantissa, _, exponent = number.lower().partition("e")
        whole, _, fraction = mantissa.partition(".")
        return f"{whole}{fraction}e{int(exponent or 0) - len(fraction)}"

    decode = json.JSONDecoder(parse_float=unmarked).decode
    try:
        return as_text(decode(text).get(name) for text in piece.json_texts or ())
    except (ValueError, RecursionError):
        # Then Arrow read the records, and it takes no column of mixed kinds.
        return piece.rows[name].combine_chunks()


def _table_of(records: Sequence[JsonRecord]) -> pa.Table:
    names = dict.fromkeys(name for each in records for name in each.fields)
    return pa.table({name: _column(records, name) for name in names})


def _column(records: Sequence[JsonRecord], name: str) -> pa.Array:
    def as_written(record: JsonRecord) -> Any:
        is_float = isinstance(record.fields.get(name), float)
        return (json.loads(record.text, parse_float=str) if is_float else record.fields).get(name)

    return column_of([each.fields.get(name) for each in records], map(as_written, records))


def column_of(values: Sequence[Any], spelled: Iterable[Any] | None = None) -> pa.Array:
    """A column of mixed kinds becomes text, of the values or as they were `spelled`, to be judged one by one."""
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        return as_text(spelled or values)


def as_text(values: Iterable[Any]) -> pa.Array:
    def text(value: Any) -> str:
        return json.dumps(value, default=str) if isinstance(value, dict | list | bool) else str(value)

    return pa.array([None if value is None else text(value) for value in values], pa.string())


def _in_one_go(records: Sequence[str]) -> pa.Table | None:
    """Arrow's reader, unless a record is damaged or a column is mixed."""
    try:
        content = pa.py_buffer("\n".join(records).encode())
        options = pj.ReadOptions(block_size=min(content.size + 1, 2**31 - 1), use_threads=False)
        rows = pj.read_json(pa.BufferReader(content), options)
        as_written = pa.schema([column.with_type(_without_timestamps(column.type)) for column in rows.schema])
        if as_written != rows.schema:
            rows = pj.read_json(pa.BufferReader(content), options, pj.ParseOptions(as_written))
    except (pa.ArrowException, UnicodeError):
        return None
    return rows if len(rows) == len(records) else None


def _without_timestamps(type_: pa.DataType) -> pa.DataType:
    """Arrow takes any text that looks like a date for a timestamp, whatever the table's column is."""
    if pa.types.is_struct(type_):
        return pa.struct([each.with_type(_without_timestamps(each.type)) for each in type_])
    if pa.types.is_list(type_):
        return pa.list_(_without_timestamps(type_.value_type))
    return pa.string() if pa.types.is_timestamp(type_) else type_
