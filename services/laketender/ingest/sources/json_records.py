"""JSON records, one to a line or as one array."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.json as pj

from laketender.ingest.sources.piece import Piece, Reject, Typing


def json_lines(text: str) -> list[str]:
    """Not `splitlines`, which also splits at characters that JSON allows within a string."""
    if text.lstrip().startswith("["):
        with suppress(ValueError):
            return [json.dumps(record) for record in json.loads(text)]
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def read_json(records: Sequence[str], lines: Sequence[int], origin: str, by_columns: bool) -> Iterator[Piece]:
    """With `by_columns`, a column that a record leaves out is not taken as null: each set of columns is a piece."""
    lines = [line for line, record in zip(lines, records, strict=True) if record.strip()]
    records = [record for record in records if record.strip()]
    rows = _in_one_go(records)
    if rows is not None and not (by_columns and any(column.null_count for column in rows.columns)):
        yield Piece(rows, origin, Typing.JSON, lines)
        return
    groups: dict[frozenset[str], list[tuple[int, dict[str, Any]]]] = {}
    rejects = []
    for line, text in zip(lines, records, strict=True):
        try:
            record = json.loads(text)
            if not isinstance(record, dict):
                raise ValueError("it is another kind of value")
            json.dumps(record, ensure_ascii=False).encode()
            groups.setdefault(frozenset(record if by_columns else ()), []).append((line, record))
        except (ValueError, RecursionError) as error:
            rejects.append(Reject(origin, line, f"not a JSON object ({error})", text))
    for group in groups.values():
        yield Piece(table_of([record for _, record in group]), origin, Typing.JSON, [line for line, _ in group])
    if rejects:
        yield Piece(pa.table({}), origin, rejects=tuple(rejects))


def table_of(records: Sequence[dict[str, Any]]) -> pa.Table:
    """A column of mixed kinds becomes text, so that each value can be judged on its own."""
    names = dict.fromkeys(name for record in records for name in record)
    return pa.table({name: column_of([record.get(name) for record in records]) for name in names})


def column_of(values: Sequence[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        return as_text(values)


def as_text(values: Sequence[Any]) -> pa.Array:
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
