import sys

import pytest

from laketender.errors import LaketenderError, UsageError
from laketender_orchestration.commands import up, worker
from tests.support.servers import free_port

POSTGRES = "state: postgresql://user:hunter2@127.0.0.1:1/db"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "laketender.yaml").write_text(POSTGRES)
    return tmp_path / "laketender.yaml"


def test_a_worker_names_the_queues_and_needs_a_broker(file, monkeypatch):
    monkeypatch.delenv("LAKETENDER_BROKER", raising=False)

    with pytest.raises(UsageError, match=r"no queue 'compact'.*compaction_plan, compaction"):
        worker(["compact"], file)
    with pytest.raises(UsageError, match="LAKETENDER_BROKER is not set"):
        worker(None, file)


def test_a_broker_needs_postgresql(file, monkeypatch):
    file.write_text("tables: {}")
    monkeypatch.setenv("LAKETENDER_BROKER", "redis://127.0.0.1:1")

    with pytest.raises(UsageError, match="state: postgresql://"):
        up(file)


def test_a_broker_names_its_extra(file, monkeypatch):
    monkeypatch.setenv("LAKETENDER_BROKER", "redis://127.0.0.1:1")
    monkeypatch.setitem(sys.modules, "dagster_celery", None)

    for command in (up, worker):
        with pytest.raises(UsageError, match=r"laketender\[celery\]"):
            command(config_path=file)


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("redis://:hunter2@127.0.0.1:{port}/0", "cannot be used.*refused"),
        ("redis://:hunter2/x@127.0.0.1:{port}/0", "Percent-encode"),
        ("redis://user:hunter2#@127.0.0.1:{port}/0", "Percent-encode"),
        ("amqp://user:hunter2@127.0.0.1:{port}", "not a Redis URL"),
    ],
)
def test_a_broker_that_cannot_be_used_is_explained_without_its_password(file, monkeypatch, url, words):
    monkeypatch.setenv("LAKETENDER_BROKER", url.format(port=free_port()))

    with pytest.raises(LaketenderError, match=words) as raised:
        worker(None, file)
    assert "hunter2" not in str(raised.value)
