"""Planning a clean: a view and a policy in, a row of bounded plans or the reason for none out."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from laketender.cleaning.policy import CleanPolicy, Keep
from laketender.cleaning.scope import is_too_young, not_due, retention_boundary
from laketender.outcome import Blocked, NothingDue
from laketender.retention.cleans import plan_for
from laketender.retention.obsolete import (
    Superseded,
    bytes_of,
    files_of,
    is_log,
    pending_write_before,
    short_of_pending_writes,
    superseded_slices,
)
from laketender.retention.progress import cleaning_progress
from laketender.retention.savepoints import pinned_by
from laketender.settings import DEFAULT_RUN, Run
from laketender.table.clean_records import CleanPlan, cleaned_before, last_clean
from laketender.table.instant import Action
from laketender.table.timeline import Timeline
from laketender.table.view import TableView


@dataclass(frozen=True)
class Cleaning:
    plans: tuple[CleanPlan, ...]
    """To be run in this order."""
    files: int
    bytes: int
    pinned_bytes: int
    """Past retention, but kept for a savepoint."""
    notes: tuple[str, ...]
    """What else is past retention, and why it stays."""


def plan_clean(
    view: TableView, policy: CleanPolicy, run: Run = DEFAULT_RUN, now: float | None = None
) -> Cleaning | NothingDue | Blocked:
    """The view covers at least `scope.partitions_to_list`."""
    timeline, now = view.timeline, time.time() if now is None else now
    if reason := not_due(timeline, policy, run, now):
        return reason
    wanted = retention_boundary(timeline, policy, now)
    boundary = short_of_pending_writes(timeline, wanted)
    superseded = [
        one for one in superseded_slices(view) if run.partitions is None or one.file_slice.partition in run.partitions
    ]
    expired = [one for one in superseded if _is_expired(one, policy, boundary)]
    held = [one for one in expired if one.holder or is_too_young(one.since, policy, now)]
    due = [one for one in expired if not (one.holder or is_too_young(one.since, policy, now))]
    notes = _notes(held, now)
    if due:
        plans = _bounded_plans(timeline, due, held, policy, boundary, whole_table=run.partitions is None)
        pinned = bytes_of(one for one in held if one.is_savepointed)
        return Cleaning(tuple(plans), len(files_of(due)), bytes_of(due), pinned, notes)
    if wanted and (pending := pending_write_before(timeline, wanted)):
        waiting = files_of(one for one in superseded if one.by < wanted and not one.is_savepointed)
        if waiting:
            advice = "Let it finish or, if its job is dead, run `laketender recover`."
            return Blocked(f"{len(waiting)} files are past retention, but wait for {pending}. {advice}", pending.time)
    reason_for_none = "No file is past retention."
    if superseded:
        reason_for_none += f" Retained snapshots still need {len(files_of(superseded))} superseded files."
    waits_for_compaction = _uncompacted_logs(timeline, boundary)
    return NothingDue(" ".join(notes + waits_for_compaction) or reason_for_none)


def _is_expired(one: Superseded, policy: CleanPolicy, boundary: str | None) -> bool:
    if policy.policy is Keep.VERSIONS:
        return one.newer_versions is None or one.newer_versions >= policy.retain_versions
    return boundary is not None and one.by < boundary


def _bounded_plans(
    timeline: Timeline,
    due: Sequence[Superseded],
    held: Sequence[Superseded],
    policy: CleanPolicy,
    boundary: str | None,
    whole_table: bool,
) -> Iterator[CleanPlan]:
    """Oldest first, so that each plan's boundary is true both ways: what was superseded before it is gone, and
    time travel to it works. The row can then stop anywhere, and Hudi's cleaner can take it up."""
    previous = last_clean(timeline) or CleanPlan({}, "")
    reach = cleaned_before(timeline) or ""
    # A savepoint is recorded in the plan instead, and its removal brings on a full sweep.
    passed_over = [one for one in held if not one.is_savepointed]
    for start, end in _cuts(due, policy.max_files):
        left = [*due[end:], *passed_over]
        if not whole_table:
            stated, resume_from = previous.boundary or timeline.start, cleaning_progress(timeline) or ""
        elif boundary is None:
            # With no boundary, Hudi's archiver presumes every replaced group gone.
            stated, resume_from = min((one.by for one in left if one.is_replaced), default=None), ""
        else:
            resume_from = min([boundary, *(one.by for one in left)])
            stated = max(resume_from, previous.boundary or "")
        plan = plan_for(timeline, due[start:end], policy.policy.upper(), stated)
        reach = max(reach, stated or "", due[end - 1].by)
        if end < len(due) or not whole_table:
            # Until the last plan, whatever brought this clean on must bring on the next.
            savepoints = tuple(sorted({*plan.savepoints, *previous.savepoints}))
            plan = replace(plan, last_commit=previous.last_commit, savepoints=savepoints)
        yield replace(plan, resume_from=resume_from, reach=reach)


def _cuts(slices: Sequence[Superseded], max_files: int) -> Iterator[tuple[int, int]]:
    """A slice is never split."""
    start = files = 0
    for index, one in enumerate(slices):
        count = len(one.file_slice.files)
        if files and files + count > max_files:
            yield start, index
            start, files = index, 0
        files += count
    yield start, len(slices)


def _notes(held: Sequence[Superseded], now: float) -> tuple[str, ...]:
    notes = []
    for holder in dict.fromkeys(one.holder for one in held):
        slices = [one for one in held if one.holder == holder]
        if holder is None:
            notes.append(f"{len(files_of(slices))} files are under `min_age_minutes`.")
        elif holder.action is Action.SAVEPOINT:
            notes.append(pinned_by(holder, slices, now))
        else:
            notes.append(f"{len(files_of(slices))} files are kept for the pending {holder}.")
    return tuple(notes)


def _uncompacted_logs(timeline: Timeline, boundary: str | None) -> tuple[str, ...]:
    logging = [
        commit
        for commit in timeline.completed(Action.DELTA_COMMIT)
        if timeline.last_compaction < commit.time < (boundary or "")
        and any(is_log(stat.path) for stat in timeline.commit_metadata(commit).stats)
    ]
    if not logging:
        return ()
    return (
        f"The logs of {len(logging)} delta commits are past retention, but still part of the current slices. "
        "Nothing of them can go until compaction runs: `laketender compact`.",
    )
