"""The part of the state store that alerts stand on: signs of life, trends and incidents."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from laketender.state import schema
from laketender.state.database import Database

_NAMES_AT_ONCE = 5000


@dataclass(frozen=True)
class Incident:
    """`table` and `service` are empty where the alert is not about one."""

    alert: str
    table: str
    service: str
    summary: str
    since: float
    cleared: float | None = None
    """Since when the alert's condition no longer holds."""
    announced: bool = False


class Watch:
    def __init__(self, database: Database) -> None:
        self._database = database

    def pulse(self, name: str, at: float | None = None) -> None:
        """Note a sign of life."""
        at = time.time() if at is None else at
        self._database.write(self._database.upsert(schema.pulses).values(name=name, at=at))

    def pulses(self) -> dict[str, float]:
        return {row.name: row.at for row in self._database.read(schema.pulses.select())}

    def take_turn(self, name: str, now: float, seconds: float) -> bool:
        """True for one caller in that many seconds, over all processes."""
        due = schema.pulses.c.at <= now - seconds
        first = self._database.upsert(schema.pulses, {"name": name}).values(name=name, at=0)
        with self._database.writing() as connection:
            connection.execute(first)
            return (
                connection.execute(schema.pulses.update().filter_by(name=name).where(due).values(at=now)).rowcount > 0
            )

    def figure_at(self, tables: Sequence[str], figure: str, at: float) -> dict[str, float]:
        """What the figure was at that time, for the tables that had been measured by then."""
        health, found = schema.health.c, dict[str, float]()
        for start in range(0, len(tables), _NAMES_AT_ONCE):
            names = [(table,) for table in tables[start : start + _NAMES_AT_ONCE]]
            wanted = sa.values(sa.column("name", sa.Text)).data(names).cte("wanted")
            samples = sa.select(health.figures[figure].as_float()).where(health.table_name == wanted.c.name)
            newest = samples.where(health.at <= at).order_by(health.at.desc()).limit(1).scalar_subquery()
            rows = self._database.read(sa.select(wanted.c.name, newest))
            found |= {table: value for table, value in rows if value is not None}
        return found

    def incidents(self) -> list[Incident]:
        return [Incident(*row) for row in self._database.read(schema.incidents.select())]

    def save_incidents(self, changed: Iterable[Incident], closed: Iterable[Incident] = ()) -> None:
        columns, key = schema.incidents.columns.keys(), schema.incidents.primary_key.columns
        rows, gone = (
            [dict(zip(columns, vars(one).values(), strict=True)) for one in some] for some in (changed, closed)
        )
        if not (rows or gone):
            return
        with self._database.writing() as connection:
            if rows:
                connection.execute(self._database.upsert(schema.incidents), rows)
            if gone:
                connection.execute(
                    schema.incidents.delete().where(*(one == sa.bindparam(one.name) for one in key)), gone
                )
