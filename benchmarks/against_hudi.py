"""Times Hudi 1.2.0 and Laketender on twin copies of the flagship table, and has Hudi check that the rows are equal.

    python -m benchmarks.against_hudi CACHE [--rows N] [--case NAME]...

Hudi gets two cores and a warm JVM. Laketender is timed as a whole process, start-up included. Both use gzip and keep
the same indexes. Each side first does the work once untimed, which warms the JVM and compiles our kernels.
For a fair wall time on a larger machine, run it under `taskset -c 0,1`.
"""

import argparse
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks import flagship
from benchmarks.measure import in_hudi, in_laketender
from tests.support.spark_server import start_spark

MB = 1 << 20


@dataclass(frozen=True)
class Case:
    title: str
    recipe: Callable
    procedure: str
    """Hudi's SQL, with `{table}` for the table's name."""
    command: tuple[str, ...]


CASES = {
    "compaction": Case(
        "Compaction, partial logs",
        flagship.partial,
        "call run_compaction(op => 'run', table => '{table}', options => 'hoodie.compact.inline.max.delta.commits=1')",
        ("compact",),
    ),
    "sort": Case(
        "Clustering, sorted by customer_id",
        flagship.partial,
        "call run_clustering(table => '{table}', order => 'customer_id')",
        ("cluster", "--sort-by", "customer_id"),
    ),
}


def twin(original, folder):
    """A copy that is on disk already, so that neither side waits for its writing."""
    path = shutil.copytree(original, Path(tempfile.mkdtemp(dir=folder), "table"))
    os.sync()
    return path


def new_bytes(path, original):
    """The size of the base files that the work added."""
    added = (file for file in path.glob("[!.]*/*.parquet") if not (original / file.relative_to(path)).exists())
    return sum(file.stat().st_size for file in added)


def compare(spark, case, original, folder):
    """Rows of a measure, Hudi's figure and ours; and our outcome."""

    def hudi(path):
        return in_hudi(spark, case.procedure.format(table=flagship.attach(spark, path)))

    def laketender(path):
        return in_laketender(*case.command, path, "--lock", "none")

    # We go first: the JVM goes on compiling and collecting after its work.
    laketender(twin(original, folder))
    ours, outcome = laketender(our_table := twin(original, folder))
    hudi(twin(original, folder))
    theirs = hudi(their_table := twin(original, folder))

    expected = flagship.fingerprint(spark, original)
    checks = {
        "our snapshot": (our_table, "snapshot"),
        "our base files": (our_table, "read_optimized"),
        "Hudi's base files": (their_table, "read_optimized"),
    }
    for what, query in checks.items():
        if (found := flagship.fingerprint(spark, *query)) != expected:
            raise RuntimeError(f"The count and hash of {what} are {found}; those of the table were {expected}.")
    return [
        ("CPU, s", theirs.cpu_seconds, ours.cpu_seconds),
        ("Wall, s", theirs.wall_seconds, ours.wall_seconds),
        ("Peak memory, MB", theirs.peak_bytes / MB, ours.peak_bytes / MB),
        ("New base files, MB", new_bytes(their_table, original) / MB, new_bytes(our_table, original) / MB),
    ], outcome


def report(case, rows, measures, outcome):
    table = Table("", f"Hudi {flagship.RELEASE}", "Laketender", "Hudi / Laketender", title=case.title)
    for name, theirs, ours in measures:
        table.add_row(name, f"{theirs:,.2f}", f"{ours:,.2f}", f"{theirs / ours:.2f}")
    console = Console(markup=False, highlight=False)
    console.print(table)
    console.print(
        f"{rows:,} rows on {len(os.sched_getaffinity(0))} cores. Hudi finds the rows of both tables unchanged."
    )
    console.print(", ".join(f"{name} {value}" for name, value in outcome["figures"].items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cache", type=Path, help="a folder that keeps the tables between runs")
    parser.add_argument("--rows", type=int, default=flagship.ROWS)
    parser.add_argument("--case", choices=CASES, action="append", help="by default, compaction")
    arguments = parser.parse_args()
    if arguments.rows < 1000:
        parser.error("--rows must be at least 1000")
    cache = arguments.cache.resolve()
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="spark-") as scratch:
        spark = start_spark(flagship.RELEASE, scratch)
        try:
            for case in (CASES[name] for name in arguments.case or ["compaction"]):
                original = flagship.cached(spark, cache, case.recipe, arguments.rows)
                with tempfile.TemporaryDirectory(dir=cache, prefix="twins-") as folder:
                    report(case, arguments.rows, *compare(spark, case, original, folder))
        finally:
            spark.stop()


if __name__ == "__main__":
    main()
