import signal
import subprocess
import sys

import pytest

STEP = """
import functools, time
from laketender_assets import limits

limits.HEADROOM_MB = 0
with limits.limits(32, {minutes}, functools.partial(print, flush=True)):
    {work}
held = b"x" * (64 << 20)
time.sleep(0.6)
"""


def step(minutes, work):
    script = STEP.format(minutes=minutes, work=work)
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("minutes", "work", "words"),
    [
        (10, "held = b'x' * (64 << 20); time.sleep(600)", "memory_mb is 32"),
        (0.001, "time.sleep(600)", "timeout_minutes is 0.001"),
    ],
)
def test_a_step_past_a_limit_says_so_and_is_killed(minutes, work, words):
    ended = step(minutes, work)

    assert ended.returncode == -signal.SIGKILL
    assert words in ended.stdout


def test_the_limits_end_with_the_step():
    assert step(10, "pass").returncode == 0
