"""Cron schedules: one for each service, and one more for each other cron line that a table gives it."""

import zlib
from collections.abc import Iterator

import dagster as dg

from laketender.config.model import Config
from laketender.state.store import StateStore
from laketender_assets.resources import Fleet, run_config
from laketender_assets.stages import CLUSTERING, COMPACTION, COMPACTION_PLAN, RECOVERY, STAGES, TABLES, VERIFY, Stage
from laketender_orchestration.jobs import JOB_OF, PLAN_AND_COMPACT
from laketender_orchestration.runs import is_running, served

NIGHTLY = "0 3 * * *"
"""For tables that set no `schedule`. Stopped until someone starts it."""
_KEEP_THEIR_WAITS = (CLUSTERING, RECOVERY)
"""Their quiet periods protect the writer, and no person is there to waive them."""


def all_schedules(fleet: Fleet) -> list[dg.ScheduleDefinition]:
    config, schedules = fleet.config(), []
    for stage in (stage for stage in STAGES if stage is not COMPACTION_PLAN):
        usual = _cron(config, stage, None)
        schedules.append(_schedule(fleet, stage, usual, f"{stage.name}_schedule"))
        for cron in sorted(filter(None, {_cron(config, stage, table) for table in config.tables} - {usual})):
            schedules.append(_schedule(fleet, stage, cron, f"{stage.name}_schedule_{zlib.crc32(cron.encode()):08x}"))
    return schedules


def _cron(config: Config, stage: Stage, table: str | None) -> str | None:
    entry = config.tables[table] if table else config.defaults
    return None if stage is VERIFY else entry.service(stage.service).schedule


def _schedule(fleet: Fleet, stage: Stage, cron: str | None, name: str) -> dg.ScheduleDefinition:
    def requests(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest]:
        config = fleet.config()
        tables = [table for table in config.tables if _cron(config, stage, table) == cron]
        with StateStore(config.state_url) as store:
            tables = served(config, store, stage, tables)
        context.instance.add_dynamic_partitions(str(TABLES.name), tables)
        options = run_config(by_hand=stage not in _KEEP_THEIR_WAITS)
        for table in tables:
            if not is_running(context.instance, stage, table):
                yield dg.RunRequest(run_key=table, partition_key=table, run_config=options)

    return dg.ScheduleDefinition(
        name,
        cron_schedule=cron or NIGHTLY,
        execution_timezone="UTC",
        job_name=(PLAN_AND_COMPACT if stage is COMPACTION else JOB_OF[stage]).name,
        execution_fn=requests,
        description=stage.description,
        default_status=dg.DefaultScheduleStatus.RUNNING if cron else dg.DefaultScheduleStatus.STOPPED,
    )
