"""The fleet's figures for Prometheus. A scrape reads only the state store, so it costs no request to any table."""

import time
from collections.abc import Iterator
from dataclasses import fields

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from laketender.config.model import Config
from laketender.config.services import Service
from laketender.fleet.ranking import need
from laketender.fleet.survey import survey
from laketender.health.model import Health
from laketender.state.store import StateStore

_FIGURES = [field for field in fields(Health) if field.type != str | None]
_OUTCOMES = ("done", "nothing_due", "blocked", "failed")


class FleetCollector(Collector):
    def __init__(self, config: Config, state: StateStore) -> None:
        self._config, self._state = config, state
        self._unreadable: frozenset[str] = frozenset()

    def refresh(self, max_age_seconds: float, sample_lookups: bool = False) -> None:
        """Measure the tables that nothing else has measured lately."""
        samples, since = self._state.latest_health(), time.time() - max_age_seconds
        fresh = {name for name, sample in samples.items() if sample.at > since}
        stale = {name: entry.open for name, entry in self._config.tables.items() if name not in fresh}
        readings = survey(stale, sample_lookups=sample_lookups)
        for reading in readings:
            if reading.health:
                self._state.record_health(reading.table, reading.health.figures())
        self._unreadable = frozenset(reading.table for reading in readings if reading.error)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield from self._health()
        yield from self._services()

    def _health(self) -> Iterator[GaugeMetricFamily]:
        readable = _gauge("readable", "Whether the table could be measured.")
        measured = _gauge("measured_timestamp_seconds", "When the table's figures were taken.")
        needs = _gauge("need", "How near the table is to a limit; from 1 on, someone should look at it.")
        figures = {field.name: _gauge(field.name, field.metadata["help"]) for field in _FIGURES}
        samples = self._state.latest_health()
        for table in self._config.tables:
            readable.add_metric([table], table in samples and table not in self._unreadable)
            if sample := samples.get(table):
                measured.add_metric([table], sample.at)
                needs.add_metric([table], need(sample.figures))
                for name, gauge in figures.items():
                    if isinstance(value := sample.figures.get(name), int | float):
                        gauge.add_metric([table], value)
        yield from (readable, measured, needs, *figures.values())

    def _services(self) -> Iterator[GaugeMetricFamily]:
        enabled = _gauge("service_enabled", "Whether sensors and schedules run the service.", "service")
        paused = _gauge("paused_since_timestamp_seconds", "When a pause that still lasts began.", "service")
        ended = _gauge("last_run_timestamp_seconds", "When the service's newest run ended.", "service")
        outcome = _gauge("last_run_outcome", "1 for the way in which that run ended.", "service", "outcome")
        for table, entry in self._config.tables.items():
            for service in Service:
                enabled.add_metric([table, service], entry.service(service).enabled)
        for pause in (one for one in self._state.pauses() if one.table in self._config.tables):
            paused.add_metric([pause.table, pause.service or "all"], pause.since)
        for run in (one for one in self._state.latest_runs() if one.table in self._config.tables):
            ended.add_metric([run.table, run.service], run.ended)
            for name in _OUTCOMES:
                outcome.add_metric([run.table, run.service, name], run.outcome == name)
        yield from (enabled, paused, ended, outcome)


def _gauge(name: str, help: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"laketender_{name}", help, labels=["table", *labels])
