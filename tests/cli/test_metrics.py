"""The exporter's jobs, called in turn."""

import os
from http.server import ThreadingHTTPServer

from laketender.cli.commands import metrics
from tests.support.command_line import run


def test_a_file_that_is_rewritten_within_one_clock_tick_is_read_again(here, monkeypatch):
    file, jobs = here / "laketender.yaml", []
    monkeypatch.setattr(metrics, "_repeat", lambda work, seconds: jobs.append(work))
    monkeypatch.setattr(ThreadingHTTPServer, "serve_forever", lambda server: None)
    file.write_text("tables: {orders: orders}")
    run("metrics --port 0")
    reload, exporter = jobs[0], jobs[1].__self__

    for text in ("", "tables: {trips: trips}"):
        file.write_text(text)
        os.utime(file, (1, 1))
        reload()

    assert list(exporter.config.tables) == ["trips"]
