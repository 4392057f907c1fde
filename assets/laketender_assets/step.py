"""What every step does around its service: find the table, honour pauses and limits, and keep the outcome."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeVar

import dagster as dg
import pyarrow as pa

from laketender.config.model import TableConfig
from laketender.errors import BlockedError, LaketenderError, UsageError
from laketender.outcome import Blocked, Done, Failed, Figure, NothingDue, Outcome
from laketender.settings import Run
from laketender.state.store import StateStore
from laketender_assets import history
from laketender_assets.limits import limits
from laketender_assets.resources import FLEET, OPTIONS
from laketender_assets.stages import Stage

T = TypeVar("T")
Context = dg.OpExecutionContext | dg.AssetExecutionContext | dg.AssetCheckExecutionContext
RESOURCES = {FLEET, OPTIONS}


@dataclass(frozen=True)
class Step:
    stage: Stage
    entry: TableConfig
    run: Run
    store: StateStore
    run_id: str
    began: float

    def attempt(self, work: Callable[[], T]) -> T | Blocked | NothingDue:
        """Backfills and reruns bypass the sensors, so it is here that a pause holds."""
        if not self.run.dry_run:
            if reason := self.stage.why_off(self.entry):
                return NothingDue(reason)
            if pause := self.stage.pause_of(self.entry.name, self.store.pauses()):
                until = f"{datetime.fromtimestamp(pause.until, UTC):%Y-%m-%d %H:%M} UTC"
                return Blocked(f"Paused until {until} ({pause.reason}). `laketender resume` ends that.", history.PAUSE)
        try:
            return work()
        except BlockedError as error:
            return Blocked(str(error), error.blocker)

    def record(self, outcome: Outcome) -> None:
        if not self.run.dry_run:
            history.record(self.store, self.entry.name, self.stage, outcome, self.began, self.run_id)

    def conclude(self, outcome: Outcome) -> dict[str, Figure]:
        """The materialization's metadata. Only a failure fails the step, so that later services still run."""
        if isinstance(outcome, Failed):
            raise LaketenderError(outcome.message)
        self.record(outcome)
        return metadata_of(outcome) | ({"dry_run": True} if self.run.dry_run else {})


def metadata_of(outcome: Outcome) -> dict[str, Figure]:
    shown: dict[str, Figure] = {"outcome": outcome.name, "message": outcome.message}
    if isinstance(outcome, Done):
        shown |= {"instant": outcome.instant, **outcome.figures}
    if isinstance(outcome, Blocked):
        shown["blocker"] = outcome.blocker
    return known(shown)


def known(figures: Mapping[str, Figure]) -> dict[str, Figure]:
    return {name: value for name, value in figures.items() if value is not None}


@contextmanager
def step_of(context: Context, stage: Stage) -> Iterator[Step]:
    name, options = context.partition_key, getattr(context.resources, OPTIONS)
    with _as_failure(name):
        config = getattr(context.resources, FLEET).config()
        if name not in config.tables:
            raise UsageError(f"No such table is listed in {config.path or 'laketender.yaml'}.")
        entry = config.tables[name]
        service = entry.service(stage.service)
        run = service.run(
            dry_run=options.dry_run,
            by_hand=options.by_hand,
            partitions=tuple(options.partitions) or None,
            instant=options.instant,
        )
        pa.set_cpu_count(run.threads)
        with StateStore(config.state_url) as store:
            step = Step(stage, entry, run, store, context.run.run_id, time.time())

            def last_words(reason: str) -> None:
                context.log.error(reason)
                step.record(Failed(reason))

            try:
                with limits(run.memory_mb, service.timeout_minutes, last_words):
                    yield step
            except Exception as error:
                step.record(Failed(str(error) if isinstance(error, LaketenderError) else repr(error)))
                raise


@contextmanager
def _as_failure(table: str) -> Iterator[None]:
    try:
        yield
    except LaketenderError as error:
        raise dg.Failure(f"{table}: {error}", metadata={"outcome": Failed.name}) from None
