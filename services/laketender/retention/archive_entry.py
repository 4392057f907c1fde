"""One record of version 6's archive: one state of one instant, with its file's content as Avro."""

import json
from typing import Any

from laketender.errors import DamagedError
from laketender.table.clean_records import CLEAN_METADATA, CLEAN_PLAN
from laketender.table.clustering_plan import REQUESTED_REPLACE
from laketender.table.commit_metadata import decode_commit
from laketender.table.compaction_plan import COMPACTION_PLAN
from laketender.table.instant import Action, Instant, State
from laketender.table.layout import Layout
from laketender.table.records import (
    LONG,
    TEXT,
    TEXT_MAP,
    VERSION,
    Record,
    array_of,
    decode_record,
    map_of,
    optional,
    record,
    without_nulls,
)
from laketender.table.rollback_records import ROLLBACK_METADATA

_COUNTS = (
    *("numWrites", "numDeletes", "numUpdateWrites", "numInserts", "totalWriteBytes", "totalWriteErrors"),
    *("totalLogRecords", "totalLogFiles", "totalUpdatedRecordsCompacted", "totalLogBlocks", "totalCorruptLogBlock"),
    *("totalRollbackBlocks", "fileSizeInBytes"),
)
_STAT = record(
    "HoodieWriteStat", fileId=TEXT, path=TEXT, prevCommit=TEXT, partitionPath=TEXT, **dict.fromkeys(_COUNTS, LONG)
)
_COMMIT_FIELDS = {"extraMetadata": TEXT_MAP, "version": VERSION, "operationType": TEXT}
_COMMIT = record("HoodieCommitMetadata", partitionToWriteStats=optional(map_of(array_of(_STAT))), **_COMMIT_FIELDS)
_REPLACE_COMMIT = record(
    "HoodieReplaceCommitMetadata",
    partitionToWriteStats=optional(map_of(array_of(_STAT["name"]))),
    partitionToReplaceFileIds=optional(map_of(array_of("string"))),
    **_COMMIT_FIELDS,
)
ENTRY = record(
    "HoodieArchivedMetaEntry",
    hoodieCommitMetadata=optional(_COMMIT),
    hoodieCleanMetadata=optional(CLEAN_METADATA),
    hoodieRollbackMetadata=optional(ROLLBACK_METADATA),
    commitTime=TEXT,
    actionType=TEXT,
    version=VERSION,
    hoodieCompactionPlan=optional(COMPACTION_PLAN),
    hoodieCleanerPlan=optional(CLEAN_PLAN),
    actionState=TEXT,
    hoodieReplaceCommitMetadata=optional(_REPLACE_COMMIT),
    hoodieRequestedReplaceMetadata=optional(REQUESTED_REPLACE),
    HoodieInflightReplaceMetadata=optional(_COMMIT["name"]),
    stateTransitionTime=TEXT,
)

# The field that holds a file's content, in each of the three states.
_FIELDS: dict[Action, tuple[str | None, ...]] = {
    Action.COMMIT: ("hoodieCommitMetadata",) * 3,
    Action.DELTA_COMMIT: ("hoodieCommitMetadata",) * 3,
    Action.COMPACTION: ("hoodieCompactionPlan", None, None),
    Action.LOG_COMPACTION: ("hoodieCompactionPlan", None, None),
    Action.CLEAN: ("hoodieCleanerPlan", "hoodieCleanerPlan", "hoodieCleanMetadata"),
    Action.ROLLBACK: (None, None, "hoodieRollbackMetadata"),
    Action.REPLACE_COMMIT: (
        "hoodieRequestedReplaceMetadata",
        "HoodieInflightReplaceMetadata",
        "hoodieReplaceCommitMetadata",
    ),
}


def entry_of(instant: Instant, state: State, content: bytes, layout: Layout) -> Record:
    action = layout.pending_action(instant.action)
    action = action.completes_as if state is State.COMPLETED else action
    entry: Record = {"commitTime": instant.time, "actionType": action.value, "actionState": state.name}
    field = _FIELDS[action][state - State.REQUESTED]
    # Hudi gives the empty earlier states of a write an empty record, which its own tools expect.
    if field is None or not (content or field == "hoodieCommitMetadata"):
        return entry
    try:
        return {**entry, field: _value(content)}
    except DamagedError as error:
        if state is not State.COMPLETED:
            return entry
        raise DamagedError(f"{instant} cannot be archived: {error}. See `laketender recover`.") from error


def _value(content: bytes) -> Any:
    if content.startswith(b"Obj"):
        return decode_record(content, lambda value: value)
    # It checks the types of what the archive's schema takes.
    decode_commit(content)
    try:
        commit = {"partitionToWriteStats": {}, "extraMetadata": {}, **without_nulls(json.loads(content or b"{}"))}
    except (ValueError, TypeError, RecursionError) as error:
        raise DamagedError(f"its file is neither Avro nor JSON ({error})") from error
    operation = "COMPACT" if commit.get("compacted") else commit.get("operationType", "UNKNOWN")
    return {**commit, "operationType": operation}
