"""How long the active timeline is."""

from dataclasses import dataclass

from laketender.errors import UsageError
from laketender.settings import require_at_least, setting


@dataclass(frozen=True)
class ArchivalPolicy:
    keep_min: int = setting(20, "Commits that archival leaves active.", "hoodie.keep.min.commits")
    keep_max: int = setting(30, "Archival is due with more active commits than this.", "hoodie.keep.max.commits")
    keep_delta_commits: int = setting(
        5, "Delta commits that stay active for compaction's trigger.", "hoodie.compact.inline.max.delta.commits"
    )
    wait_for_cleaner: bool = setting(
        True,
        "Keep a commit active until the files that it superseded are cleaned. "
        "Turn it off if the table is cleaned by file versions, or never.",
    )
    keep_checkpoints: bool = setting(
        True, "Keep each streamer's newest checkpoint active. Turn it off for one run once a streamer is retired."
    )

    def __post_init__(self) -> None:
        require_at_least(1, self, "keep_min", "keep_delta_commits")
        if self.keep_max <= self.keep_min:
            raise UsageError(f"keep_max is {self.keep_max}; it must be above keep_min, which is {self.keep_min}.")
