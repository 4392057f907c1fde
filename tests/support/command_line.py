"""The `laketender` command, run in this process from an empty folder."""

import json
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from typer.testing import CliRunner

from laketender.cli.main import build_app

COMMAND = [sys.executable, "-c", "from laketender.cli.main import main; main()"]
"""For the tests that need a process of its own."""


@dataclass(frozen=True)
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run(*words, status=0):
    """One word is a whole command line, split as a shell would. `status` is asserted, unless it is None."""
    words = shlex.split(words[0]) if len(words) == 1 else [str(word) for word in words]
    ended = CliRunner().invoke(build_app(words[:1]), words, catch_exceptions=False, prog_name="laketender")
    assert status in (None, ended.exit_code), ended.output
    return Result(ended.exit_code, ended.stdout, ended.stderr)


def configure(text, file=Path("laketender.yaml")):
    """In one step, since a daemon or an exporter may be reading the file."""
    draft = file.with_suffix(".draft")
    draft.write_text(text, encoding="utf-8")
    draft.replace(file)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("LAKETENDER_CONFIG", "LAKETENDER_DEBUG", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path
