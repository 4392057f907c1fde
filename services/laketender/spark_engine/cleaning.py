"""Cleaning by Hudi's cleaner, which also finishes pending cleans."""

import math
import time

from laketender.cleaning.execution import sizes_in
from laketender.cleaning.planner import Cleaning, plan_clean
from laketender.cleaning.policy import CleanPolicy
from laketender.cleaning.scope import not_due, partitions_to_list
from laketender.errors import CommitFailedError, UsageError
from laketender.outcome import Done, Figure, NothingDue, Outcome
from laketender.settings import Run
from laketender.spark_engine.options import spelt_both_ways
from laketender.spark_engine.ownership import require_heartbeats
from laketender.spark_engine.session import Hudi, on_spark, refusal, without_effect
from laketender.table.clean_records import clean_plan, cleaned_before
from laketender.table.instant import Action
from laketender.table.table import Table
from laketender.table.timeline import Timeline
from laketender.table.view import load_view
from laketender.transaction.heartbeat import refuse_if_alive


@on_spark
def clean(hudi: Hudi, policy: CleanPolicy, run: Run) -> Outcome:
    table = hudi.table
    if policy.min_age_minutes or run.partitions is not None:
        feature = "`min_age_minutes`" if policy.min_age_minutes else "the cleaning of chosen partitions"
        raise refusal(feature, "Hudi's cleaner has no such limit; set the retention alone.")
    timeline = table.timeline()
    if run.instant and timeline.find(run.instant, Action.CLEAN) is None:
        raise UsageError(f"The timeline has no clean {run.instant}. `laketender timeline` lists its instants.")
    due = _due(table, timeline, policy, run)
    if not isinstance(due, Done):
        return due
    _require_quiet(table, timeline, run)
    if run.dry_run:
        return due
    hudi.start()
    view = table.view()
    _require_quiet(table, view.timeline, run)
    error = hudi.client("clean", _options(policy, run))
    timeline, earlier = table.timeline(), {one.time for one in view.timeline.completed(Action.CLEAN)}
    for unfinished in timeline.pending(Action.CLEAN):
        raise CommitFailedError(f"Clean {unfinished.time} is unfinished. {error or 'Hudi gave no reason.'}")
    cleans = [one for one in timeline.completed(Action.CLEAN) if one.time not in earlier]
    if not cleans:
        return without_effect(error, "no file to delete")
    paths, sizes = [path for one in cleans for path in clean_plan(timeline, one).paths(table.storage)], sizes_in(view)
    freed = sum(sizes.get(path, 0) for path in paths)
    figures: dict[str, Figure] = {
        "files_deleted": len(paths),
        "bytes_freed": freed,
        "plans": len(cleans),
        "time_travel_from": cleaned_before(timeline),
    }
    return Done(f"Hudi deleted {len(paths):,} files of {freed:,} bytes.", cleans[-1].time, figures | hudi.figures)


def _due(table: Table, timeline: Timeline, policy: CleanPolicy, run: Run) -> Outcome:
    for pending in timeline.pending(Action.CLEAN):
        files = len(clean_plan(timeline, pending).paths(table.storage))
        return Done(f"Would have Hudi finish {pending}, and clean on.", pending.time, {"files_deleted": files})
    if run.instant:
        return NothingDue(f"Clean {run.instant} is complete already.")
    now = time.time()
    if reason := not_due(timeline, policy, run, now):
        return reason
    due = plan_clean(load_view(timeline, partitions_to_list(timeline, policy, run, now)), policy, run, now)
    if not isinstance(due, Cleaning):
        return due
    message = " ".join([f"Would have Hudi delete {due.files:,} files of {due.bytes:,} bytes.", *due.notes])
    return Done(message, None, {"files_deleted": due.files, "bytes_freed": due.bytes})


def _require_quiet(table: Table, timeline: Timeline, run: Run) -> None:
    require_heartbeats(table, timeline, run)
    for pending in timeline.pending(Action.CLEAN):
        refuse_if_alive(table, pending, run, timeline)


def _options(policy: CleanPolicy, run: Run) -> dict[str, str]:
    retention = spelt_both_ways(
        policy=policy.policy.upper(),
        commits_retained=policy.retain_commits,
        fileversions_retained=policy.retain_versions,
        hours_retained=math.ceil(policy.retain_hours),
    )
    incremental = str(policy.incremental and not run.by_hand).lower()
    return {
        **retention,
        **dict.fromkeys(("hoodie.clean.incremental.enabled", "hoodie.cleaner.incremental.mode"), incremental),
        **dict.fromkeys(("hoodie.clean.trigger.max.commits", "hoodie.clean.max.commits"), "1"),
    }
