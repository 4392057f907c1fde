"""From a view and a policy to a compaction plan, or the reason for none."""

import re
import time
from collections.abc import Sequence

from laketender.compaction.policy import CompactionPolicy, Strategy, Trigger
from laketender.outcome import NothingDue
from laketender.settings import DEFAULT_RUN, MB, Run
from laketender.table.compaction_plan import CompactionOperation, CompactionPlan
from laketender.table.files import FileSlice
from laketender.table.instant import Action
from laketender.table.timeline import Timeline
from laketender.table.view import TableView


def plan_compaction(
    view: TableView, policy: CompactionPolicy, run: Run = DEFAULT_RUN, now: float | None = None
) -> CompactionPlan | NothingDue:
    with_logs = [file_slice for file_slice in view.current_slices if file_slice.logs]
    if not with_logs:
        return NothingDue("No file group has logs.")
    free = [file_slice for file_slice in with_logs if file_slice.group not in view.planned]
    if not free:
        plans = ", ".join(sorted({str(view.planned[file_slice.group]) for file_slice in with_logs}))
        return NothingDue(f"Every file group with logs is in a pending plan: {plans}.")
    partitions = _partitions(view, policy, run)
    eligible = [one for one in free if one.partition in partitions and one.log_bytes >= policy.min_log_bytes]
    if not eligible:
        return NothingDue(f"{len(free)} file groups have logs, but none in the chosen partitions or of the least size.")
    triggered, progress = _trigger(view.timeline, policy, time.time() if now is None else now)
    due = eligible if triggered or run.by_hand else _due_by_ratio(eligible, policy)
    if not due:
        if policy.log_to_base_ratio is not None:
            progress += (
                f"; worst log-to-base ratio {max(one.ratio for one in eligible):.2f} of {policy.log_to_base_ratio:g}"
            )
        return NothingDue(f"{progress}.")
    return plan_of(_within_budget(due, policy), with_logs)


def plan_of(chosen: Sequence[FileSlice], with_logs: Sequence[FileSlice]) -> CompactionPlan:
    groups = {file_slice.group for file_slice in chosen}
    left = {file_slice.partition for file_slice in with_logs if file_slice.group not in groups}
    return CompactionPlan(tuple(map(CompactionOperation.of, chosen)), tuple(sorted(left)))


def _trigger(timeline: Timeline, policy: CompactionPolicy, now: float) -> tuple[bool, str]:
    """Whether the whole table is due, and how near it is."""
    last = next((one for one in reversed(timeline.instants) if one.action is Action.COMPACTION), None)
    since = [
        one
        for one in timeline.completed(Action.DELTA_COMMIT)
        if last is None or (one.completion_time or one.time) > last.time
    ]
    start = last or next(iter(timeline.commits), None)
    seconds = max(0.0, now - start.began) if start else 0.0
    by_count = (len(since) >= policy.delta_commits, f"{len(since)} of {policy.delta_commits} delta commits")
    by_time = (seconds >= policy.delta_seconds, f"{seconds:.0f} of {policy.delta_seconds} seconds")
    match policy.trigger:
        case Trigger.NUM_COMMITS:
            return by_count
        case Trigger.TIME_ELAPSED:
            return by_time
        case Trigger.NUM_AND_TIME:
            return by_count[0] and by_time[0], f"{by_count[1]} and {by_time[1]}"
        case Trigger.NUM_OR_TIME:
            return by_count[0] or by_time[0], f"{by_count[1]} or {by_time[1]}"


def _due_by_ratio(slices: Sequence[FileSlice], policy: CompactionPolicy) -> list[FileSlice]:
    limit = policy.log_to_base_ratio
    if limit is None or all(one.ratio < limit for one in slices):
        return []
    # Each plan restarts the trigger's count, so hot groups alone would keep the others waiting for ever.
    return [one for one in slices if one.ratio >= limit or len(one.logs) >= policy.delta_commits]


def _partitions(view: TableView, policy: CompactionPolicy, run: Run) -> set[str]:
    if run.partitions is not None:
        return set(run.partitions)
    if policy.strategy is Strategy.RECENT_PARTITIONS:
        return set(sorted(view.partitions, key=_recency)[-policy.recent_partitions :])
    return set(view.partitions)


def _recency(partition: str) -> tuple[list[int], str]:
    """`2026/10/1` follows `2026/9/30`, and a partition without a number precedes both."""
    return [int(number) for number in re.findall(r"[0-9]{1,30}", partition)], partition


def _within_budget(slices: Sequence[FileSlice], policy: CompactionPolicy) -> list[FileSlice]:
    ranked = sorted(slices, key=lambda one: (-one.log_bytes, one.group))
    if policy.strategy is Strategy.ALL:
        return ranked
    chosen, spent = list[FileSlice](), 0
    for file_slice in ranked:
        cost = file_slice.size + (file_slice.base_bytes or file_slice.log_bytes)
        if not chosen or spent + cost <= policy.io_budget_mb * MB:
            chosen.append(file_slice)
            spent += cost
    return chosen
