"""A SQL query. With a cursor column, the position is its highest value and the rows that were seen with that value."""

import json
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from itertools import groupby
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from laketender.errors import StorageError, UsageError
from laketender.ingest.sources.json_records import column_of
from laketender.ingest.sources.piece import Piece, Typing, digest

MOST_REMEMBERED = 10_000
_FETCH_ROWS = 50_000
_CURSOR_TYPES: dict[str, Any] = {
    "int": int,
    "float": float,
    "str": str,
    "Decimal": Decimal,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
}


@dataclass(frozen=True)
class SqlSource:
    url: sa.URL
    query: str
    cursor: str | None
    batch_rows: int

    @classmethod
    def at(cls, url: str, query: str, cursor: str | None, batch_rows: int) -> "SqlSource":
        try:
            parsed = sa.make_url(url)
            parsed.get_dialect().import_dbapi()
        except (sa.exc.ArgumentError, ValueError):
            raise UsageError("With a query, the source is a database URL such as postgresql://user@host/db.") from None
        except ImportError as error:
            advice = "Install it; PostgreSQL's is an extra: pip install 'laketender[postgres]'."
            raise UsageError(f"The driver for this database is not installed ({error}). {advice}") from error
        return cls(parsed, query.strip().removesuffix(";"), cursor, batch_rows)

    @property
    def origin(self) -> str:
        """With no user or password, which may change and must not be shown."""
        url = self.url
        return sa.URL.create(url.get_backend_name(), None, None, url.host, url.port, url.database).render_as_string()

    @property
    def position_key(self) -> str:
        return f"laketender.checkpoint.{digest(self.origin, self.cursor, *self.query.split())}"

    def pieces(self, position: str | None) -> Generator[Piece, None, None]:
        engine = sa.create_engine(self.url, poolclass=sa.NullPool)
        stored = json.loads(position or "{}")
        try:
            with engine.connect() as connection:
                result = connection.execution_options(yield_per=_FETCH_ROWS).execute(self._statement(stored))
                with result:
                    yield from self._pieces(result, stored)
        except sa.exc.DBAPIError as error:
            reason = str(error.orig).strip().replace(self.url.password or "\0", "***")
            raise StorageError(f"The query on {self.origin} failed: {reason}") from None
        finally:
            engine.dispose()

    def _statement(self, stored: dict[str, Any]) -> sa.Executable:
        # A colon in the user's SQL is not a parameter of ours, and a comment at its end must not swallow what follows.
        query = sa.text(self.query.replace(":", r"\:") + "\n")
        if self.cursor is None:
            return query
        cursor: sa.ColumnClause[Any] = sa.column(self.cursor)
        statement = sa.select(sa.text("*")).select_from(query.columns().subquery("source")).order_by(cursor)
        if not stored:
            return statement
        last = _CURSOR_TYPES[stored["type"]](stored["value"])
        return statement.where(cursor > last if stored["seen"] is None else cursor >= last)

    def _pieces(self, result: sa.CursorResult[Any], stored: dict[str, Any]) -> Iterator[Piece]:
        names = list(result.keys())
        if self.cursor is None:
            yield from (self._piece(names, rows, None) for rows in result.partitions(self.batch_rows))
            return
        if self.cursor not in names:
            raise UsageError(f"The cursor {self.cursor} is not among the query's columns: {', '.join(names)}.")
        place, rows, last = names.index(self.cursor), list[sa.Row[Any]](), list[sa.Row[Any]]()
        # A commit never ends among rows with the same value, whose order the next query need not repeat.
        for value, tied in groupby(result, lambda row: row[place]):
            if value is None:
                raise UsageError(f"The cursor {self.cursor} is null in some rows, so they could be missed. Fill it.")
            last = list(tied)
            seen = set(stored["seen"] or ()) if stored and str(value) == stored["value"] else ()
            rows += [row for row in last if _digest(row) not in seen] if seen else last
            if len(rows) >= self.batch_rows:
                yield self._piece(names, rows, _position(last, place))
                rows = []
        if rows:
            yield self._piece(names, rows, _position(last, place))

    def _piece(self, names: list[str], rows: Sequence[sa.Row[Any]], position: str | None) -> Piece:
        columns = [_roomy(column_of(values)) for values in zip(*rows, strict=True)]
        return Piece(pa.table(columns, names), self.origin, Typing.JSON, position=position)


def _roomy(values: pa.Array) -> pa.Array:
    """Arrow gives decimals only the digits that these rows need, and a new table would keep that."""
    return values.cast(pa.decimal128(38, values.type.scale)) if pa.types.is_decimal128(values.type) else values


def _position(tied: Sequence[sa.Row[Any]], place: int) -> str:
    value = tied[0][place]
    if type(value).__name__ not in _CURSOR_TYPES:
        raise UsageError(f"A cursor holds numbers, times or text, not {type(value).__name__}.")
    seen = [_digest(row) for row in tied] if len(tied) <= MOST_REMEMBERED else None
    return json.dumps({"type": type(value).__name__, "value": str(value), "seen": seen})


def _digest(row: sa.Row[Any]) -> str:
    return digest(*(repr(bytes(each) if isinstance(each, memoryview) else each) for each in row))
