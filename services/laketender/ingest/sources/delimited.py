"""CSV as people save it: any common separator, titles above the header, empty rows and padding."""

import csv
import io
import re
import statistics
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from laketender.errors import UsageError
from laketender.ingest.columns import folded_name
from laketender.ingest.sources.piece import Piece, Reject, Typing

_SEPARATORS = ",;\t|"
_SAMPLE_CHARACTERS, _SAMPLE_ROWS = 1 << 18, 50
_TOTAL = re.compile(r"\s*((grand|sub) ?)?totals?:?\s*", re.IGNORECASE)
_LONGEST_CELL = 2**31 - 1


@dataclass(frozen=True)
class _Header:
    separator: str
    row: int
    cells: list[str]

    @property
    def is_padded(self) -> bool:
        return any(cell != cell.strip() for cell in self.cells[1:]) and all(c != c.strip() for c in self.cells[1:-1])


def read_delimited(text: str, origin: str, expected: Collection[str], most_rows: int) -> Iterator[Piece]:
    """`expected` column names tell the header from what is above it."""
    csv.field_size_limit(_LONGEST_CELL)
    header = _find_header(text[:_SAMPLE_CHARACTERS], {folded_name(name) for name in expected})
    if header is None:
        return
    records = islice(_records(text, header, origin), header.row + 1, None)
    while chunk := list(islice(records, most_rows)):
        yield _piece(chunk, header, origin)


def _find_header(sample: str, expected: set[str]) -> _Header | None:
    candidates = []
    for separator in _SEPARATORS:
        rows = list(islice(csv.reader(io.StringIO(sample, newline=""), delimiter=separator), _SAMPLE_ROWS))
        widths = [sum(bool(cell.strip()) for cell in row) for row in rows]
        if any(widths):
            known = [len(expected.intersection(map(folded_name, row))) for row in rows]
            usual = max(statistics.multimode(filter(None, widths)))
            row = max(range(len(rows)), key=lambda at: (known[at], widths[at] >= usual))
            candidates.append((known[row], widths[row], _Header(separator, row, rows[row])))
    return max(candidates, key=lambda each: each[:2])[2] if candidates else None


def _records(text: str, header: _Header, origin: str) -> Iterator[tuple[int, list[str]]]:
    padded, line = header.is_padded, 1
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=padded, strict=not padded)
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells] if padded else cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(
            f"{origin}, line {line}: a quote is out of place ({error}). A cell that holds a quote goes in quotes, "
            "with that quote doubled."
        ) from error


def _piece(records: list[tuple[int, list[str]]], header: _Header, origin: str) -> Piece:
    names = [cell.strip().strip('"') for cell in header.cells]
    width = max(place for place, name in enumerate(names) if name) + 1
    rows, lines, rejects = [], [], []
    for line, cells in records:
        if cells == header.cells or not "".join(cells).strip():
            continue
        if _TOTAL.fullmatch(cells[0]) and "" in cells[:width]:
            rejects.append(Reject(origin, line, "a row of totals", header.separator.join(cells)))
        elif len(cells) == width or (len(cells) > width and not "".join(cells[width:]).strip()):
            rows.append(cells[:width])
            lines.append(line)
        else:
            reason = f"{len(cells)} cells where the header has {width}"
            rejects.append(Reject(origin, line, reason, header.separator.join(cells)))
    columns = [*zip(names, zip(*rows, strict=True) if rows else [()] * width, strict=False)]
    for place, (name, texts) in enumerate(columns):
        is_row_number = place == 0 and all(map(str.isdigit, texts))
        if not name and any(texts) and not is_row_number:
            raise UsageError(f"{origin}: column {place + 1} has values but no name in the header. Name or remove it.")
    named = [(name, pa.array(cells, pa.string())) for name, cells in columns if name]
    table = pa.table([values for _, values in named], [name for name, _ in named])
    return Piece(table, origin, Typing.LOCAL_TEXT if header.separator == ";" else Typing.TEXT, lines, tuple(rejects))
