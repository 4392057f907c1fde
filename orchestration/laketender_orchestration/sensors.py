"""A sensor for each trigger. It asks which tables are due, and requests runs for the most urgent."""

import time
from collections.abc import Mapping

import dagster as dg

from laketender.config.model import Config
from laketender.fleet.ranking import need
from laketender.outcome import Blocked, NothingDue, Outcome
from laketender.state.store import StateStore
from laketender_assets.checks import not_blocked_event
from laketender_assets.resources import Fleet, run_config
from laketender_assets.stages import TABLES, Stage
from laketender_orchestration.health_sensor import HEALTH
from laketender_orchestration.jobs import JOB_OF
from laketender_orchestration.probing import probe_tables
from laketender_orchestration.runs import is_running, served, settle_last_run
from laketender_orchestration.triggers import TRIGGERS, NotYet, Trigger

RECHECK_SECONDS = 300
"""Time alone can make work due, so even a table that has not changed is asked again after this."""
# What a tick can afford: Dagster takes about 0.3 s for a run request and 30 ms for a check's result.
REQUESTS, REPORTS = 25, 100


def service_sensors(fleet: Fleet, interval_seconds: int) -> list[dg.SensorDefinition]:
    return [_sensor(fleet, trigger, interval_seconds) for trigger in TRIGGERS]


def _sensor(fleet: Fleet, trigger: Trigger, interval_seconds: int) -> dg.SensorDefinition:
    def evaluate(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        config = fleet.config()
        if not config.tables:
            return dg.SkipReason("No tables are listed in laketender.yaml.")
        with StateStore(config.state_url) as store:
            found = _probe(trigger, config, store, context.instance)
            requests = _requests(trigger.stage, found, store, context.instance)
            events = _blocker_changes(trigger.stage, found, store, context.instance)
        context.instance.add_dynamic_partitions(str(TABLES.name), [str(one.partition_key) for one in requests])
        return dg.SensorResult(
            run_requests=requests,
            skip_reason=None if requests else _summary(found),
            asset_events=list(events),
        )

    return dg.SensorDefinition(
        trigger.name,
        evaluation_fn=evaluate,
        description=trigger.description,
        job_name=JOB_OF[trigger.stage].name,
        minimum_interval_seconds=interval_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )


def _probe(trigger: Trigger, config: Config, store: StateStore, instance: dg.DagsterInstance) -> dict[str, Outcome]:
    """An idle or blocked table costs no request to its store until the health sensor sees it change."""
    stage, now = trigger.stage, time.time()
    probes, sightings, back_offs = store.probes(stage.name), store.probes(HEALTH), store.back_offs()
    marks = {table: seen.mark for table, seen in sightings.items() if now - seen.at < RECHECK_SECONDS}

    def wanted(table: str) -> bool:
        last, back_off = probes.get(table), back_offs.get((table, stage.name))
        quiet = last and last.mark and last.mark == marks.get(table) and now - last.at < RECHECK_SECONDS
        waits = back_off and back_off.until > now
        return config.tables[table].service(stage.service).sensor and not quiet and not waits

    found = probe_tables(
        trigger.name,
        served(config, store, stage, filter(wanted, config.tables)),
        {table: probe.at for table, probe in probes.items()},
        lambda table: trigger.rule(stage, config.tables[table], instance),
    )
    idle = {table for table, one in found.items() if _stays_so(one)}
    store.save_probes(stage.name, {table: marks.get(table, "") if table in idle else "" for table in found})
    for table in (table for table in idle if (table, stage.name) in back_offs):
        store.clear_back_off(table, stage.name)
    return found


def _stays_so(outcome: Outcome) -> bool:
    """Until the table changes or `RECHECK_SECONDS` have passed."""
    return isinstance(outcome, NothingDue | Blocked) and not isinstance(outcome, NotYet)


def _requests(
    stage: Stage, found: Mapping[str, Outcome], store: StateStore, instance: dg.DagsterInstance
) -> list[dg.RunRequest]:
    """A probe that failed gets a run as well, so that the failure shows where people look for it."""
    due = [table for table, outcome in found.items() if not isinstance(outcome, NothingDue | Blocked)]
    health, requests = store.latest_health() if due else {}, list[dg.RunRequest]()
    for table in sorted(due, key=lambda table: -need(health[table].figures) if table in health else 0):
        if len(requests) == REQUESTS:
            break
        if is_running(instance, stage, table):
            continue
        last_run = settle_last_run(instance, store, stage, table)
        back_off = store.back_offs().get((table, stage.name))
        if back_off and back_off.until > time.time():
            continue
        # Dagster skips for ever a key that it has seen, even if that run failed.
        key = f"{table}, attempt {back_off.attempts + 1 if back_off else 1}, after run {last_run}"
        requests.append(dg.RunRequest(key, run_config(by_hand=False), partition_key=table))
    return requests


def _blocker_changes(
    stage: Stage, found: Mapping[str, Outcome], store: StateStore, instance: dg.DagsterInstance
) -> list[dg.AssetCheckEvaluation]:
    """A blocker that has come or gone. A plan that one of our own runs is executing is no news."""
    latest = {record.table: record for record in store.latest_runs() if record.service == stage.name} if found else {}
    events = list[dg.AssetCheckEvaluation]()
    for table, outcome in found.items():
        before = latest[table].blocker if table in latest else None
        blocker = outcome.blocker if isinstance(outcome, Blocked) else None
        news = isinstance(outcome, NothingDue | Blocked) and blocker != before
        if news and len(events) < REPORTS and not is_running(instance, stage, table):
            store.record_run(table, stage.name, outcome, time.time())
            events.append(not_blocked_event(stage, table, outcome))
    return events


def _summary(found: Mapping[str, Outcome]) -> str:
    def about(outcome: Outcome) -> str:
        return outcome.message if isinstance(outcome, NothingDue | Blocked) else "due, but running or backing off."

    lines = [f"{table}: {about(outcome)}" for table, outcome in sorted(found.items())]
    more = [f"And {len(lines) - 3} more."] if len(lines) > 3 else []
    return " ".join(lines[:3] + more) or "No table needs a look: each is unchanged, paused, off or backing off."
