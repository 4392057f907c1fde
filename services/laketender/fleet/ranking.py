"""Which table needs tending most."""

from collections.abc import Mapping

from laketender.config.alerts import AlertSettings
from laketender.outcome import Figure

DAY = 86_400
_ALERTS = AlertSettings()
LIMITS: Mapping[str, float] = {
    "worst_ratio": _ALERTS.worst_ratio,
    "oldest_plan_age_seconds": _ALERTS.plan_days * DAY,
    "oldest_write_age_seconds": _ALERTS.write_hours * 3600,
    "unreadable_plans": 1,
    # On table version 6 the writer fails at 1,000.
    "metadata_delta_commits": _ALERTS.metadata_delta_commits,
    "active_instants": _ALERTS.active_instants,
    "metadata_instants": 1000,
    "lock_age_seconds": 3600,
}
"""The figures at which someone should look at a table. Where an alert watches one, it is that alert's default."""


def strain(figures: Mapping[str, Figure]) -> dict[str, float]:
    """How near each figure is to its limit: 1 is at the limit."""
    return {name: float(figures.get(name) or 0) / limit for name, limit in LIMITS.items()}


def need(figures: Mapping[str, Figure]) -> float:
    """Higher is more urgent; from 1 on, a figure has reached its limit."""
    return max(strain(figures).values())
