"""What every lock provider offers, and its settings."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from laketender.settings import require_at_least, setting


class Provider(StrEnum):
    NONE = "none"
    FILESYSTEM = "filesystem"


@dataclass(frozen=True)
class LockSettings:
    provider: Provider = setting(
        Provider.FILESYSTEM, "The writer's lock provider. `none` states that no writer runs at the same time."
    )
    wait_seconds: float = setting(60.0, "How long to wait for the lock before giving up.")
    clock_skew_ms: int = setting(200, "How far the clocks of the machines that share the lock may differ.")
    filesystem_path: str | None = setting(
        None, "The folder of the file `lock`; by default `.hoodie`.", "hoodie.write.lock.filesystem.path"
    )
    filesystem_expire_minutes: int = setting(
        0, "The age at which a lock file counts as abandoned; 0 is never.", "hoodie.write.lock.filesystem.expire"
    )

    def __post_init__(self) -> None:
        require_at_least(0, self, "wait_seconds", "clock_skew_ms", "filesystem_expire_minutes")


@dataclass(frozen=True)
class Holder:
    name: str
    age_seconds: float | None

    def __str__(self) -> str:
        return self.name if self.age_seconds is None else f"{self.name}, {self.age_seconds:.0f} s old"


class Lock(Protocol):
    """One process's handle on a lock. It renews its own lease while it holds it."""

    def try_acquire(self) -> bool: ...

    def is_held(self) -> bool:
        """Ask the provider whether we still hold it."""

    def release(self) -> None: ...

    def holder(self) -> Holder | None: ...
