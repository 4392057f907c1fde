"""Counting what a run asks of an object store."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from laketender.outcome import Done, Outcome


@dataclass
class Usage:
    requests: int = 0
    """Retries included."""
    read_bytes: int = 0
    written_bytes: int = 0


def metered(usage: Usage | None, service: Callable[[], Outcome]) -> Outcome:
    """Run a service, adding what it cost to its figures."""
    if usage is None:
        return service()
    before, outcome = asdict(usage), service()
    cost = {f"storage_{name}": count - before[name] for name, count in asdict(usage).items()}
    return replace(outcome, figures={**outcome.figures, **cost}) if isinstance(outcome, Done) else outcome
