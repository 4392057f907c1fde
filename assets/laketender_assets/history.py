"""What the state store learns from a run."""

from laketender.outcome import Blocked, Failed, Outcome
from laketender.state.store import StateStore
from laketender_assets.stages import Stage

PAUSE = "pause"
"""The blocker of a service that someone paused."""
_RECENT = 20


def record(store: StateStore, table: str, stage: Stage, outcome: Outcome, began: float, run_id: str) -> None:
    """Once for each run, however many of its steps fail, and whether or not a sensor finds it dead as well."""
    if any(earlier.run_id == run_id for earlier in store.runs(table, stage.name, limit=_RECENT)):
        return
    store.record_run(table, stage.name, outcome, began, run_id)
    if not isinstance(outcome, Blocked | Failed):
        store.clear_back_off(table, stage.name)
    elif not (isinstance(outcome, Blocked) and outcome.blocker == PAUSE):
        store.back_off(table, stage.name)
