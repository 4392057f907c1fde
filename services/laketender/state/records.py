"""What the store gives back. Times are seconds since the epoch."""

from collections.abc import Mapping
from dataclasses import dataclass

from laketender.outcome import Figure


@dataclass(frozen=True)
class Sample:
    at: float
    figures: Mapping[str, Figure]


@dataclass(frozen=True)
class RunRecord:
    table: str
    service: str
    outcome: str
    message: str
    instant: str | None
    blocker: str | None
    figures: Mapping[str, Figure]
    began: float
    ended: float
    run_id: str | None


@dataclass(frozen=True)
class BackOff:
    attempts: int
    """Since it was last cleared."""
    until: float


@dataclass(frozen=True)
class Probe:
    mark: str
    """What the sensor saw, so that it can tell when nothing has changed."""
    at: float


@dataclass(frozen=True)
class Pause:
    table: str
    service: str | None
    """None pauses every service."""
    reason: str
    since: float
    until: float

    def covers(self, table: str, service: str) -> bool:
        return self.table == table and self.service in (None, service)
