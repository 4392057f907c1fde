"""Publishing a compaction plan: chosen outside the lock, then checked, timed and published in one hold of it."""

from dataclasses import replace

from laketender.compaction.inputs import check_slices
from laketender.compaction.planner import plan_compaction, plan_of
from laketender.compaction.policy import CompactionPolicy
from laketender.compaction.report import input_figures
from laketender.errors import BlockedError
from laketender.outcome import Done, NothingDue
from laketender.settings import Run
from laketender.table.compaction_plan import CompactionPlan, encode_compaction_plan
from laketender.table.dialect import plans_race_writes
from laketender.table.files import FileSlice
from laketender.table.instant import Action, State
from laketender.table.publishing import publish
from laketender.table.table import Table
from laketender.table.timeline import WRITES, Timeline
from laketender.table.view import TableView, load_view
from laketender.transaction.served import check_served
from laketender.transaction.transaction import refuse_during_restore


def schedule_plan(table: Table, policy: CompactionPolicy, run: Run) -> Done | NothingDue:
    view = table.view()
    check_served(table, view.timeline)
    draft = plan_compaction(view, policy, run)
    if isinstance(draft, NothingDue):
        return draft
    _refuse_unless_safe(table, view.timeline)
    slices = _slices_of(view, draft)
    # A compaction plan cannot be withdrawn, so we publish none that we could not execute.
    check_slices(table, view.timeline, slices, run)
    if run.dry_run:
        return Done(f"Would plan the compaction of {len(slices)} file groups.", None, input_figures(slices))
    with table.locked() as timeline:
        _refuse_unless_safe(table, timeline)
        fresh = load_view(timeline, {operation.partition for operation in draft.operations})
        slices = _slices_of(fresh, draft)
        if not slices:
            return NothingDue("Another job has just planned or compacted these file groups.")
        plan = plan_of(slices, [one for one in fresh.current_slices if one.logs])
        left = {*plan.partitions_left, *draft.partitions_left, *_written_since(view.timeline, timeline)}
        content = encode_compaction_plan(replace(plan, partitions_left=tuple(sorted(left))))
        time = table.next_time(timeline)
        _refuse_if_a_write_began(table, timeline)
        table.lock.confirm()
        publish(table, time, Action.COMPACTION, State.REQUESTED, content)
    return Done(f"Planned the compaction of {len(slices)} file groups.", time, input_figures(slices))


def _slices_of(view: TableView, draft: CompactionPlan) -> list[FileSlice]:
    """The draft's groups as they stand in the view, unless they were compacted, planned or replaced meanwhile."""
    groups = (view.groups.get(operation.group) for operation in draft.operations)
    free = (group for group in groups if group and group.replaced_by is None and group.key not in view.planned)
    return [group.current for group in free if group.current.logs]


def _written_since(before: Timeline, after: Timeline) -> set[str]:
    new = (commit for commit in after.commits if before.commit_at(commit.time) is None)
    return {stat.partition for commit in new for stat in after.commit_metadata(commit).stats}


def _refuse_unless_safe(table: Table, timeline: Timeline) -> None:
    refuse_during_restore(timeline)
    for write in timeline.pending(*WRITES) if plans_race_writes(table.dialect, table.layout) else ():
        raise _waits_for(table, str(write), write.time)


def _refuse_if_a_write_began(table: Table, timeline: Timeline) -> None:
    """Such writers start without the lock."""
    for write in table.timeline() if plans_race_writes(table.dialect, table.layout) else ():
        if write.action in WRITES and timeline.find(write.time) is None:
            raise _waits_for(table, str(write), write.time)


def _waits_for(table: Table, write: str, time: str) -> BlockedError:
    return BlockedError(
        f"Planning waits for {write}: on table version {table.layout.version}, a Hudi {table.dialect.release} write "
        "fails if a compaction is planned while it runs. Run again when it has ended, or `laketender recover` if its "
        "job is dead. If the writer leaves no gap, the writer must schedule (hoodie.compact.schedule.inline=true) "
        "and Laketender only execute its plans (--execute-only).",
        time,
    )
