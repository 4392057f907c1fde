"""A table's committed files, sorted into groups and slices the way Hudi's readers sort them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from operator import attrgetter

from laketender.errors import BlockedError, DamagedError
from laketender.table.collector import few_collections
from laketender.table.files import BaseFile, DataFile, FileGroup, FileSlice, GroupKey, LogFile, data_file
from laketender.table.history import archived_completion_times
from laketender.table.instant import Action, Instant
from laketender.table.partitions import list_partitions
from laketender.table.timeline import Timeline


@dataclass(frozen=True)
class TableView:
    timeline: Timeline
    partitions: tuple[str, ...]
    groups: Mapping[GroupKey, FileGroup]
    """Replaced groups too, until they are cleaned."""
    uncommitted: tuple[DataFile, ...]
    """Files that belong to no slice: those of pending instants, and of attempts that failed."""
    planned: Mapping[GroupKey, Instant]
    """The pending compaction, log compaction or clustering that each group is part of."""
    unreadable_plans: Mapping[Instant, str]

    @cached_property
    def live_groups(self) -> Sequence[FileGroup]:
        return [group for group in self.groups.values() if group.replaced_by is None]

    @cached_property
    def current_slices(self) -> Sequence[FileSlice]:
        """What a snapshot query reads."""
        return [group.current for group in self.live_groups]

    @cached_property
    def committed(self) -> Mapping[str, DataFile]:
        """The files of every slice, superseded ones too, by path."""
        return {file.path: file for group in self.groups.values() for one in group.slices for file in one.files}

    @cached_property
    def uncommitted_sizes(self) -> Mapping[str, int]:
        return {file.path: file.size for file in self.uncommitted}


@few_collections()
def load_view(timeline: Timeline, partitions: Collection[str] | None = None, *, tolerant: bool = False) -> TableView:
    """List the table after its timeline. Only a `tolerant` view, fit for reports, passes over an unreadable plan."""
    planned, unreadable = _pending_plans(timeline)
    for instant, reason in () if tolerant else unreadable.items():
        raise BlockedError(reason, instant.time)
    listing = list_partitions(timeline.storage, partitions)
    by_group: dict[GroupKey, list[DataFile]] = defaultdict(list)
    for file in filter(None, map(data_file, chain.from_iterable(listing.values()))):
        by_group[file.partition, file.file_id].append(file)
    compacting = {key: instant.time for key, instant in planned.items() if instant.action is Action.COMPACTION}
    completions = _completion_times(timeline, by_group, compacting)
    replaced = _replaced_groups(timeline)
    groups, uncommitted = {}, list[DataFile]()
    for key in sorted(by_group):
        slices = _slices(key, by_group[key], compacting.get(key), timeline, completions)
        if slices:
            groups[key] = FileGroup(*key, slices, compacting.get(key), replaced.get(key))
        if sum([bool(one.base) + len(one.logs) + len(one.cdc_logs) for one in slices]) < len(by_group[key]):
            placed = {file.name for file_slice in slices for file in file_slice.files}
            uncommitted += [file for file in by_group[key] if file.name not in placed]
    return TableView(timeline, tuple(sorted(listing)), groups, tuple(uncommitted), planned, unreadable)


def _pending_plans(timeline: Timeline) -> tuple[dict[GroupKey, Instant], dict[Instant, str]]:
    planned, unreadable = dict[GroupKey, Instant](), {}
    for instant in timeline.pending(Action.COMPACTION, Action.LOG_COMPACTION, Action.CLUSTERING):
        try:
            if instant.action is Action.CLUSTERING:
                keys: Iterable[GroupKey] = timeline.clustering_plan(instant).file_groups
            else:
                keys = [operation.group for operation in timeline.compaction_plan(instant).operations]
        except DamagedError as error:
            unreadable[instant] = str(error)
            continue
        # A compaction reshapes the group's slices, so it must not be hidden by a plan of another kind.
        planned |= {key: instant for key in keys if key not in planned or instant.action is Action.COMPACTION}
    return planned, unreadable


def _replaced_groups(timeline: Timeline) -> dict[GroupKey, str]:
    return {
        key: instant.time
        for instant in reversed(timeline.completed(Action.REPLACE_COMMIT, Action.CLUSTERING))
        for key in timeline.commit_metadata(instant).replaced_groups
    }


def _completion_times(
    timeline: Timeline, by_group: Mapping[GroupKey, list[DataFile]], compacting: Mapping[GroupKey, str]
) -> dict[str, str]:
    """Of every active commit, and of the archived ones whose logs have more than one slice to choose from."""
    if not timeline.layout.logs_name_their_commit:
        return {}
    logged = {file.instant for files in by_group.values() for file in files if isinstance(file, LogFile)}
    old, wanted = set(filter(timeline.is_archived, logged)), set[str]()
    for key, files in by_group.items() if old else ():
        newest = max([compacting.get(key, ""), *(file.instant for file in files if isinstance(file, BaseFile))])
        wanted.update(file.instant for file in files if isinstance(file, LogFile) and file.instant < newest)
    archived = archived_completion_times(timeline.storage, timeline.layout, wanted & old)
    return archived | {commit.time: commit.position for commit in timeline.commits}


def _slices(
    key: GroupKey, files: list[DataFile], compaction: str | None, timeline: Timeline, completions: Mapping[str, str]
) -> tuple[FileSlice, ...]:
    bases: dict[str, BaseFile | None] = {}
    logs: list[LogFile] = []
    for file in files:
        if isinstance(file, LogFile):
            if timeline.is_committed(file.instant) or file.instant == compaction:
                logs.append(file)
        elif isinstance(file, BaseFile) and timeline.is_committed(file.instant):
            rival = bases.get(file.instant)
            bases[file.instant] = _committed_twin(timeline, file, rival) if rival else file
    if compaction:
        bases[compaction] = None
    if len(logs) > 1:
        logs.sort(key=attrgetter("order"))
    placed: dict[tuple[str, bool], list[LogFile]] = {}
    for log in logs:
        base_instant = log.instant
        if timeline.layout.logs_name_their_commit:
            # Hudi puts a log whose completion is unknown on the newest slice.
            completion = completions.get(log.instant)
            earlier = [instant for instant in bases if completion is None or instant <= completion]
            base_instant = max(earlier) if earlier else log.instant
        bases.setdefault(base_instant, None)
        placed.setdefault((base_instant, log.is_cdc), []).append(log)
    slices = [
        FileSlice(*key, time, bases[time], tuple(placed.get((time, False), ())), tuple(placed.get((time, True), ())))
        for time in sorted(bases)
    ]
    return tuple(slices)


def _committed_twin(timeline: Timeline, one: BaseFile, other: BaseFile) -> BaseFile:
    """Two attempts left a base file for one instant. The commit says which counts; without it, the larger."""
    commit = timeline.commit_at(one.instant)
    named = {stat.path for stat in timeline.commit_metadata(commit).stats} if commit else set()
    return max(one, other, key=lambda file: (file.path in named, file.size))
