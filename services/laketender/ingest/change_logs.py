"""The change log beside a rewritten base file, from which Hudi's change queries learn what became of each row."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from laketender.formats.arrays import whole
from laketender.formats.avro.schema import Field, Schema, nullable
from laketender.formats.log.blocks import BlockKind, Header, write_block
from laketender.formats.log.content import records_content
from laketender.ingest.effects import effect_on
from laketender.ingest.group_write import GroupWrite
from laketender.ingest.target import Target
from laketender.merge.changes import Changes
from laketender.storage.store import join
from laketender.table.commit_metadata import WriteStat
from laketender.table.files import log_name, new_write_token
from laketender.table.meta_columns import COMMIT_SEQNO, RECORD_KEY
from laketender.transaction.transaction import Transaction

_FIELDS = {
    "OP_KEY_ONLY": ("op", "record_key"),
    "DATA_BEFORE": ("op", "record_key", "before"),
    "DATA_BEFORE_AFTER": ("op", "ts_ms", "before", "after"),
}


def write_change_log(
    target: Target, transaction: Transaction, write: GroupWrite, stat: WriteStat, changes: Sequence[Changes]
) -> WriteStat:
    mode = target.table.properties.get("hoodie.table.cdc.supplemental.logging.mode", "DATA_BEFORE_AFTER").upper()
    schema = _schema(target.schema, _FIELDS[mode])
    content = records_content(schema, _changed_rows(target, write, changes, transaction.time))
    block = write_block(BlockKind.CDC, {Header.INSTANT: transaction.time, Header.SCHEMA: schema.text}, content)
    path = join(write.partition, f"{log_name(write.file_id, transaction.time, 1, new_write_token())}.cdc")
    transaction.mark(path)
    target.table.storage.put(path, block)
    return replace(stat, cdc_files={path: len(block)})


def _changed_rows(target: Target, write: GroupWrite, changes: Sequence[Changes], time: str) -> pa.Table:
    effect, keys = effect_on(target, write, changes, [COMMIT_SEQNO, *target.schema.names]), write.keys
    before, after = (
        whole(rows.to_struct_array()).take(pc.index_in(keys, whole(rows[RECORD_KEY])))
        for rows in (effect.before, effect.after)
    )
    operations = pc.if_else(before.is_null(), "i", pc.if_else(after.is_null(), "d", "u"))
    rows = pa.table(
        {"op": operations, "ts_ms": pa.repeat(time, len(keys)), "record_key": keys, "before": before, "after": after}
    )
    # A late update leaves the row as it was, sequence number and all.
    lost = pc.equal(pc.struct_field(before, COMMIT_SEQNO), pc.struct_field(after, COMMIT_SEQNO)).fill_null(False)
    return rows.filter(pc.invert(lost))


def _schema(row: Schema, names: Sequence[str]) -> Schema:
    types = {name: nullable(row if name in ("before", "after") else Schema("string")) for name in names}
    return Schema("record", "CDC", tuple(Field(name, held, {"default": None}) for name, held in types.items()))
