"""Compacts one file slice, and says what the commit must record of it."""

from dataclasses import dataclass

from laketender.merge.merger import Merger
from laketender.merge.rewrite import rewrite_slice
from laketender.merge.tally import Tally
from laketender.table.commit_metadata import NO_PREVIOUS_COMMIT, WriteStat
from laketender.table.files import FileSlice
from laketender.table.table import Table


@dataclass(frozen=True)
class FileGroupResult:
    stat: WriteStat
    tally: Tally
    spliced: bool


def compact_file_group(
    table: Table, merger: Merger, file_slice: FileSlice, path: str, *, memory_bytes: int, threads: int = 1
) -> FileGroupResult:
    """`path` is the new base file, already marked. Raises `DamagedError` unless its rows agree with the tally."""
    result = rewrite_slice(table, merger, file_slice, path, memory_bytes=memory_bytes, threads=threads)
    base, tally = file_slice.base, result.tally
    stat = WriteStat(
        file_slice.partition,
        file_slice.file_id,
        path,
        result.file.size,
        previous_commit=base.instant if base else NO_PREVIOUS_COMMIT,
        previous_base_file=base.name if base else None,
        rows=result.file.rows,
        inserts=tally.inserts,
        updates=tally.updates,
        deletes=tally.deletes,
        log_records=tally.log_records,
        log_blocks=tally.log_blocks,
        logs_compacted=len(file_slice.logs),
        log_bytes_compacted=file_slice.log_bytes,
    )
    return FileGroupResult(stat, tally, result.spliced)
