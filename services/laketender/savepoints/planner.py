"""What a savepoint must pin, and whether those files are still there."""

from laketender.errors import BlockedError, UsageError
from laketender.savepoints.horizon import Horizon, horizon_of
from laketender.table.clean_records import cleaned_before
from laketender.table.dialect import Dialect
from laketender.table.files import FileGroup, FileSlice
from laketender.table.instant import Action, Instant
from laketender.table.timeline import WRITES, Timeline
from laketender.table.view import TableView


def commit_to_save(timeline: Timeline, time: str | None) -> Instant:
    """The newest commit, if no time is given."""
    if not timeline.commits:
        raise UsageError("The table has no completed commit to save.")
    commit = timeline.commits[-1] if time is None else timeline.commit_at(time)
    if commit is None:
        raise UsageError(f"{time!r} is not a completed commit on the active timeline; see `laketender timeline`.")
    return commit


def plan_savepoint(view: TableView, commit: Instant, dialect: Dialect) -> dict[str, tuple[str, ...]]:
    """File names by partition: what a restore keeps, and what a query as of the commit reads."""
    timeline = view.timeline
    check_can_save(timeline, commit)
    horizon = horizon_of(timeline, commit, dialect)
    if lost := first_lost_group(view, horizon):
        raise BlockedError(f"Commit {commit.time} cannot be saved: {lost}. Choose a later commit.", commit.time)
    names: dict[str, set[str]] = {partition: set() for partition in view.partitions}
    for group in view.groups.values():
        for file_slice in (*_slices_within(group, horizon), *_slices_within(group, Horizon(commit.time))):
            names[group.partition].update(file.name for file in file_slice.files)
    return {partition: tuple(sorted(files)) for partition, files in names.items()}


def check_can_save(timeline: Timeline, commit: Instant) -> None:
    if (boundary := cleaned_before(timeline)) and commit.time < boundary:
        raise BlockedError(
            f"Commit {commit.time} cannot be saved: the cleaner has kept files only from commit {boundary} on. "
            "Choose that commit or a later one.",
            boundary,
        )
    for earlier in timeline.pending(*WRITES, Action.CLUSTERING):
        if earlier.time < commit.time:
            raise BlockedError(
                f"Commit {commit.time} cannot be saved while the earlier {earlier} is pending, as its files would "
                "not be pinned. Wait for it, or run `laketender recover` if its owner is dead.",
                earlier.time,
            )


def first_lost_group(view: TableView, horizon: Horizon) -> str | None:
    """A phrase on a file group that the table had at the horizon, if its files of that time were cleaned."""
    timeline = view.timeline
    written: dict[tuple[str, str], str] = {}
    for instant in (one for one in timeline.commits if not horizon.undoes(one.time)):
        commit = timeline.commit_metadata(instant)
        written |= {(stat.partition, stat.file_id): stat.path for stat in commit.stats if stat.path}
        for key in commit.replaced_groups:
            written.pop(key, None)
    for key, path in written.items():
        if key not in view.groups or horizon.undoes(view.groups[key].slices[0].base_instant):
            return f"{path} is gone"
    return None


def _slices_within(group: FileGroup, horizon: Horizon) -> list[FileSlice]:
    if group.replaced_by and not horizon.undoes(group.replaced_by):
        return []
    within = [file_slice for file_slice in group.slices if not horizon.undoes(file_slice.base_instant)]
    # Until a compaction completes, its slice stands on the one before.
    return within[-2:] if within and within[-1].base_instant == group.pending_compaction else within[-1:]
