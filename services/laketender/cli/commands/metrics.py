"""`laketender metrics`."""

import time
from contextlib import suppress
from typing import Annotated

import typer
from prometheus_client import CollectorRegistry, generate_latest, start_http_server

from laketender.cli.options import Fleet, SampleLookups
from laketender.cli.output import complain, print_json
from laketender.errors import StorageError, UsageError
from laketender.fleet.metrics import FleetCollector
from laketender.state.store import StateStore


def metrics(
    fleet: Fleet,
    port: Annotated[int | None, typer.Option(metavar="N", min=0, max=65535, help="Serve /metrics on it.")] = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="To listen on. There is no login.")] = "127.0.0.1",
    max_age: Annotated[
        float, typer.Option(metavar="SECONDS", min=1, help="Measure a table whose stored figures are older.")
    ] = 300,
    sample_lookups: SampleLookups = False,
) -> None:
    """Print the figures of the listed tables in Prometheus's format or, with --port, serve them until stopped.

    What it measures goes into the state store, and so into the charts of `status --html`.
    """
    fleet.require_tables()
    with StateStore(fleet.config.state_url) as state:
        collector, registry = FleetCollector(fleet.config, state), CollectorRegistry()
        registry.register(collector)
        collector.refresh(max_age, sample_lookups)
        if port is not None:
            _listen(registry, host, port)
            with suppress(KeyboardInterrupt):
                _keep_fresh(collector, max_age, sample_lookups)
        elif fleet.as_json:
            samples = (sample for metric in registry.collect() for sample in metric.samples)
            print_json({"metrics": [{"name": one.name, **one.labels, "value": float(one.value)} for one in samples]})
        else:
            print(generate_latest(registry).decode(), end="")


def _listen(registry: CollectorRegistry, host: str, port: int) -> None:
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from error
    complain(f"Serving http://{host}:{server.server_port}/metrics")


def _keep_fresh(collector: FleetCollector, max_age: float, sample_lookups: bool) -> None:
    while True:
        time.sleep(max_age / 4)
        try:
            collector.refresh(max_age, sample_lookups)
        except StorageError as error:
            complain(str(error))
