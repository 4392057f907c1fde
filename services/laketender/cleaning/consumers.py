"""Warning that the cleaner is gaining on a named consumer. It never waits for one."""

import time
from collections.abc import Mapping
from dataclasses import replace

from laketender.cleaning.policy import CleanPolicy, Keep
from laketender.outcome import Outcome
from laketender.retention.obsolete import partitions_superseded_by
from laketender.table.clean_records import cleaned_before
from laketender.table.table import Table
from laketender.table.timeline import WRITES, Timeline


def consumer_warnings(timeline: Timeline, policy: CleanPolicy, checkpoints: Mapping[str, str]) -> list[str]:
    """One for each consumer that has used up half of the retention. `checkpoints` are positions by name."""
    warnings = []
    for name, position in sorted(checkpoints.items()):
        position = position if position.isdecimal() else ""
        unread = [one for one in timeline.commits if one.action in WRITES and one.position > position]
        if not unread:
            continue
        later = [one for one in timeline.commits if one.time >= unread[0].time]
        if policy.policy is Keep.COMMITS:
            used, kept, unit = float(len(later)), float(policy.retain_commits), "commits"
        elif policy.policy is Keep.HOURS:
            used, kept, unit = (time.time() - unread[0].began) / 3600, policy.retain_hours, "hours"
        else:
            rewrites = sum(bool(partitions_superseded_by(timeline, one)) for one in later[1:])
            used, kept, unit = 1 + rewrites, policy.retain_versions, "file versions"
        if unread[0].time < (cleaned_before(timeline) or ""):
            warnings.append(f"The cleaner has overtaken the consumer {name!r}, which must read the table afresh.")
        elif used > kept / 2:
            warnings.append(
                f"The consumer {name!r} is {used:.0f} {unit} behind, and the cleaner retains {kept:g}. "
                "Run the consumer or retain more, or it will have to read the table afresh."
            )
    return warnings


def with_consumer_warnings(
    outcome: Outcome, table: Table, policy: CleanPolicy, checkpoints: Mapping[str, str]
) -> Outcome:
    """A clean's outcome, for a caller that has the state store."""
    warnings = consumer_warnings(table.timeline(), policy, checkpoints) if checkpoints else []
    return replace(outcome, message=" ".join([outcome.message, *warnings]))
