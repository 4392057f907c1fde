"""Under the real Dagster daemon, the sensors have a copy of the flagship table compacted, by splicing.

python -m benchmarks.daemon CACHE

CACHE is the folder in which `flagship.py` keeps its tables.
"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

import dagster as dg

from benchmarks.flagship import ROWS
from laketender.config.loading import load_config
from laketender.query.snapshot import snapshot
from laketender_orchestration.deployment import deployed

CONFIG = "tables:\n  orders: {path: orders, lock: filesystem}\n"
LIMIT_SECONDS = 900


def statuses(table):
    return snapshot(table, ["order_id", "status", "status_ts"]).read_all().sort_by("order_id")


def compaction_run(deployment):
    """The record of the first compaction run, once it has ended."""
    deadline = time.monotonic() + LIMIT_SECONDS
    while time.monotonic() < deadline:
        deployment.check()
        for record in deployment.instance.get_run_records(dg.RunsFilter(job_name="compaction_job"), ascending=True):
            if record.dagster_run.is_finished:
                return record
        time.sleep(2)
    sys.exit(f"No compaction ended within {LIMIT_SECONDS} s.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cache", type=Path, help="the folder that holds the flagship table `partial`")
    source = parser.parse_args().cache / "partial"
    if not (source / ".hoodie").is_dir():
        parser.error(f"{source} is no Hudi table; `python -m benchmarks.against_hudi` makes it")
    with tempfile.TemporaryDirectory(prefix="daemon-") as folder:
        shutil.copytree(source, f"{folder}/orders")
        Path(folder, "laketender.yaml").write_text(CONFIG)
        config = load_config(f"{folder}/laketender.yaml")
        before = statuses(config.tables["orders"].open())
        with deployed(config, None) as deployment:
            record = compaction_run(deployment)
            if not record.dagster_run.is_success:
                events = deployment.instance.all_logs(record.dagster_run.run_id, dg.DagsterEventType.STEP_FAILURE)
                sys.exit(f"The run failed: {[event.dagster_event.step_failure_data.error for event in events]}")
            event = deployment.instance.get_latest_materialization_event(dg.AssetKey("compaction"))
        unchanged = statuses(config.tables["orders"].open()) == before
    figures = {name: value.value for name, value in event.asset_materialization.metadata.items()}
    for name, value in {**figures, "run_seconds": round(record.end_time - record.start_time, 1)}.items():
        print(f"{name:20} {value}")
    checks = {
        "requested by the sensor": record.dagster_run.tags.get("dagster/sensor_name") == "pending_compaction_lag",
        "every file group spliced": figures.get("spliced_file_groups") == figures.get("file_groups", 0) > 0,
        f"{ROWS:,} rows written": figures.get("rows_out") == ROWS,
        "statuses unchanged": unchanged,
    }
    for name, passed in checks.items():
        print(f"{'ok    ' if passed else 'FAILED'} {name}")
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
