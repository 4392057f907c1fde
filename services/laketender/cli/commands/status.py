"""`laketender status`."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from laketender.cli.options import Fleet, SampleLookups
from laketender.cli.output import EXIT_STATUS, complain, print_json, say
from laketender.cli.progress import progress_bar
from laketender.cli.saving import saving
from laketender.cli.screen import Cell, print_rows
from laketender.config.model import Config, TableConfig
from laketender.fleet.standing import Standing, read_standing
from laketender.fleet.survey import Reading, survey
from laketender.fleet.wording import HEADINGS, concerns, health_lines, service_lines, summary_cells
from laketender.health.measure import measure
from laketender.health.model import Health


def status(
    fleet: Fleet,
    table: Annotated[
        str | None, typer.Argument(metavar="TABLE", help="A name, path or URI; by default every listed table.")
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a self-contained page, with charts of the history.")
    ] = None,
    sample_lookups: SampleLookups = False,
) -> None:
    """Show one table's health, or rank the tables of laketender.yaml by need.

    It takes no lock and writes nothing. The exit status is 1 if a listed table cannot be read.
    """
    config = fleet.config
    if table is None:
        fleet.require_tables()
        entries, readings, standing = config.tables, _survey(config, sample_lookups), _standing(config)
    else:
        entry = config.table(table)
        readings = [Reading(entry.name or table, measure(entry.open(), sample_lookups=sample_lookups))]
        entries, standing = {readings[0].table: entry}, _standing(config, entry.name)
    if fleet.as_json:
        objects = [_as_json(entries[one.table], one, standing) for one in readings]
        print_json({"tables": objects} if table is None else objects[0])
    elif table is not None and readings[0].health:
        _print_table(entry, readings[0].table, readings[0].health, standing)
    else:
        _print_fleet(readings, standing)
    if html:
        from laketender.fleet.page import render_page

        with saving(html) as draft:
            draft.write_text(render_page(config, entries, readings, standing), encoding="utf-8", errors="replace")
        complain(f"Wrote {html}.")
    if any(reading.error for reading in readings):
        raise typer.Exit(EXIT_STATUS["failed"])


def _print_table(entry: TableConfig, name: str, health: Health, standing: Standing) -> None:
    lines = [("Path", entry.path), *health_lines(health), *(service_lines(entry, standing) if entry.name else ())]
    print_rows(((heading, "bold"), text) for heading, text in lines)
    if entry.name and entry.settings.lock is None:
        say("\nIt is only observed, since no `lock` is set.")
    if found := concerns(name, health, standing):
        say(f"\nNeeds a look: {'; '.join(found)}. Run `laketender doctor {shlex.quote(name)}`.")


def _survey(config: Config, sample_lookups: bool) -> list[Reading]:
    with progress_bar("Measuring") as progress:
        return survey({name: entry.open for name, entry in config.tables.items()}, progress, sample_lookups)


def _print_fleet(readings: Sequence[Reading], standing: Standing) -> None:
    notes = {
        one.table: "; ".join(concerns(one.table, one.health, standing)) if one.health else one.error for one in readings
    }
    rows: list[Sequence[Cell]] = [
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
