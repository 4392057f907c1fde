"""Every command, described well enough to list it without importing it."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

PLUGINS = "laketender.commands"
START, LOOK, TEND, DATA, MORE = "Get started", "Look", "Tend", "Read and write", "More"


@dataclass(frozen=True)
class Command:
    panel: str
    summary: str
    target: str | None = None
    """A function, or a mapping of subcommands, in `commands/`; None if it plugs in by entry point."""


COMMANDS = {
    "demo": Command(START, "Watch sample tables being tended, in the Dagster UI."),
    "init": Command(START, "Find tables and write laketender.yaml.", "init:init"),
    "writer-config": Command(START, "Print or check what the writer must set.", "writer_config:writer_config"),
    "up": Command(START, "Tend the tables of laketender.yaml, with the Dagster UI."),
    "worker": Command(START, "Execute the steps that `up` sends to Celery queues."),
    "status": Command(LOOK, "Show health at a glance.", "status:status"),
    "doctor": Command(LOOK, "Say what is wrong, why, and how to mend it.", "doctor:doctor"),
    "timeline": Command(LOOK, "List a table's instants.", "timeline:timeline"),
    "verify": Command(LOOK, "Check that storage, timeline and every index agree.", "verify:verify"),
    "alerts": Command(LOOK, "List the alerts that are firing.", "alerts:alerts"),
    "metrics": Command(LOOK, "Print or serve the figures for Prometheus.", "metrics:metrics"),
    "discover": Command(LOOK, "Look now for tables that match the patterns.", "discover:discover"),
    "compact": Command(TEND, "Merge logs into base files.", "compact:compact"),
    "clean": Command(TEND, "Delete file versions that are past retention.", "upkeep:clean"),
    "cluster": Command(TEND, "Pack small files, and sort them.", "upkeep:cluster"),
    "compact-metadata": Command(TEND, "Compact the metadata table.", "upkeep:compact_metadata"),
    "archive": Command(TEND, "Move old instants off the active timeline.", "upkeep:archive"),
    "recover": Command(TEND, "Finish or roll back what dead jobs left.", "recover:recover"),
    "savepoint": Command(TEND, "Create, list or delete savepoints.", "savepoints:SUBCOMMANDS"),
    "restore": Command(TEND, "Take a table back to a savepoint.", "savepoints:restore"),
    "pause": Command(TEND, "Stop tending a table for a while.", "pauses:pause"),
    "resume": Command(TEND, "End a pause early.", "pauses:resume"),
    "ingest": Command(DATA, "Write rows from files, Kafka or a database.", "ingest:ingest"),
    "query": Command(DATA, "Read rows, onto the screen or into a file.", "query:query"),
    "lookup": Command(DATA, "Find rows by their keys.", "query:lookup"),
}


def installed(wanted: str | None) -> dict[str, Command]:
    """The commands above and, unless one of them is wanted, those that other packages add."""
    if wanted in COMMANDS:
        return COMMANDS
    added = {name: Command(MORE, f"From {point.module}.") for name, point in _plugins().items() if name not in COMMANDS}
    return COMMANDS | added


def load(name: str, command: Command) -> Any:
    return resolve_name(f"laketender.cli.commands.{command.target}") if command.target else _plugins()[name].load()


def _plugins() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=PLUGINS)}
