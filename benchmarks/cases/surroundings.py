"""The compaction of partial logs again: on MinIO, and through Dagster."""

import os
import urllib.request
from unittest.mock import patch

import yaml
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import daemon, flagship
from benchmarks.bench import CPU, MB, WALL, Comparison, Figure, cost_figures, require_equal
from benchmarks.cases.services import PARTIAL, RUN_COMPACTION, base_rows
from benchmarks.measure import in_laketender
from tests.support.servers import Bucket, minio_server

TRAFFIC = {
    "Requests": ("minio_api_requests_total", 1),
    "Read, MB": ("minio_api_requests_traffic_sent_bytes_total", MB),
    "Written, MB": ("minio_api_requests_traffic_received_bytes_total", MB),
}


def _traffic(endpoint):
    """By MinIO's own count, which is the same yardstick for both sides."""
    with urllib.request.urlopen(f"{endpoint}/minio/metrics/v3/api/requests") as page:
        samples = [one for family in text_string_to_metric_families(page.read().decode()) for one in family.samples]
    return [sum(one.value for one in samples if one.name == name) / unit for name, unit in TRAFFIC.values()]


def on_minio(bench):
    original = bench.tables.get(flagship.partial)
    bench.warm_up("compact", lambda: bench.sql(bench.twin(original), RUN_COMPACTION))
    with patch.dict(os.environ, MINIO_PROMETHEUS_AUTH_TYPE="public"), minio_server() as endpoint:
        bucket, config = Bucket.new(endpoint), bench.scratch / "laketender.yaml"
        for key, value in bucket.hadoop_options.items():
            bench.spark._jsc.hadoopConfiguration().set(key, value)
        entry = {
            "path": bucket.upload(original, "ours"),
            "lock": "none",
            "timezone": "UTC",
            "storage_options": bucket.options,
        }
        config.write_text(yaml.safe_dump({"tables": {"orders": entry}}))
        bucket.upload(original, "theirs")
        our_table, their_table = bucket.uri("ours", "s3a"), bucket.uri("theirs", "s3a")
        os.sync()
        counts = [_traffic(endpoint)]
        ours, _ = in_laketender("compact", "orders", "--config", config)
        counts.append(_traffic(endpoint))
        theirs, _ = bench.sql(their_table, RUN_COMPACTION)
        counts.append(_traffic(endpoint))
        require_equal(
            "The count and hash of the rows", base_rows(bench, our_table)[1], base_rows(bench, their_table)[1]
        )
    traffic = [
        Figure(name, end - between, between - start) for name, start, between, end in zip(TRAFFIC, *counts, strict=True)
    ]
    yield Comparison(f"{PARTIAL.title}, on MinIO", [*cost_figures(theirs, ours), *traffic])


def through_dagster(bench):
    original = bench.tables.get(flagship.partial)
    theirs = bench.kept.get(PARTIAL.title) or PARTIAL.by_hudi(bench, original)[0]
    bench.settle()
    ours = daemon.compact_by_sensors(bench.twin(original))
    figures = [Figure(CPU, theirs.cpu_seconds, ours.cpu_seconds), Figure(WALL, theirs.wall_seconds, ours.wall_seconds)]
    yield Comparison(f"{PARTIAL.title}, through Dagster", figures)
