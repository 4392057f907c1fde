"""Tables on a terminal. Cells are text, never markup, and output to a pipe is never cut to a width."""

import sys
from collections.abc import Collection, Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from laketender.cli.output import printable

Cell = str | tuple[str, str]
"""Text, or text and its style."""

_UNBOUNDED = 100_000


def print_rows(rows: Iterable[Sequence[Cell]], headings: Sequence[str] = (), right: Collection[str] = ()) -> None:
    """`right` names the columns of numbers."""
    columns = [Column(Text(printable(name)), justify="right" if name in right else "left") for name in headings]
    table = Table(*columns, box=None, pad_edge=False, show_header=bool(headings), header_style="bold")
    for row in rows:
        table.add_row(*map(_text, row))
    for column in table.columns:
        column.overflow = "fold"
    console = Console(width=None if sys.stdout.isatty() else _UNBOUNDED)
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))


def _text(cell: Cell) -> Text:
    content, style = (cell, "") if isinstance(cell, str) else cell
    return Text(printable(content), style)
