"""What the timeline alone says of a clean: whether one is due, up to which commit, and where to look."""

from collections.abc import Collection

from laketender.cleaning.policy import CleanPolicy, Keep
from laketender.outcome import NothingDue
from laketender.retention.obsolete import nth_newest_commit, partitions_superseded_by
from laketender.retention.progress import cleaning_progress
from laketender.settings import Run
from laketender.table.clean_records import last_clean
from laketender.table.instant import Action
from laketender.table.timeline import Timeline


def retention_boundary(timeline: Timeline, policy: CleanPolicy, now: float) -> str | None:
    """The earliest commit that the policy and the minimum age retain. Cleaning by versions has none."""
    boundary = None
    if policy.policy is Keep.COMMITS:
        boundary = nth_newest_commit(timeline, policy.retain_commits)
    elif policy.policy is Keep.HOURS:
        cutoff = now - 3600 * policy.retain_hours
        boundary = next((commit.time for commit in timeline.commits if commit.began >= cutoff), None)
    young = [commit.time for commit in timeline.commits if is_too_young(commit.modified, policy, now)]
    return min([boundary, *young]) if boundary else None


def is_too_young(moment: float, policy: CleanPolicy, now: float) -> bool:
    return policy.min_age_minutes > 0 and now - moment < 60 * policy.min_age_minutes


def not_due(timeline: Timeline, policy: CleanPolicy, run: Run, now: float) -> NothingDue | None:
    if not timeline.commits:
        return NothingDue("The table has no commits yet.")
    if policy.policy is Keep.COMMITS and len(timeline.commits) <= policy.retain_commits:
        return NothingDue(
            f"The timeline has {len(timeline.commits)} commits, and {policy.retain_commits} are retained."
        )
    if policy.policy is Keep.HOURS and retention_boundary(timeline, policy, now) is None:
        return NothingDue(f"No commit is under {policy.retain_hours:g} hours old; cleaning goes on after the next.")
    if policy.trigger_commits > 1 and not run.by_hand:
        clean = last_clean(timeline)
        since = sum(clean is None or commit.time > clean.last_commit for commit in timeline.commits)
        if since < policy.trigger_commits:
            return NothingDue(f"{since} of {policy.trigger_commits} commits since the last clean.")
    return None


def partitions_to_list(timeline: Timeline, policy: CleanPolicy, run: Run, now: float) -> Collection[str] | None:
    """None is all of them."""
    if run.partitions is not None:
        return run.partitions
    boundary, clean = retention_boundary(timeline, policy, now), last_clean(timeline)
    # Some of Hudi's cleaners pass over partitions and still move their boundary.
    distrusted = run.by_hand and clean is not None and clean.resume_from is None
    if boundary is None or distrusted or not policy.incremental or (progress := cleaning_progress(timeline)) is None:
        return None
    return {
        partition
        for commit in timeline.commits
        # Archival waits for the last file of a replaced group, so those are looked for as long as it waits.
        if commit.time < boundary and (commit.time >= progress or commit.action.completes_as is Action.REPLACE_COMMIT)
        for partition in partitions_superseded_by(timeline, commit)
    }
