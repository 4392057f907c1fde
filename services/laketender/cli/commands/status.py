"""`laketender status`."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Any

import typer

from laketender.cli.options import Fleet
from laketender.cli.output import EXIT_STATUS, complain, print_json, say
from laketender.cli.progress import progress_bar
from laketender.cli.screen import print_rows
from laketender.config.model import Config, TableConfig
from laketender.errors import UsageError
from laketender.fleet.standing import Standing, read_standing
from laketender.fleet.survey import Reading, survey
from laketender.fleet.wording import HEADINGS, concerns, health_lines, service_lines, summary_cells
from laketender.health.measure import measure


def status(
    fleet: Fleet,
    table: Annotated[
        str | None, typer.Argument(metavar="TABLE", help="A name, path or URI; by default every listed table.")
    ] = None,
) -> None:
    """Show one table's health, or rank the tables of laketender.yaml by need.

    It takes no lock and writes nothing. The exit status is 1 if a listed table cannot be read.
    """
    if table is None:
        _fleet_status(fleet)
    else:
        _table_status(fleet, fleet.config.table(table), table)


def _table_status(fleet: Fleet, entry: TableConfig, given_name: str) -> None:
    name, health = entry.name or given_name, measure(entry.open())
    standing = _standing(fleet.config, entry.name)
    if fleet.as_json:
        print_json(_as_json(entry, Reading(name, health), standing))
        return
    lines = [("Path", entry.path), *health_lines(health), *(service_lines(entry, standing) if entry.name else ())]
    print_rows(((heading, "bold"), text) for heading, text in lines)
    if entry.name and entry.settings.lock is None:
        say("\nIt is only observed, since no `lock` is set.")
    if found := concerns(name, health, standing):
        say(f"\nNeeds a look: {'; '.join(found)}. Run `laketender doctor {shlex.quote(name)}`.")


def _fleet_status(fleet: Fleet) -> None:
    config = fleet.config
    if not config.tables:
        missing = f"{config.path} lists no tables" if config.path else "There is no laketender.yaml here"
        raise UsageError(f"{missing}. Give a table's path, or find tables with `laketender init FOLDER`.")
    with progress_bar("Measuring") as progress:
        readings = survey({name: entry.open for name, entry in config.tables.items()}, progress)
    standing = _standing(config)
    if fleet.as_json:
        print_json({"tables": [_as_json(config.tables[one.table], one, standing) for one in readings]})
    else:
        _print_fleet(readings, standing)
    if any(reading.error for reading in readings):
        raise typer.Exit(EXIT_STATUS["failed"])


def _print_fleet(readings: Sequence[Reading], standing: Standing) -> None:
    notes = {
        one.table: "; ".join(concerns(one.table, one.health, standing)) if one.health else one.error for one in readings
    }
    rows = [
        ((one.table, "yellow" if notes[one.table] else ""), *(summary_cells(one.health) if one.health else ()))
        for one in readings
    ]
    print_rows(rows, ("Table", *HEADINGS), right=HEADINGS)
    if any(notes.values()):
        say("\nNeeds a look (`laketender doctor TABLE` says why):")
        print_rows((f"  {name}", note) for name, note in notes.items() if note)


def _standing(config: Config, table: str | None = None) -> Standing:
    standing = read_standing(config, table)
    if standing.problem:
        complain(f"Pauses and runs are not shown. {standing.problem}")
    return standing


def _as_json(entry: TableConfig, reading: Reading, standing: Standing) -> dict[str, Any]:
    return {
        "table": reading.table,
        "path": entry.path,
        "error": reading.error,
        "need": reading.need if reading.health else None,
        "figures": reading.health.figures() if reading.health else {},
        "pauses": [asdict(one) for one in standing.pauses.get(entry.name, ())],
        "latest_runs": [asdict(one) for one in standing.latest_runs.get(entry.name, ())],
    }
