"""The services of `docker-compose.yml` as plain processes on 127.0.0.1, each in a folder of its own.

Only addresses and paths are changed. PostgreSQL is the `postgres` fixture's, since its image runs no command of ours.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.servers import free_port, listens, need
from tests.support.waiting import wait_for

PROJECT = Path(__file__).parents[2]
PORTS = {"redis": 6379, "minio": 9000, "dagster": 3000, "metrics": 9464, "prometheus": 9090}


def compose_config(password):
    need(shutil.which("docker-compose"), "conda-forge's docker-compose")
    command = ["docker-compose", "--env-file", os.devnull, "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"], "LAKETENDER_PASSWORD": password}
    return subprocess.run(command, cwd=PROJECT, env=environment, capture_output=True, text=True)


class Stack:
    def __init__(self, folder, postgres):
        self.folder, self.password = folder, uuid.uuid4().hex
        self.services = json.loads(compose_config(self.password).stdout)["services"]
        self.ports = {service: free_port() for service in PORTS}
        self.processes = {}
        self._postgres = postgres.partition("@")[2]

    def environment(self, service):
        given = self.services[service].get("environment", {})
        return {name: self._local(value) for name, value in given.items() if value is not None}

    def start(self, service, name=None, arguments=None, files=None):
        """`arguments` replace the file's command, and `files` maps a mount's target to other text."""
        described, home = self.services[service], self.folder / (name or service)
        (home / "data").mkdir(parents=True, exist_ok=True)
        mounts = described.get("volumes", ())
        for mount in (mount for mount in mounts if mount["type"] == "bind"):
            self._mount(Path(mount["source"]), home / mount["target"][1:], (files or {}).get(mount["target"]))
        words = arguments or [*(described["entrypoint"] or ()), *(described["command"] or ())]
        if words[0].startswith("--"):
            words = [service, *words]
        words = [re.sub(r"(?<![\w/])/(?=data|etc|prometheus)", f"{home}/", self._local(word)) for word in words]
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        need(shutil.which(words[0], path=path), words[0])
        environment = {**os.environ, "PATH": path, **self.environment(service)}
        if service == "minio":
            environment["HOME"] = str(home)
        with (home / "output.log").open("w") as log:
            process = subprocess.Popen(
                words, cwd=home / "data", env=environment, stdout=log, stderr=log, start_new_session=True
            )
        self.processes[home.name] = process
        return process

    def is_up(self, service):
        return listens(self.ports[service])

    def check(self):
        for name, process in self.processes.items():
            assert process.poll() is None, f"{name} stopped:\n{(self.folder / name / 'output.log').read_text()}"

    def kill(self, name):
        """With all its processes and no warning, as when a machine is lost."""
        process = self.processes.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def assert_password_is_kept(self, instance):
        """Out of every log and settings file, and out of what Dagster stores and shows."""
        shown = [instance.info_str(), instance.get_ref(), instance.get_runs()]
        for run in instance.get_runs():
            shown += [instance.all_logs(run.run_id), instance.get_job_snapshot(run.job_snapshot_id)]
        assert self.password not in repr(shown)
        files = [*self.folder.rglob("*.log"), *self.folder.rglob("*.yaml")]
        assert [file for file in files if self.password.encode() in file.read_bytes()] == []

    def _mount(self, source, target, text):
        for file in source.rglob("*") if source.is_dir() else [source]:
            copy = target / file.relative_to(source)
            if file.is_file():
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text(text or self._local(file.read_text()))

    def _local(self, text):
        text = text.replace("postgres:5432/postgres", self._postgres).replace("://laketender:", "://test:")
        for service, port in PORTS.items():
            text = re.sub(rf"\b({service}|0\.0\.0\.0):{port}\b", f"127.0.0.1:{self.ports[service]}", text)
            text = str(self.ports[service]) if text == str(port) else text
        return text.replace("0.0.0.0", "127.0.0.1")


@pytest.fixture
def stack(tmp_path, postgres):
    """With Redis and MinIO started."""
    stack = Stack(tmp_path, postgres)
    try:
        for service in ("redis", "minio"):
            stack.start(service)
        wait_for(lambda: stack.is_up("redis") and stack.is_up("minio"), stack.check)
        yield stack
    finally:
        for name in reversed(list(stack.processes)):
            stack.kill(name)
