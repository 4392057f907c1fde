"""Which file groups are due for compaction."""

import math
from collections.abc import Sequence

from laketender.compaction.policy import CompactionPolicy, Trigger
from laketender.outcome import NothingDue
from laketender.table.files import FileSlice
from laketender.table.instant import Action, Instant
from laketender.table.timeline import Timeline


def due_slices(
    timeline: Timeline, slices: Sequence[FileSlice], policy: CompactionPolicy, now: float
) -> Sequence[FileSlice] | NothingDue:
    last = next((one for one in reversed(timeline.instants) if one.action is Action.COMPACTION), None)
    triggered, progress = _trigger(timeline, last, policy, now)
    if triggered:
        return slices
    due = {one.group: one for one in (*_due_by_ratio(slices, policy), *_backlog(timeline, last, slices, policy, now))}
    if due:
        return list(due.values())
    if policy.log_to_base_ratio is not None:
        progress += f"; worst log-to-base ratio {max(one.ratio for one in slices):.2f} of {policy.log_to_base_ratio:g}"
    return NothingDue(f"{progress}.")


def _trigger(timeline: Timeline, last: Instant | None, policy: CompactionPolicy, now: float) -> tuple[bool, str]:
    """Whether the whole table is due, and how near it is."""
    since = [one for one in timeline.completed(Action.DELTA_COMMIT) if last is None or one.position > last.time]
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
    return [one for one in slices if one.ratio >= limit or len(one.logs) >= policy.delta_commits]


def _backlog(
    timeline: Timeline, last: Instant | None, slices: Sequence[FileSlice], policy: CompactionPolicy, now: float
) -> list[FileSlice]:
    """Each plan restarts the table's count, so the groups that it had no room for count from their own oldest log.

    They wait for the pending plans, so that a backlog has one plan at a time and each is chosen afresh.
    """
    if last is None or timeline.pending(Action.COMPACTION):
        return []
    oldest = [min(log.modified for log in one.logs) for one in slices]
    if min(oldest) > _overdue_since(timeline, policy, last.began):
        return []
    since = _overdue_since(timeline, policy, now)
    return [one for one, written in zip(slices, oldest, strict=True) if written <= since]


def _overdue_since(timeline: Timeline, policy: CompactionPolicy, moment: float) -> float:
    """At that moment, the trigger had passed for any log written by this time."""
    ends = sorted(one.modified for one in timeline.completed(Action.DELTA_COMMIT) if one.modified <= moment)
    # Archived commits cannot be counted, and a log as old as they are has waited long enough.
    archived = timeline.commits[0].began - 1 if timeline.commits else -math.inf
    by_count = ends[-policy.delta_commits] if len(ends) >= policy.delta_commits else archived
    by_time = moment - policy.delta_seconds
    return {
        Trigger.NUM_COMMITS: by_count,
        Trigger.TIME_ELAPSED: by_time,
        Trigger.NUM_AND_TIME: min(by_count, by_time),
        Trigger.NUM_OR_TIME: max(by_count, by_time),
    }[policy.trigger]
