"""Keeping the stored figures fresh where no sensor does, and serving them to Prometheus."""

import socket
import time
from collections.abc import Callable
from dataclasses import replace
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from isal import igzip

from laketender.config.model import Config
from laketender.errors import LaketenderError, UsageError
from laketender.fleet.metrics import OWN_PROBES, Gauge, read_gauges
from laketender.fleet.survey import survey
from laketender.state.store import StateStore

LOOKUP_SECONDS = 3600
_TABLES_AT_ONCE = 200


class Exporter:
    def __init__(self, config: Config, state: StateStore, max_age_seconds: float, sample_lookups: bool) -> None:
        self.config, self._state = config, state
        self._max_age, self._sample_lookups = max_age_seconds, sample_lookups
        self._lookups: dict[str, tuple[float, float | None]] = {}
        """When each table was sampled, and the result. The sensors' figures, which are newer, have none."""

    def refresh(self) -> None:
        """Measure the tables that nothing else has measured lately."""
        tables, samples, now = self.config.tables, self._state.latest_health(), time.time()

        def is_stale(table: str) -> bool:
            unsampled = self._sample_lookups and now - self._lookups.get(table, (0, None))[0] > LOOKUP_SECONDS
            return unsampled or table not in samples or now - samples[table].at > self._max_age

        stale = list(filter(is_stale, tables))
        for start in range(0, len(stale), _TABLES_AT_ONCE):
            batch = {name: tables[name].open for name in stale[start : start + _TABLES_AT_ONCE]}
            readings = survey(batch, sample_lookups=self._sample_lookups)
            for table, health in ((one.table, one.health) for one in readings if one.health):
                self._state.record_health(table, health.figures())
                self._lookups[table] = (time.time(), health.lookup_seconds)
            self._state.save_probes(OWN_PROBES, {one.table: "" for one in readings if one.error})

    def gauges(self) -> list[Gauge]:
        config, lookups = self.config, self._lookups.copy()
        sampled = {(name,): took for name, (_, took) in lookups.items() if took is not None and name in config.tables}
        return [
            replace(gauge, values={**gauge.values, **sampled}) if gauge.name == "lookup_seconds" else gauge
            for gauge in read_gauges(config, self._state, time.time())
        ]


def metrics_server(host: str, port: int, page: Callable[[], str]) -> ThreadingHTTPServer:
    """A scrape fails while the state store does, so that Prometheus sees the exporter as down."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 60

        def do_GET(self) -> None:
            try:
                found = self.path.partition("?")[0] == "/metrics"
                status, text = (HTTPStatus.OK, page()) if found else (HTTPStatus.NOT_FOUND, "See /metrics.\n")
            except LaketenderError as error:
                status, text = HTTPStatus.SERVICE_UNAVAILABLE, f"{error}\n"
            body = text.encode(errors="replace")
            self.send_response(status)
            if "gzip" in self.headers.get("Accept-Encoding", ""):
                body = igzip.compress(body, 1)
                self.send_header("Content-Encoding", "gzip")
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments: object) -> None:
            """A line for each scrape would bury the complaints."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        return Server((host, port), Handler)
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from error
