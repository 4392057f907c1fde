"""What keeps instants on the active timeline.

Any file older than the first active commit counts as committed, and only an active replace commit hides the groups
that it replaced. Most bounds follow from those two facts.
"""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

from laketender.retention.obsolete import commit_before
from laketender.table.clean_records import clean_plan
from laketender.table.instant import Action
from laketender.table.timeline import Timeline

COMPACTION_TRIGGER = "compaction trigger"


@dataclass(frozen=True)
class Bound:
    """The instant at `time`, and every later one, stays active."""

    time: str
    reason: str
    """A sentence or two: why, and the way out."""
    blocker: str
    _: KW_ONLY
    on_commits_only: bool = False
    """Where cleans and rollbacks are archived by their own count, it does not hold them."""


def own_bounds(timeline: Timeline, delta_commits: int) -> Iterator[Bound]:
    """Those that any table's own timeline gives."""
    for one in timeline:
        if one.action is Action.SAVEPOINT:
            yield Bound(one.time, f"Savepoint {one.time} must keep its commit active.", one.time, on_commits_only=True)
        elif not one.is_completed:
            advice = "Let it finish or, if its job is dead, run `laketender recover`."
            time = commit_before(timeline, one.time) or one.time
            yield Bound(time, f"{str(one).capitalize()} is pending. {advice}", one.time, on_commits_only=True)
    yield from _uncleaned_replacements(timeline)
    yield from _compaction_trigger(timeline, delta_commits)


def data_table_bounds(data: Timeline) -> Iterator[Bound]:
    """For a metadata table. Old cleans and rollbacks do not hold it back."""
    for one in (*data.commits[:1], *data.pending()[:1]):
        yield Bound(one.time, f"The data table's {one} is still active.", one.time)


def metadata_table_bounds(data: Timeline, metadata: Timeline) -> Iterator[Bound]:
    """For a data table. An index's log block stops counting once its instant is archived."""
    advice = "Run `laketender compact-metadata`."
    if not (compacted := metadata.last_compaction):
        yield Bound("", f"The metadata table has not been compacted yet. {advice}", "metadata compaction")
        return
    later = (one.time for one in data.completed() if max(one.time, one.position) >= compacted)
    reason = f"The metadata table was last compacted at {compacted}. {advice}"
    yield Bound(min(later, default=compacted), reason, "metadata compaction")


def _uncleaned_replacements(timeline: Timeline) -> Iterator[Bound]:
    cleans, boundary, reach = timeline.completed(Action.CLEAN), "", ""
    # Files that a pending clean has deleted are still listed in the metadata table.
    if cleans and not timeline.pending(Action.CLEAN):
        clean = clean_plan(timeline, cleans[-1])
        boundary, reach = clean.boundary or cleans[-1].time, clean.reach or ""
    for commit in timeline.completed(Action.REPLACE_COMMIT, Action.CLUSTERING):
        passed = commit.time < boundary or (reach > boundary and commit.time <= reach)
        if not passed and timeline.commit_metadata(commit).replaced_groups:
            yield replaced_files_remain(commit.time)
            return


def replaced_files_remain(time: str) -> Bound:
    reason = f"Only commit {time} hides the file groups that it replaced, until `laketender clean` deletes them."
    return Bound(time, reason, "cleaning", on_commits_only=True)


def _compaction_trigger(timeline: Timeline, count: int) -> Iterator[Bound]:
    compactions = timeline.completed(Action.COMMIT, Action.COMPACTION)[-1:]
    since = compactions[0].time if compactions else ""
    deltas = [one for one in timeline if one.action is Action.DELTA_COMMIT and one.position > since]
    merges_on_read = any(one.action in (Action.DELTA_COMMIT, Action.COMPACTION) for one in timeline)
    if merges_on_read and (kept := deltas[-count:] if len(deltas) >= count else compactions or deltas):
        reason = f"Compaction's trigger counts {count} delta commits from the last compaction."
        yield Bound(kept[0].time, reason, COMPACTION_TRIGGER, on_commits_only=True)
