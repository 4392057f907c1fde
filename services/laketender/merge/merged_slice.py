"""A merged slice, as whole rows or as patches to its base file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from laketender.formats.avro.arrow import to_arrow
from laketender.formats.avro.encode import whole
from laketender.formats.avro.schema import Schema
from laketender.merge.base_reader import BaseReader
from laketender.merge.meeting import Meeting, overlaid
from laketender.merge.spill import release_memory
from laketender.merge.tally import Tally
from laketender.table.meta_columns import FILE_NAME, RECORD_KEY

_SAMPLE_ROWS = 256


@dataclass
class MergedSlice:
    schema: Schema
    """The columns that were asked for."""
    base: BaseReader | None
    batch_bytes: int
    tally: Tally
    """Where the changes were spilled, it is complete only once `batches` has been read to its end."""
    meeting: Meeting | None
    """None where the changes were spilled."""
    parts: Callable[[], Iterator[Meeting]]

    @property
    def in_place(self) -> bool:
        """Whether every base row keeps its place, so that `patches` and `inserts` say all there is to say."""
        meeting = self.meeting
        return bool(self.base and meeting and meeting.chosen is None and not len(meeting.deleted))

    def patches(self) -> Iterator[Iterator[tuple[str, pa.Array]]]:
        """For each row group of the base file, the columns in which some value changed."""
        if not (self.base and self.meeting and self.in_place):
            raise ValueError("Only a merge that is in place has patches.")
        for group in range(self.base.metadata.num_row_groups):
            yield self._patches(self.base, self.meeting, group)

    def inserts(self) -> Iterator[pa.Table]:
        for meeting in self.parts():
            yield from self._inserts(meeting)

    def batches(self) -> Iterator[pa.Table]:
        """Base rows in their order and then inserts; where the changes were spilled, that for each part in turn."""
        logs = self.tally
        self.tally = Tally(log_files=logs.log_files, log_blocks=logs.log_blocks, log_records=logs.log_records)
        for meeting in self.parts():
            self.tally += meeting.tally
            for rows in chain(self._survivors(meeting), self._inserts(meeting)):
                yield rows
                if self.meeting is None:
                    release_memory()
            # The next part needs the room.
            del meeting

    def _patches(self, base: BaseReader, meeting: Meeting, group: int) -> Iterator[tuple[str, pa.Array]]:
        start, end = base.group_starts[group : group + 2]
        for field in self.schema.fields:
            if field.name not in (FILE_NAME, RECORD_KEY) and meeting.touches(field, start, end):
                stored = whole(base.column(group, field.name))
                places, values = meeting.replacements(field, stored, start)
                if not _identical(stored.take(places), values):
                    yield field.name, overlaid(stored, places, values)

    def _survivors(self, meeting: Meeting) -> Iterator[pa.Table]:
        for start, batch in self.base.batches(self.schema.names, self.batch_bytes, meeting.chosen) if self.base else ():
            end, columns = start + len(batch), []
            kept = np.ones(len(batch), bool) if meeting.chosen is None else _marked(meeting.chosen, start, end)
            kept &= ~_marked(meeting.deleted, start, end)
            if not kept.any():
                continue
            for field in self.schema.fields:
                values = batch[field.name]
                if meeting.touches(field, start, end):
                    stored = whole(values)
                    values = overlaid(stored, *meeting.replacements(field, stored, start))
                columns.append(values if kept.all() else values.filter(kept))
            yield self._table(columns)

    def _inserts(self, meeting: Meeting) -> Iterator[pa.Table]:
        start, size = 0, _SAMPLE_ROWS
        while start < len(meeting.inserted):
            slots = meeting.inserted[start : start + size]
            rows = self._table([meeting.new_values(field, slots) for field in self.schema.fields])
            start, size = start + size, max(1, self.batch_bytes * len(rows) // max(1, rows.nbytes))
            yield rows

    def _table(self, columns: list[pa.Array]) -> pa.Table:
        return pa.Table.from_arrays(columns, schema=to_arrow(self.schema))


def _marked(rows: np.ndarray, start: int, end: int) -> np.ndarray:
    marks = np.zeros(end - start, bool)
    marks[rows[slice(*np.searchsorted(rows, [start, end]))] - start] = True
    return marks


def _identical(old: pa.Array, new: pa.Array) -> bool:
    """Floats go by their bits: Arrow takes -0.0 for 0.0, and no NaN for another."""
    kind = old.type
    if pa.types.is_floating(kind):
        bits = pa.int64() if kind.bit_width == 64 else pa.int32()
        return bool(old.view(bits).equals(new.view(bits)))
    if pa.types.is_map(kind):
        entries = pa.list_(pa.struct([kind.key_field, kind.item_field]))
        return _identical(old.cast(entries), new.cast(entries))
    if pa.types.is_list(kind):
        return bool(pc.list_value_length(old).equals(pc.list_value_length(new))) and _identical(
            old.flatten(), new.flatten()
        )
    if pa.types.is_struct(kind):
        return bool(old.is_null().equals(new.is_null())) and all(map(_identical, old.flatten(), new.flatten()))
    return bool(old.equals(new))
