"""Which file slices have been superseded, by which commit, and what still holds them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from laketender.storage.store import join
from laketender.table.files import DataFile, FileGroup, FileSlice
from laketender.table.instant import Action, Instant
from laketender.table.savepoint_metadata import read_savepoint
from laketender.table.timeline import WRITES, Timeline
from laketender.table.view import TableView

_REWRITES = (Action.COMPACTION, Action.CLUSTERING, Action.REPLACE_COMMIT)


@dataclass(frozen=True, slots=True)
class Superseded:
    """A slice that only a snapshot from before the commit `by` reads."""

    file_slice: FileSlice
    by: str
    since: float
    """The file time of that commit's completion."""
    newer_versions: int | None
    """None where the whole group was replaced."""
    holder: Instant | None
    """The savepoint, pending plan or pending write that needs it."""

    @property
    def is_replaced(self) -> bool:
        return self.newer_versions is None

    @property
    def is_savepointed(self) -> bool:
        return self.holder is not None and self.holder.action is Action.SAVEPOINT


def superseded_slices(view: TableView) -> list[Superseded]:
    """In the order in which they were superseded."""
    holders = named_files(view.timeline)
    savepoints = [one for one in view.timeline if one.action is Action.SAVEPOINT]
    found = [one for group in view.groups.values() for one in _superseded(view.timeline, group, holders, savepoints)]
    if write := min(view.timeline.pending(*WRITES), key=lambda one: one.began, default=None):
        # It reads the slices that were current when it began. An object store gives file times in whole seconds.
        began = write.began - view.timeline.storage.time_grain_seconds
        found = [replace(one, holder=write) if not one.holder and began <= one.since else one for one in found]
    return sorted(found, key=lambda one: one.by)


def files_of(slices: Iterable[Superseded]) -> list[DataFile]:
    return [file for one in slices for file in one.file_slice.files]


def bytes_of(slices: Iterable[Superseded]) -> int:
    return sum(file.size for file in files_of(slices))


def is_log(path: str) -> bool:
    return path.rpartition("/")[2].startswith(".")


def named_files(timeline: Timeline) -> dict[str, Instant]:
    """Each path that a savepoint or a pending plan names, with one that names it; savepoints come first."""
    named: dict[str, Instant] = {}
    for plan in timeline.pending(Action.COMPACTION, Action.LOG_COMPACTION):
        for operation in timeline.compaction_plan(plan).operations:
            names = filter(None, (operation.base_name, *operation.log_names))
            named |= {join(operation.partition, name): plan for name in names}
    for plan in timeline.pending(Action.CLUSTERING):
        for source in (source for group in timeline.clustering_plan(plan).groups for source in group.inputs):
            uris = filter(None, (source.base_uri, *source.log_uris))
            named |= {join(source.partition, uri.rpartition("/")[2]): plan for uri in uris}
    for savepoint in reversed(timeline.completed(Action.SAVEPOINT)):
        named |= dict.fromkeys(read_savepoint(timeline, savepoint).paths, savepoint)
    return named


def nth_newest_commit(timeline: Timeline, count: int) -> str | None:
    """As in Hudi, there is none until the timeline has more than `count` commits."""
    return timeline.commits[-count].time if len(timeline.commits) > count else None


def pending_write_before(timeline: Timeline, time: str) -> Instant | None:
    """The earliest write, compaction or clustering that is pending from before this time."""
    return next((one for one in timeline.pending() if one.action.writes_data and one.time < time), None)


def commit_before(timeline: Timeline, time: str) -> str | None:
    return next((commit.time for commit in reversed(timeline.commits) if commit.time < time), None)


def short_of_pending_writes(timeline: Timeline, boundary: str | None) -> str | None:
    """A pending write reads the table as of the last commit before it."""
    pending = pending_write_before(timeline, boundary) if boundary else None
    return commit_before(timeline, pending.time) if pending else boundary


def partitions_superseded_by(timeline: Timeline, commit: Instant) -> set[str]:
    """Where the commit may have superseded a slice. Logs and new file groups supersede nothing."""
    written = timeline.commit_metadata(commit)
    if commit.action in _REWRITES or written.compacted:
        return {partition for partition, _ in written.file_groups}
    if commit.action.completes_as is Action.DELTA_COMMIT:
        # The first base file of a group that had only logs names no previous commit.
        return {stat.partition for stat in written.stats if not is_log(stat.path)}
    return {stat.partition for stat in written.stats if stat.previous_commit.isdecimal()}


def _superseded(
    timeline: Timeline, group: FileGroup, holders: dict[str, Instant], savepoints: list[Instant]
) -> Iterator[Superseded]:
    # Only a base file supersedes. Where one is lost, the slice before it is the way back to its rows.
    successor, newer = None, 0
    for file_slice in reversed(group.slices):
        until = successor.instant if successor else group.replaced_by
        if until:
            by = group.replaced_by or until
            commit = timeline.commit_at(by)
            since = commit.modified if commit else successor.modified if successor else 0.0
            named = (holders[file.path] for file in file_slice.files if file.path in holders)
            # A savepoint that is being made lists no files yet.
            covering = (one for one in savepoints if file_slice.base_instant <= one.time < until)
            holder = next(named, None) or next(covering, None)
            yield Superseded(file_slice, by, since, None if group.replaced_by else newer, holder)
        successor = file_slice.base or successor
        newer += file_slice.base_instant != group.pending_compaction
