"""What the state store knows of a fleet's services."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from laketender.config.model import Config
from laketender.errors import LaketenderError
from laketender.state.records import Pause, RunRecord


@dataclass(frozen=True)
class Standing:
    pauses: Mapping[str, Sequence[Pause]] = field(default_factory=dict)
    latest_runs: Mapping[str, Sequence[RunRecord]] = field(default_factory=dict)
    """Each service's newest. Both are by table."""
    checkpoints: Mapping[str, str] = field(default_factory=dict)
    """By consumer, where one table was asked for."""
    problem: str | None = None
    """Why the store could not be read. Reports go on without it."""


def read_standing(config: Config, table: str | None = None) -> Standing:
    if table == "" or not config.has_state:
        return Standing()
    # SQLAlchemy is imported only when there is something to read.
    from laketender.state.store import StateStore

    pauses, runs = defaultdict[str, list[Pause]](list), defaultdict[str, list[RunRecord]](list)
    try:
        with StateStore(config.state_url) as state:
            for pause in state.pauses():
                pauses[pause.table].append(pause)
            for run in state.latest_runs(table):
                runs[run.table].append(run)
            checkpoints = state.checkpoints(table) if table else {}
    except LaketenderError as error:
        return Standing(problem=str(error))
    return Standing(dict(pauses), dict(runs), checkpoints)
