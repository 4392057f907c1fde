"""Looking at a table and meddling with it, as time, a crash or another job would."""

import os
import time
from pathlib import Path

from laketender.query.snapshot import snapshot
from tests.support.hudi import comparable


def snapshot_rows(table):
    """Every column but the file name, by our own reader."""
    return comparable(snapshot(table).read_all())


def stored(path):
    """Every file's size, by relative path. Equal before and after means that nothing was written."""
    return {str(file.relative_to(path)): file.stat().st_size for file in Path(path).rglob("*") if file.is_file()}


def let_leases_lapse(path):
    """Ten minutes pass for the heartbeats and lock files."""
    hoodie = Path(path, ".hoodie")
    for file in (*hoodie.glob(".heartbeat/*"), *hoodie.glob("lock"), *hoodie.glob(".aux/laketender.lock")):
        os.utime(file, (time.time() - 600,) * 2)


def actions(table):
    return [(str(one.action), one.state.name.lower()) for one in table.timeline()]
