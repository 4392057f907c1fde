import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from laketender.formats import limits
from tests.fuzz.bombs import CASES

PROJECT = Path(__file__).parents[2]


@pytest.mark.slow
def test_under_a_memory_cap_each_bomb_gets_a_clear_error_and_each_large_file_is_read():
    # Arrow's own allocator reserves address space ahead, which would not count against the cap.
    environment = {**os.environ, "ARROW_DEFAULT_MEMORY_POOL": "system"}
    command = [sys.executable, "-m", "tests.fuzz.bombs"]
    ended = subprocess.run(command, cwd=PROJECT, env=environment, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr[-3000:]
    errors = dict(map(json.loads, ended.stdout.splitlines()))
    assert {name: bool(error) for name, error in errors.items()} == {
        name: not name.startswith("sound") for name in CASES
    }
    assert all(len(error) < 700 for error in errors.values() if error)
    assert "limit is 1,073,741,824" in errors["hfile: a block that says it is huge"]


def test_the_manual_states_every_limit():
    page = (PROJECT / "docs/limits.md").read_text(encoding="utf-8")
    stated = {}
    for name, number, unit in re.findall(r"\| `([A-Z_]+)` \| ([\d,]+)(?: (MiB|GiB))?", page):
        stated[name] = int(number.replace(",", "")) << {"MiB": 20, "GiB": 30, "": 0}[unit]
    assert stated == {name: value for name, value in vars(limits).items() if re.fullmatch("[A-Z][A-Z_]+", name)}
