"""How much history the cleaner keeps."""

from dataclasses import dataclass
from enum import StrEnum

from laketender.settings import read_choices, require_at_least, setting


class Keep(StrEnum):
    COMMITS = "keep_latest_commits"
    VERSIONS = "keep_latest_file_versions"
    HOURS = "keep_latest_by_hours"


def _spellings(key: str) -> tuple[str, str]:
    """Hudi 1.0 renamed these keys."""
    return f"hoodie.clean.{key}", f"hoodie.cleaner.{key}"


@dataclass(frozen=True)
class CleanPolicy:
    policy: Keep = setting(Keep.COMMITS, "Which of the three `retain_` settings applies.", *_spellings("policy"))
    retain_commits: int = setting(20, "The newest commits that stay readable.", *_spellings("commits.retained"))
    retain_versions: int = setting(
        3, "The newest slices of each file group that are kept.", *_spellings("fileversions.retained")
    )
    retain_hours: float = setting(24.0, "Commits of this many hours stay readable.", *_spellings("hours.retained"))
    min_age_minutes: float = setting(
        0.0, "Under any policy, a slice is kept this long after it was superseded. Set it above your longest query."
    )
    max_files: int = setting(10_000, "Files in one plan. A larger clean is a row of plans.")
    incremental: bool = setting(
        True,
        "List only the partitions where commits have superseded something since the last clean.",
        "hoodie.clean.incremental.enabled",
        "hoodie.cleaner.incremental.mode",
    )
    trigger_commits: int = setting(
        1,
        "Commits since the last clean that make the next one due; at 1, it is due whenever a file can go.",
        "hoodie.clean.trigger.max.commits",
        "hoodie.clean.max.commits",
    )

    def __post_init__(self) -> None:
        read_choices(self, policy=Keep)
        require_at_least(1, self, "retain_commits", "retain_versions", "max_files", "trigger_commits")
        require_at_least(0, self, "retain_hours", "min_age_minutes")
