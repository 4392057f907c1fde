"""What can go wrong. A message says what happened and what to do; the caller adds the table's name."""

USE_SPARK = "For its upkeep, set `engine: spark` for the table; for anything else, use Hudi."
"""The way out of a refusal, where Hudi's own procedures can do the work."""


class LaketenderError(Exception):
    """The base of every error that Laketender raises on purpose."""


class UsageError(LaketenderError):
    """An argument, a setting or an input is wrong. Nothing was written."""


class NotATableError(UsageError):
    """The path holds no Hudi table."""


class BlockedError(LaketenderError):
    """Something else must end or be settled first."""

    def __init__(self, message: str, blocker: str = "") -> None:
        super().__init__(message)
        self.blocker = blocker


class RefusedError(BlockedError):
    """The table uses a feature that is not served natively; `blocker` names it. Nothing was written."""


class DamagedError(LaketenderError):
    """Stored bytes are not what their format, or the commit that wrote them, says."""


class StorageError(LaketenderError):
    """The store refused or failed a request."""


class CommitFailedError(LaketenderError):
    """The action certainly did not complete, and readers see none of it."""


class ConflictError(CommitFailedError):
    """Another action touched the same file groups first."""


class CommitUnknownError(LaketenderError):
    """The store did not say whether the action completed. The timeline does, once it can be read."""
