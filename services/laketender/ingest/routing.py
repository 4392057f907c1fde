"""Deciding what a batch does to each file group. Nothing is written here."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from laketender.errors import UsageError
from laketender.formats.arrays import whole
from laketender.ingest.batch import IS_DELETE
from laketender.ingest.group_write import NO_ROWS, GroupWrite, deleting
from laketender.ingest.grouping import latest, split
from laketender.ingest.keys import given_values, has_field
from laketender.ingest.locating import HOME_FILE_ID, HOME_PARTITION, with_homes
from laketender.ingest.placing import place_inserts
from laketender.ingest.policy import Index, Operation, WritePolicy
from laketender.ingest.served import check_deletes_can_be_logged
from laketender.ingest.target import Target
from laketender.merge.changes import Changes, Shape
from laketender.table.files import FileSlice
from laketender.table.meta_columns import PARTITION_PATH, RECORD_KEY
from laketender.table.view import TableView


@dataclass(frozen=True)
class WritePlan:
    view: TableView
    writes: tuple[GroupWrite, ...]
    unmatched: pa.Table
    """The rows of a merge or a delete whose keys the table does not hold."""
    moves: int
    """Rows that change partition, each by a delete and an insert."""


def plan_write(target: Target, batch: pa.Table, policy: WritePolicy) -> WritePlan:
    operation = policy.operation
    view, rows = with_homes(target, batch, look_up=not operation.only_adds)
    is_new = rows[HOME_FILE_ID].is_null()
    homeless, homed = _either(rows, is_new)
    if operation.only_adds and target.index.kind is Index.RECORD and len(homed):
        raise UsageError(
            f"The table holds {len(homed):,} of these keys already, such as {homed[RECORD_KEY][0].as_py()!r}, and its "
            "record index has room for each key once. Use upsert."
        )
    missed, new = _unmatched_and_new(homeless, operation)
    unmatched, arrivals, writes = [missed], [], []
    for (partition, file_id), here in split(homed, HOME_PARTITION, HOME_FILE_ID):
        if group := view.groups.get((partition, file_id)):
            write, missed, moved = _change_group(target, group.current, here, policy)
            arrivals += [moved] if len(moved) else []
        else:
            missed, first = _unmatched_and_new(here, operation)
            write = GroupWrite(partition, file_id, None, True, inserts=_own_columns(target, first))
        unmatched.append(missed)
        writes += [write] if len(write.updates) + len(write.inserts) + len(write.deletes) else []
    moves = sum(map(len, arrivals))
    arrivals = [latest(pa.concat_tables(arrivals), [RECORD_KEY], target.ordering_fields)] if arrivals else []
    arrivals += [_own_columns(target, new).append_column(PARTITION_PATH, new[PARTITION_PATH])] if len(new) else []
    if arrivals:
        inserts = pa.concat_tables(arrivals, promote_options="default")
        view, writes = place_inserts(target, view, writes, inserts, policy)
    return WritePlan(view, tuple(writes), _own_columns(target, pa.concat_tables(unmatched)), moves)


def _unmatched_and_new(rows: pa.Table, operation: Operation) -> tuple[pa.Table, pa.Table]:
    return _either(rows, rows[IS_DELETE]) if operation.takes_whole_rows else (rows, rows[:0])


def _change_group(
    target: Target, current: FileSlice, rows: pa.Table, policy: WritePolicy
) -> tuple[GroupWrite, pa.Table, pa.Table]:
    """The write, the rows that match nothing after all, and the whole rows that leave for another partition."""
    partial = policy.operation is Operation.MERGE
    deletes, updates = _either(rows, rows[IS_DELETE])
    unmatched, going, moved = [rows[:0]], [], NO_ROWS
    index_is_exact = target.index.kind is Index.RECORD or (target.index.kind is not Index.BUCKET and not current.logs)
    if partial and len(updates) and not index_is_exact:
        updates, missed = _among(updates, target.stored(current, whole(updates[RECORD_KEY])))
        unmatched.append(missed)
    if len(deletes):
        stored = _stored_ordering(target, current, deletes)
        deletes, missed = _among(deletes, stored)
        unmatched.append(missed)
        going.append(_winning_deletes(target, current, deletes, stored))
    if target.index.is_global and policy.move_between_partitions and len(updates):
        strays, updates = _either(updates, pc.not_equal(updates[PARTITION_PATH], current.partition).fill_null(False))
        if len(strays):
            moved = _moved_rows(target, current, strays, partial)
            going.append(_stored_ordering(target, current, moved))
    write = GroupWrite(
        current.partition,
        current.file_id,
        current,
        rewrites=not target.table.properties.is_merge_on_read,
        updates=_changed_columns(target, updates) if partial else _own_columns(target, updates),
        partial=partial,
        deletes=pa.concat_tables(going or [NO_ROWS], promote_options="default"),
    )
    return write, pa.concat_tables(unmatched), moved


def _stored_ordering(target: Target, current: FileSlice, rows: pa.Table) -> pa.Table:
    stored = target.stored(current, whole(rows[RECORD_KEY]), target.ordering_fields)
    check_deletes_can_be_logged(target.table, [given_values(stored, name).type for name in target.ordering_fields])
    return latest(_ordering_columns(target, stored), [RECORD_KEY], target.ordering_fields)


def _winning_deletes(target: Target, current: FileSlice, deletes: pa.Table, stored: pa.Table) -> pa.Table:
    """A delete with no ordering value takes its row's, which wins the tie.

    Hudi's own way, the integer 0, lets the row come back under a late update, and makes 1.0 throw on any update.
    """
    if not (target.ordering_fields and all(has_field(deletes, name) for name in target.ordering_fields)):
        return stored
    deletes = _ordering_columns(target, deletes)
    survivors = target.stored(current, whole(deletes[RECORD_KEY]), changes=[deleting(deletes)])
    return _among(deletes, survivors)[1]


def _moved_rows(target: Target, current: FileSlice, strays: pa.Table, partial: bool) -> pa.Table:
    """A late change loses to the stored row, which then stays where it is."""
    rows, keys = _own_columns(target, strays), whole(strays[RECORD_KEY])
    change = Changes(keys, rows, Shape.PARTIAL if partial else Shape.WHOLE)
    merged = latest(target.stored(current, keys, target.schema.names, [change]), [RECORD_KEY], ())
    merged = merged.append_column(PARTITION_PATH, target.generator.partitions(merged))
    return merged.filter(pc.not_equal(merged[PARTITION_PATH], current.partition))


def _own_columns(target: Target, rows: pa.Table) -> pa.Table:
    return rows.select([RECORD_KEY, *(name for name in target.schema.names if name in rows.column_names)])


def _changed_columns(target: Target, rows: pa.Table) -> pa.Table:
    """The record key says what the key columns would repeat."""
    keys = target.generator.key_fields if target.table.properties.has_meta_fields else ()
    return _own_columns(target, rows).drop_columns(
        list(set(keys) & set(rows.column_names) - set(target.ordering_fields))
    )


def _ordering_columns(target: Target, rows: pa.Table) -> pa.Table:
    return rows.select([RECORD_KEY, *dict.fromkeys(name.partition(".")[0] for name in target.ordering_fields)])


def _among(rows: pa.Table, others: pa.Table) -> tuple[pa.Table, pa.Table]:
    return _either(rows, pc.is_in(rows[RECORD_KEY], whole(others[RECORD_KEY])))


def _either(rows: pa.Table, mask: pa.ChunkedArray) -> tuple[pa.Table, pa.Table]:
    """The rows for which the mask is set, and the others; copied only if there are both."""
    count = pc.sum(mask, min_count=0).as_py()
    if count in (0, len(rows)):
        return rows[:count], rows[count:]
    return rows.filter(mask), rows.filter(pc.invert(mask))
