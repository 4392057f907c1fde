"""What the cases of a run share: Spark, the flagship tables, scratch space, and the form of a result."""

import os
import shutil
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks import flagship
from benchmarks.measure import in_hudi

MB = 1 << 20
HUDI = f"Hudi {flagship.RELEASE}"
CPU, WALL = "CPU, s", "Wall, s"


@dataclass(frozen=True)
class Figure:
    """Less is better."""

    name: str
    theirs: float
    ours: float
    target: float | None = None
    """The least that theirs over ours should be."""

    @property
    def ratio(self):
        return self.theirs / self.ours


@dataclass(frozen=True)
class Comparison:
    title: str
    figures: list[Figure]
    rival: str = HUDI
    note: str = ""


def cost_figures(theirs, ours, cpu=None, wall=None):
    return [
        Figure(CPU, theirs.cpu_seconds, ours.cpu_seconds, cpu),
        Figure(WALL, theirs.wall_seconds, ours.wall_seconds, wall),
        Figure("Peak memory, MB", theirs.peak_bytes / MB, ours.peak_bytes / MB),
    ]


def require_equal(what, ours, theirs):
    if ours != theirs:
        raise RuntimeError(f"{what} differ. Ours: {ours}. Theirs: {theirs}.")


def added_bytes(path, original, pattern="**/*"):
    """The size of the files under `path` that `original` lacks."""
    files = (file for file in Path(path).glob(pattern) if file.is_file())
    return sum(file.stat().st_size for file in files if not (original / file.relative_to(path)).exists())


@dataclass
class Bench:
    tables: flagship.Tables
    scratch: Path
    """Emptied after each case."""
    warm: set[str] = field(default_factory=set)
    kept: dict = field(default_factory=dict)
    """Hudi's costs, for the later cases that compare with the same work."""

    @property
    def spark(self):
        return self.tables.spark

    def twin(self, original):
        """A copy that is on disk already, so that neither side waits for its writing."""
        path = shutil.copytree(original, Path(tempfile.mkdtemp(dir=self.scratch), "table"))
        os.sync()
        return path

    def warm_up(self, kind, work):
        """The first work of its kind in this JVM is not timed."""
        if kind not in self.warm:
            work()
            self.warm.add(kind)

    def sql(self, path, statement):
        """Hudi's cost and rows for a statement, in which `{table}` is the table at `path`."""
        statement = statement.format(table=flagship.attach(self.spark, path))
        return in_hudi(self.spark, lambda: self.spark.sql(statement).collect())

    def settle(self):
        """The JVM goes on compiling and collecting after its work, on the cores that the next side needs."""
        jvm = psutil.Process(self.spark._jvm.java.lang.ProcessHandle.current().pid())
        deadline = time.monotonic() + 30
        while jvm.cpu_percent(0.5) > 10 and time.monotonic() < deadline:
            pass
