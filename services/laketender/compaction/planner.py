"""From a view and a policy to a row of bounded compaction plans, or the reason for none."""

import math
import re
import time
from collections.abc import Iterator, Sequence
from itertools import islice

from laketender.compaction.policy import CompactionPolicy, Strategy
from laketender.compaction.triggers import due_slices
from laketender.outcome import NothingDue
from laketender.settings import DEFAULT_RUN, MB, Run
from laketender.table.collector import few_collections
from laketender.table.compaction_plan import CompactionOperation, CompactionPlan
from laketender.table.files import FileSlice
from laketender.table.view import TableView


@few_collections()
def plan_compaction(
    view: TableView, policy: CompactionPolicy, run: Run = DEFAULT_RUN, now: float | None = None
) -> tuple[CompactionPlan, ...] | NothingDue:
    """Worst first. A sensor comes back for the next plan, so only a run by hand gets more than one."""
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
    due = eligible if run.by_hand else due_slices(view.timeline, eligible, policy, time.time() if now is None else now)
    if isinstance(due, NothingDue):
        return due
    ranked = next(_cut(_worst_first(due, policy), run.budget_mb or math.inf))
    cuts = _cut(ranked, math.inf if policy.strategy is Strategy.ALL else policy.io_budget_mb)
    return tuple(plan_of(chosen, with_logs) for chosen in islice(cuts, None if run.by_hand else 1))


def plan_of(chosen: Sequence[FileSlice], with_logs: Sequence[FileSlice]) -> CompactionPlan:
    groups = {file_slice.group for file_slice in chosen}
    left = {file_slice.partition for file_slice in with_logs if file_slice.group not in groups}
    return CompactionPlan(tuple(map(CompactionOperation.of, chosen)), tuple(sorted(left)))


def _partitions(view: TableView, policy: CompactionPolicy, run: Run) -> set[str]:
    if run.partitions is not None:
        return set(run.partitions)
    if policy.strategy is Strategy.RECENT_PARTITIONS:
        return set(sorted(view.partitions, key=_recency)[-policy.recent_partitions :])
    return set(view.partitions)


def _recency(partition: str) -> tuple[list[int], str]:
    """`2026/10/1` follows `2026/9/30`, and a partition without a number precedes both."""
    return [int(number) for number in re.findall(r"[0-9]{1,30}", partition)], partition


def _worst_first(slices: Sequence[FileSlice], policy: CompactionPolicy) -> list[FileSlice]:
    by_ratio = policy.strategy is Strategy.WORST_RATIO
    return sorted(slices, key=lambda one: (-(one.ratio if by_ratio else one.log_bytes), one.group))


def _cut(slices: Sequence[FileSlice], budget_mb: float) -> Iterator[list[FileSlice]]:
    """In order, into runs that each read and write at most that much. One slice always fits."""
    chosen, spent = list[FileSlice](), 0
    for file_slice in slices:
        cost = file_slice.size + (file_slice.base_bytes or file_slice.log_bytes)
        if chosen and spent + cost > budget_mb * MB:
            yield chosen
            chosen, spent = [], 0
        chosen.append(file_slice)
        spent += cost
    yield chosen
