"""Whether a stage may be started for a table, and what became of its last run."""

import time
from collections.abc import Iterable

import dagster as dg

from laketender.config.model import Config
from laketender.outcome import Failed
from laketender.state.store import StateStore
from laketender_assets import history
from laketender_assets.stages import Stage
from laketender_orchestration.jobs import JOB_OF, JOBS

TABLE_TAG = "dagster/partition"
LAUNCHED = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
UNFINISHED = [dg.DagsterRunStatus.QUEUED, *LAUNCHED]


def served(config: Config, store: StateStore, stage: Stage, tables: Iterable[str]) -> list[str]:
    """Those for which the service is neither switched off nor paused."""
    pauses = store.pauses()
    return [name for name in tables if not (stage.why_off(config.tables[name]) or stage.pause_of(name, pauses))]


def is_running(instance: dg.DagsterInstance, stage: Stage, table: str) -> bool:
    """Queued runs count, and so do backfills, which belong to none of our jobs. This only saves wasted runs."""
    jobs = {job.name for job in JOBS if stage in job.stages}
    runs = instance.get_runs(dg.RunsFilter(statuses=UNFINISHED, tags={TABLE_TAG: table}))
    return any(run.job_name in jobs or stage.key in (run.asset_selection or ()) for run in runs)


def settle_last_run(instance: dg.DagsterInstance, store: StateStore, stage: Stage, table: str) -> str | None:
    """Its id. A run that was killed could not record its failure, so that is done for it."""
    for run in instance.get_runs(dg.RunsFilter(job_name=JOB_OF[stage].name, tags={TABLE_TAG: table}), limit=1):
        if run.is_failure_or_canceled:
            failure = Failed(f"Dagster run {run.run_id} was killed or terminated, or could not start.")
            history.record(store, table, stage, failure, time.time(), run.run_id)
        return run.run_id
    return None
