"""Times Hudi 1.2.0 and Laketender on twin copies of the flagship table, and has Hudi check that the rows are equal.

    python -m benchmarks.against_hudi CACHE [--rows N] [--case NAME]... [--chart FILE]

Hudi gets two cores and a warm JVM. Laketender is timed as a whole process, start-up included. Both use gzip and keep
the same indexes. Each side first does each kind of work untimed, which warms the JVM and compiles our kernels.
For a fair wall time on a larger machine, run it under `taskset -c 0,1`.
"""

import argparse
import os
import pickle
import tempfile
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks import chart, flagship
from benchmarks.bench import Bench
from benchmarks.cases import rows, services, surroundings
from benchmarks.cases.other_formats import other_formats
from tests.support.spark_server import S3_JARS, jar, start_spark

CASES = {
    "partial": services.PARTIAL,
    "dagster": surroundings.through_dagster,
    "minio": surroundings.on_minio,
    "merge": rows.merging,
    "lookup": rows.lookups,
    "scan": rows.scans,
    "other-formats": other_formats,
    "whole-rows": services.WHOLE_ROWS,
    "deletes": services.DELETES,
    "all-changed": services.ALL_CHANGED,
    "pack": services.PACK,
    "sort": services.SORT,
    "splices": services.splice_rounds,
}


def report(comparison):
    table = Table("", comparison.rival, "Laketender", "Ratio", "Target", title=comparison.title)
    for figure in comparison.figures:
        verdict = figure.target and f"{figure.target:.3g}, {'met' if figure.ratio >= figure.target else 'MISSED'}"
        table.add_row(figure.name, f"{figure.theirs:,.2f}", f"{figure.ours:,.3f}", f"{figure.ratio:.2f}", verdict)
    Console(markup=False, highlight=False).print(table, comparison.note)


def run(names, tables, results):
    """Each case's result is kept in `results` until it runs again, so that the chart can show them all."""
    bench = Bench(tables, Path())
    for name in names:
        with tempfile.TemporaryDirectory(dir=tables.cache, prefix="twins-") as folder:
            bench.scratch = Path(folder)
            comparisons = list(CASES[name](bench))
        (results / name).write_bytes(pickle.dumps(comparisons))
        for comparison in comparisons:
            report(comparison)
    print(f"{tables.rows:,} rows on {len(os.sched_getaffinity(0))} cores. Both sides' rows were equal in every case.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cache", type=Path, help="a folder that keeps the tables and results between runs")
    parser.add_argument("--rows", type=int, default=flagship.ROWS)
    parser.add_argument("--case", choices=CASES, action="append", help="by default, all")
    parser.add_argument("--chart", type=Path, help="draw the newest result of every case into this SVG or PNG file")
    arguments = parser.parse_args()
    if arguments.rows < 1000:
        parser.error("--rows must be at least 1000")
    cache = arguments.cache.resolve()
    (results := cache / f"results-{arguments.rows}").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="spark-") as scratch:
        spark = start_spark(flagship.RELEASE, scratch, extra_jars=map(jar, S3_JARS))
        try:
            run(arguments.case or CASES, flagship.Tables(spark, cache, arguments.rows), results)
        finally:
            spark.stop()
    if arguments.chart:
        chart.draw([one for file in results.iterdir() for one in pickle.loads(file.read_bytes())], arguments.chart)


if __name__ == "__main__":
    main()
