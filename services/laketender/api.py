"""The library's public names. Whatever is not listed here may move or change between releases."""

from laketender.archival.policy import ArchivalPolicy
from laketender.archival.service import archive
from laketender.cleaning.policy import CleanPolicy
from laketender.cleaning.service import clean
from laketender.clustering.policy import ClusteringPolicy
from laketender.clustering.service import cluster
from laketender.compaction.policy import CompactionPolicy
from laketender.compaction.scheduling import writer_must_plan
from laketender.compaction.service import compact
from laketender.compaction.service import execute as execute_compaction
from laketender.compaction.service import schedule as schedule_compaction
from laketender.errors import LaketenderError, UsageError
from laketender.ingest.create import create_table
from laketender.ingest.policy import IngestPolicy, Operation, TableSpec, WritePolicy
from laketender.ingest.service import bulk_insert, delete, insert, merge, upsert, write
from laketender.ingest.streamer import ingest
from laketender.metadata_compaction.policy import MetadataCompactionPolicy
from laketender.metadata_compaction.service import compact_metadata
from laketender.outcome import Blocked, Done, Failed, NothingDue, Outcome
from laketender.query.cdc import changes
from laketender.query.consumer import consume
from laketender.query.incremental import incremental
from laketender.query.lookup import lookup
from laketender.query.snapshot import snapshot
from laketender.recovery.policy import RecoveryPolicy
from laketender.recovery.service import recover
from laketender.savepoints.restore import restore
from laketender.savepoints.service import create_savepoint, delete_savepoint, list_savepoints
from laketender.settings import Run
from laketender.state.store import StateStore
from laketender.storage.locks.protocol import LockSettings, Provider
from laketender.table.table import Table, TableSettings
from laketender.verify.service import examine, verify

__all__ = [
    "ArchivalPolicy",
    "Blocked",
    "CleanPolicy",
    "ClusteringPolicy",
    "CompactionPolicy",
    "Done",
    "Failed",
    "IngestPolicy",
    "LaketenderError",
    "LockSettings",
    "MetadataCompactionPolicy",
    "NothingDue",
    "Operation",
    "Outcome",
    "Provider",
    "RecoveryPolicy",
    "Run",
    "StateStore",
    "Table",
    "TableSettings",
    "TableSpec",
    "UsageError",
    "WritePolicy",
    "archive",
    "bulk_insert",
    "changes",
    "clean",
    "cluster",
    "compact",
    "compact_metadata",
    "consume",
    "create_savepoint",
    "create_table",
    "delete",
    "delete_savepoint",
    "examine",
    "execute_compaction",
    "incremental",
    "ingest",
    "insert",
    "list_savepoints",
    "lookup",
    "merge",
    "recover",
    "restore",
    "schedule_compaction",
    "snapshot",
    "upsert",
    "verify",
    "write",
    "writer_must_plan",
]
