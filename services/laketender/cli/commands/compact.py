"""`laketender compact`."""

from typing import Annotated

import typer

from laketender.cli.options import Job, Partitions
from laketender.cli.running import run_job
from laketender.config.services import Service
from laketender.errors import UsageError
from laketender.storage.locks.protocol import Provider


def compact(
    job: Job,
    schedule_only: Annotated[bool, typer.Option("--schedule-only", help="Publish a plan, and stop.")] = False,
    execute_only: Annotated[bool, typer.Option("--execute-only", help="Only execute pending plans.")] = False,
    instant: Annotated[str | None, typer.Option(metavar="TIME", help="Execute this plan alone.")] = None,
    partitions: Partitions = None,
) -> None:
    """Merge logs into base files.

    Executes the pending plans, whoever made them, oldest first. Then plans and compacts every file group that still
    has logs, unless the table is set to `writer_plans_compaction` and --lock none is not given.
    """
    if schedule_only and (execute_only or instant):
        raise UsageError("--schedule-only executes nothing, so it cannot go with --execute-only or --instant.")
    if partitions and (execute_only or instant):
        raise UsageError("--partition limits a new plan, so it cannot go with --execute-only or --instant.")
    executes = execute_only or (job.entry.writer_plans_compaction and job.lock is not Provider.NONE)
    step = job.entry.function(Service.COMPACTION, "schedule" if schedule_only else "execute" if executes else None)
    policy = job.entry.service(Service.COMPACTION).policy
    run_job(
        job, Service.COMPACTION, lambda table, run: step(table, policy, run), instant=instant, partitions=partitions
    )
