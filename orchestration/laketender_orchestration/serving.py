"""`laketender up`: serve until told to stop."""

import json
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from laketender.config.loading import find_config
from laketender.errors import UsageError
from laketender_orchestration.deployment import Address, deployed
from laketender_orchestration.instance import home_of


def serve(path: Path | None, ui: Address, as_json: bool) -> None:
    config = find_config(path)
    if config.path is None:
        raise UsageError("There is no laketender.yaml here. `laketender init URI` writes one, or give --config.")
    with until_stopped(), deployed(config, ui) as deployment:
        logs, count = home_of(config) / "logs", len(config.tables)
        words = f"Tending {count} table{'s' * (count != 1)} of {config.path}.\nUI: {ui}\nLogs: {logs}\nCtrl-C stops it."
        print(json.dumps({"url": str(ui), "tables": count, "logs": str(logs)}) if as_json else words, flush=True)
        while True:
            deployment.check()
            time.sleep(1)


@contextmanager
def until_stopped() -> Iterator[None]:
    """Ctrl-C, or the signal that a service manager sends, ends the block quietly."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGTERM, before)
