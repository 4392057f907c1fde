"""The sensor that watches every table: one listing each, and a fuller look where the timeline has changed."""

import math
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import dagster as dg

from laketender.config.model import TableConfig
from laketender.health.measure import measure
from laketender.outcome import Figure
from laketender.state.records import Sample
from laketender.state.store import StateStore
from laketender_assets.resources import Fleet
from laketender_assets.stages import HUDI_TABLE, TABLES
from laketender_assets.step import known
from laketender_orchestration.probing import probe_tables

HEALTH = "table_health"
SAMPLE_SECONDS = 600
"""Ages grow while nothing happens, so even an idle table is measured this often."""
HISTORY_DAYS = 30
# What a tick can afford: Dagster takes about 4 ms for a partition and 30 ms for an event.
NEW_PARTITIONS, OBSERVATIONS = 2000, 200


@dataclass(frozen=True)
class Sighting:
    mark: str
    """Changes whenever the timeline does."""
    figures: Mapping[str, Figure] | None


def health_sensor(fleet: Fleet, interval_seconds: int) -> dg.SensorDefinition:
    @dg.sensor(
        name=HEALTH,
        description="Keeps a partition for each table in laketender.yaml, and records each table's health.",
        minimum_interval_seconds=interval_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        config, observations = fleet.config(), []
        if config.path is None:
            return dg.SkipReason("There is no laketender.yaml. `laketender init URI` writes one.")
        with StateStore(config.state_url) as store:
            probes, samples, now = store.probes(HEALTH), store.latest_health(), time.time()

            def look(table: str) -> Sighting:
                fresh = table in probes and table in samples and now - samples[table].at < SAMPLE_SECONDS
                return _sighting(config.tables[table], probes[table].mark if fresh else None)

            marks = {}
            for table, found in probe_tables(HEALTH, config.tables, {t: p.at for t, p in probes.items()}, look).items():
                marks[table] = found.mark if isinstance(found, Sighting) else ""
                if not isinstance(found, Sighting):
                    context.log.warning(f"{table}: {found.message}")
                elif found.figures is not None and _is_news(found.figures, samples.get(table), now):
                    store.record_health(table, found.figures)
                    if table not in probes or probes[table].mark != found.mark:
                        observations.append(dg.AssetObservation(HUDI_TABLE, None, known(found.figures), table))
            store.save_probes(HEALTH, marks)
            if context.cursor != (today := str(int(now // 86400))):
                store.prune(now - HISTORY_DAYS * 86400)
        return dg.SensorResult(
            skip_reason=f"Looked at {len(marks)} of {len(config.tables)} tables; {len(observations)} had changed.",
            asset_events=list(observations[:OBSERVATIONS]),
            dynamic_partitions_requests=_partition_changes(context.instance, config.tables),
            cursor=today,
        )

    return sensor


def _sighting(entry: TableConfig, known_mark: str | None) -> Sighting:
    """The mark covers the settings too, since a change in them can make work due."""
    table = entry.open()
    states = [(instant.time, instant.action, instant.state, instant.modified) for instant in table.timeline()]
    mark = f"{zlib.crc32(repr((states, entry)).encode()):08x}"
    return Sighting(mark, None if mark == known_mark else measure(table).figures())


def _is_news(figures: Mapping[str, Figure], last: Sample | None, now: float) -> bool:
    """A busy table changes at every tick, and a sample for each would swamp the history."""
    if last is None or now - last.at >= SAMPLE_SECONDS:
        return True
    ratio, before = (float(one.get("worst_ratio") or 0) for one in (figures, last.figures))
    same_plans = figures.get("oldest_plan") == last.figures.get("oldest_plan")
    return not (same_plans and math.isclose(ratio, before, rel_tol=0.05, abs_tol=0.03))


def _partition_changes(
    instance: dg.DagsterInstance, tables: Mapping[str, TableConfig]
) -> list[dg.AddDynamicPartitionsRequest | dg.DeleteDynamicPartitionsRequest]:
    known = set(instance.get_dynamic_partitions(str(TABLES.name)))
    added, gone = [table for table in tables if table not in known], sorted(known - set(tables))
    return [
        *([TABLES.build_add_request(added[:NEW_PARTITIONS])] if added else []),
        *([TABLES.build_delete_request(gone[:NEW_PARTITIONS])] if gone else []),
    ]
