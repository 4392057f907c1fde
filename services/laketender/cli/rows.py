"""Rows for a person, for a script, or for a file. All but the first stream, so their number does not matter."""

import base64
import json
import math
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq

from laketender.cli.output import say
from laketender.cli.saving import saving
from laketender.cli.screen import print_rows
from laketender.errors import UsageError


def first_rows(reader: pa.RecordBatchReader, count: int) -> pa.RecordBatchReader:
    def batches(left: int) -> Iterator[pa.RecordBatch]:
        for batch in reader:
            yield batch.slice(0, left)
            if (left := left - len(batch)) <= 0:
                return

    return pa.RecordBatchReader.from_batches(reader.schema, batches(count))


def show_rows(rows: pa.Table) -> None:
    """Side by side if they fit the terminal, and otherwise one column to a line."""
    names = rows.column_names
    cells = [[_text(value) for value in row.values()] for row in _records(rows.to_batches())]
    width = sum(max(map(len, column)) + 2 for column in zip(names, *cells, strict=True))
    if not sys.stdout.isatty() or width <= shutil.get_terminal_size().columns:
        print_rows(cells, names)
        return
    for row in cells:
        print_rows(((name, "bold"), text) for name, text in zip(names, row, strict=True))
        say("")


def print_json_rows(table: str, reader: pa.RecordBatchReader) -> None:
    lines = map(json.dumps, _records(reader))
    # Most errors arise with the first row, and must not land in the middle of this object.
    first = next(lines, "")
    print(f'{{"table": {json.dumps(table)}, "rows": [\n{first}', end="")
    for line in lines:
        print(f",\n{line}", end="")
    print("\n]}")


def check_output(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise UsageError(f"--output is {path}; its extension gives the format, one of {', '.join(_WRITERS)}.")


def save_rows(path: Path, reader: pa.RecordBatchReader) -> int:
    """The number of rows saved."""
    counts: list[int] = []

    def counted() -> Iterator[pa.RecordBatch]:
        for batch in reader:
            counts.append(len(batch))
            yield batch

    with saving(path) as draft:
        _WRITERS[path.suffix.lower()](str(draft), reader.schema, counted())
    return sum(counts)


def _through(open_writer: Callable[..., Any]) -> Callable[[str, pa.Schema, Iterable[pa.RecordBatch]], None]:
    def write(path: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        with open_writer(path, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)

    return write


def _csv(path: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    flat = _flat(pa.RecordBatch.from_pylist([], schema)).schema
    _through(csv.CSVWriter)(path, flat, map(_flat, batches))


def _flat(batch: pa.RecordBatch) -> pa.RecordBatch:
    """CSV has no nesting and no bytes, so those columns become JSON and base64."""
    for index, column in enumerate(batch.columns):
        kind = column.type
        if pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_fixed_size_binary(kind):
            values = map(_plain, column.to_pylist(maps_as_pydicts="lossy"))
            texts = pa.array([None if value is None else _text(value) for value in values], pa.string())
            batch = batch.set_column(index, batch.schema.names[index], texts)
    return batch


def _json_lines(path: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(f"{json.dumps(record, ensure_ascii=False)}\n" for record in _records(batches))


def _records(batches: Iterable[pa.RecordBatch]) -> Iterator[dict[str, Any]]:
    return (_plain(row) for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy"))


def _plain(value: Any) -> Any:
    """As JSON can hold it. A decimal becomes text, so that it keeps every digit."""
    match value:
        case dict():
            return {str(key): _plain(item) for key, item in value.items()}
        case list():
            return [_plain(item) for item in value]
        case bytes():
            return base64.b64encode(value).decode()
        case date() | time():
            return value.isoformat()
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case None | str() | int() | float():
            return value
        case Decimal():
            return f"{value:f}"
    return str(value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


_WRITERS = {
    ".parquet": _through(pq.ParquetWriter),
    ".csv": _csv,
    ".jsonl": _json_lines,
    ".arrow": _through(pa.ipc.new_file),
}
