"""A job for each stage, so that a run holds one pool and lives in processes of its own."""

import os
from dataclasses import dataclass
from typing import Any

import dagster as dg

from laketender_assets.checks import DOCTOR_KEY
from laketender_assets.stages import COMPACTION, COMPACTION_PLAN, STAGES, Stage

# Retrying from the failure would skip batches that never started, and reuse a claim on the plan that has lapsed.
_TAGS = {"dagster/retry_strategy": "ALL_STEPS"}


@dataclass(frozen=True)
class Job:
    name: str
    stages: tuple[Stage, ...]


JOB_OF = {stage: Job(f"{stage.name}_job", (stage,)) for stage in STAGES}
PLAN_AND_COMPACT = Job("plan_and_compact_job", (COMPACTION_PLAN, COMPACTION))
JOBS = (*JOB_OF.values(), PLAN_AND_COMPACT)


def local_executor(threads: int) -> dg.ExecutorDefinition:
    """As many batches at once as the cores allow. If that is one, the run's own process takes them in turn."""
    at_once = (os.cpu_count() or 1) // threads
    if at_once < 2:
        return dg.in_process_executor
    # A step forked from a process that has imported these starts in a fraction of the time.
    preloaded = ["laketender_orchestration.definitions", "alembic.command", "sqlalchemy.dialects.sqlite"]
    start_method = {"forkserver": {"preload_modules": preloaded}}
    return dg.multiprocess_executor.configured({"max_concurrent": at_once, "start_method": start_method})


def define_job(job: Job, compaction_executor: dg.ExecutorDefinition) -> Any:
    """The other stages are one step each, which the run's own process executes."""
    return dg.define_asset_job(
        job.name,
        dg.AssetSelection.assets(*(stage.key for stage in job.stages)) - dg.AssetSelection.checks(DOCTOR_KEY),
        description=" ".join(stage.description for stage in job.stages),
        run_tags=_TAGS,
        executor_def=compaction_executor if COMPACTION in job.stages else dg.in_process_executor,
    )
