"""Turns a file slice into a new base file: a splice where rows keep their places, and otherwise a rewrite."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from laketender.errors import DamagedError
from laketender.formats.parquet.values import MisfitError
from laketender.merge.changes import Changes
from laketender.merge.merger import Merger
from laketender.merge.tally import Tally
from laketender.table.base_files import WrittenFile, base_footer, row_group_bytes_within, write_base_file
from laketender.table.base_options import BaseFileOptions
from laketender.table.base_splice import splice_base_file
from laketender.table.files import FileSlice
from laketender.table.table import Table


@dataclass(frozen=True)
class Rewritten:
    file: WrittenFile
    tally: Tally
    spliced: bool


def rewrite_slice(
    table: Table,
    merger: Merger,
    file_slice: FileSlice,
    path: str,
    changes: Sequence[Changes] = (),
    *,
    memory_bytes: int,
    threads: int = 1,
) -> Rewritten:
    """Write the slice's rows, with `changes` applied, to `path`, which the caller has marked."""
    storage, base = table.storage, file_slice.base
    old = base_footer(storage, base.path) if base else None
    options, group_bytes = BaseFileOptions.of(table.options, old, threads), row_group_bytes_within(memory_bytes)
    merged, written = merger.open(file_slice, changes=changes), None
    if base and merged.in_place:
        with suppress(MisfitError):
            patches, inserts = merged.patches(), merged.inserts()
            written = splice_base_file(storage, base.path, path, merger.schema, patches, inserts, options, group_bytes)
    spliced = written is not None
    written = written or write_base_file(storage, path, merger.schema, merged.batches(), options, group_bytes)
    prove_rows(path, merged.tally, old.rows if old else 0, written.rows)
    return Rewritten(written, merged.tally, spliced)


def prove_rows(what: str, tally: Tally, rows_before: int, rows_after: int) -> None:
    """Hold the merge's own count against the footers of the files that it read and of those that it wrote."""
    if (tally.base_rows, tally.rows) != (rows_before, rows_after):
        raise DamagedError(
            f"The rows of {what} do not add up: of {rows_before} base rows the merge met {tally.base_rows}, with "
            f"{tally.inserts} inserts and {tally.deletes} deletes, and {rows_after} were written. "
            "Nothing was committed. Run again; if it recurs, check the table with `laketender verify`."
        )
