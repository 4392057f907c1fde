"""Rows on standard output: for a person, or streamed for a script."""

import json
import shutil
import sys
from collections.abc import Iterator

import pyarrow as pa

from laketender.cli.output import say
from laketender.cli.row_values import plain_records, value_text
from laketender.cli.screen import print_rows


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
    cells = [[value_text(value) for value in row.values()] for row in plain_records(rows.to_batches())]
    width = sum(max(map(len, column)) + 2 for column in zip(names, *cells, strict=True))
    if not sys.stdout.isatty() or width <= shutil.get_terminal_size().columns:
        print_rows(cells, names)
        return
    for row in cells:
        print_rows(((name, "bold"), text) for name, text in zip(names, row, strict=True))
        say("")


def print_json_rows(table: str, reader: pa.RecordBatchReader) -> None:
    lines = map(json.dumps, plain_records(reader))
    # Most errors arise with the first row, and must not land in the middle of this object.
    first = next(lines, "")
    print(f'{{"table": {json.dumps(table)}, "rows": [\n{first}', end="")
    for line in lines:
        print(f",\n{line}", end="")
    print("\n]}")
