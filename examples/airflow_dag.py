"""An Airflow 3 DAG that tends Hudi tables with `laketender.api`, without running Dagster.

Copy it into your DAGs folder, and set the Airflow variable `hudi_tables` to each table's URI and its writer's lock:

    {"s3://lake/orders": "storage"}

Give each writer the options that `laketender writer-config` prints. On table versions 6 and 8, they have it plan the
compactions, which this DAG then executes.
"""

from collections.abc import Callable
from datetime import timedelta

from airflow.sdk import Variable, dag, task, task_group
from airflow.sdk.exceptions import AirflowSkipException

# The order in which they unblock each other.
SERVICES = ("recover", "compact", "clean", "compact_metadata", "archive")


@task
def list_tables() -> list[dict[str, str]]:
    return [{"uri": uri, "lock": lock} for uri, lock in Variable.get("hudi_tables", deserialize_json=True).items()]


# A task that was killed may be run again: the service finishes what is left.
@task(retries=2, retry_delay=timedelta(minutes=3), trigger_rule="none_failed")
def run_service(name: str, entry: dict[str, str]) -> str:
    # Airflow parses this file often, and only a task needs the library.
    from laketender import api

    provider = api.Provider(entry["lock"])
    table = api.Table.open(entry["uri"], api.TableSettings(lock=api.LockSettings(provider)))
    # With no lock there is no writer, to fail or to plan.
    if name == "compact" and provider is not api.Provider.NONE and api.writer_must_plan(table):
        name = "execute_compaction"
    # With no policy given, a service keeps its default thresholds, and does nothing until they are reached.
    service: Callable[[api.Table], api.Outcome] = getattr(api, name)
    outcome = service(table)
    summary = f"{entry['uri']}: {outcome.message}"
    if isinstance(outcome, api.Failed):
        raise api.LaketenderError(summary)
    if isinstance(outcome, api.Blocked):
        raise AirflowSkipException(summary)
    return summary


@task_group
def tend(entry: dict[str, str]) -> None:
    previous = None
    for name in SERVICES:
        current = run_service.override(task_id=name)(name, entry)
        if previous is not None:
            previous >> current
        previous = current


@dag(schedule="*/15 * * * *", catchup=False, max_active_runs=1)
def laketender_upkeep() -> None:
    tend.expand(entry=list_tables())


laketender_upkeep()
