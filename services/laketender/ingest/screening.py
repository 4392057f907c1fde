"""From a source's piece to rows that the table can take, with each record that it cannot take set aside."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from laketender.errors import UsageError
from laketender.formats.arrays import whole
from laketender.formats.avro.arrow import arrow_type
from laketender.formats.avro.schema import Schema, project
from laketender.ingest.columns import as_arrow, conform, folded_name, storable_name
from laketender.ingest.policy import DecimalMark, IngestPolicy
from laketender.ingest.sources.json_records import as_text, numbers_as_written, without_points
from laketender.ingest.sources.piece import Piece, Reject, Typing
from laketender.ingest.sources.text_values import inferred, is_number, parsed, without_blanks

Transform = Callable[[pa.Table], Any]
_NO_COLUMNS = Schema("record", "none")


@dataclass(frozen=True)
class Screen:
    schema: Schema | None
    """None while the table is missing."""
    key_fields: Collection[str]
    names: Collection[str]
    """The table's columns or, for a missing table, those that the user named."""
    policy: IngestPolicy
    transform: Transform | None

    def __call__(self, piece: Piece) -> Piece:
        if self.transform and len(piece.rows):
            # The function may be there to change a column's type, so it gets the columns as the source has them.
            rows = self._typed(piece, _NO_COLUMNS).rows
            piece = replace(piece, rows=as_arrow(self.transform(rows)), typing=Typing.TYPED, lines=None)
        return self._typed(piece, self.schema or _NO_COLUMNS) if len(piece.rows) else piece

    def _typed(self, piece: Piece, schema: Schema) -> Piece:
        known = {folded_name(name): name for name in self.names}
        rows = as_arrow(piece.rows)
        names = [
            name if name in self.names else known.get(folded_name(name), storable_name(name))
            for name in rows.column_names
        ]
        floats = (pair for pair in zip(names, rows.schema, strict=True) if pa.types.is_floating(pair[1].type))
        digits = numbers_as_written(piece, [given.name for name, given in floats if self._is_exact(name, schema)])
        columns, faults = [], []
        for name, given, column in zip(names, rows.column_names, rows.columns, strict=True):
            # JSON's own numbers have a point, whatever its text has.
            policy = replace(self.policy, decimal_mark=None) if given in digits else self.policy
            texts = without_points(piece, given) if self._may_mix_marks(piece, name, column, schema) else column
            values, bad = self._column(name, whole(digits.get(given, texts)), schema, policy, piece.typing)
            # With no value to show its type, a new column would be text for good.
            if (
                piece.typing is Typing.TYPED
                or not schema.fields
                or name in schema.names
                or values.null_count < len(values)
            ):
                columns.append((name, values))
            if bad is not None and bad.true_count:
                faults.append((f"the column {name} is {values.type}, which this value is not", bad))
        return set_aside(piece, pa.table([each for _, each in columns], [name for name, _ in columns]), faults)

    def _is_exact(self, name: str, schema: Schema) -> bool:
        """Whether the column would show what a number loses as a float."""
        field = schema.field(name)
        return not pa.types.is_floating(arrow_type(field.schema)) if field else name in self.key_fields

    def _may_mix_marks(self, piece: Piece, name: str, column: pa.ChunkedArray, schema: Schema) -> bool:
        """Whether JSON's numbers may stand among text that has the decimal comma, bound for a column of numbers."""
        field = schema.field(name)
        if not (field and piece.typing is Typing.JSON and piece.json_texts and pa.types.is_string(column.type)):
            return False
        has_commas = self.policy.decimal_mark is DecimalMark.COMMA or pc.any(pc.match_substring(column, ",")).as_py()
        return bool(has_commas) and is_number(arrow_type(field.schema))

    def _column(
        self, name: str, values: pa.Array, schema: Schema, policy: IngestPolicy, typing: Typing
    ) -> tuple[pa.Array, pa.Array | None]:
        """The values, and a mask of those that do not fit."""
        field = schema.field(name)
        type_ = arrow_type(field.schema) if field else None
        if not (pa.types.is_string(values.type) or pa.types.is_large_string(values.type)):
            if typing is not Typing.JSON or field is None or _fits(name, values, schema):
                return values, None
            values = as_text(values.to_pylist())
        values = values.cast(pa.string())
        if typing in (Typing.TEXT, Typing.LOCAL_TEXT):
            values = pc.utf8_trim_whitespace(values) if name in self.key_fields else values
            values = pc.if_else(pc.equal(values, ""), None, values)
        if type_ is None:
            stays = typing is Typing.TYPED or name in self.key_fields
            return values if stays else inferred(values, name, policy, typing), None
        if type_ == pa.string():
            return values, None
        texts = without_blanks(values)
        typed = parsed(texts, type_, name, policy, typing)
        return typed, pc.and_(typed.is_null(), texts.is_valid())


def _fits(name: str, values: pa.Array, schema: Schema) -> bool:
    """One stray fraction is a bad record, not a reason to turn a column of integers into floats."""
    column = project(schema, [name])
    try:
        grown, _ = conform(column, pa.table({name: values}))
    except UsageError:
        return False
    return grown is column or not pa.types.is_floating(values.type) or column.fields[0].schema.non_null.kind == "float"


def set_aside(piece: Piece, rows: pa.Table, faults: Collection[tuple[str, pa.Array]]) -> Piece:
    """The piece with `rows`, which are its own in other types, less those that a fault's mask names."""
    if not faults:
        return replace(piece, rows=rows, json_texts=None)
    good, rejects = np.ones(len(rows), bool), list(piece.rejects)
    lines = None if piece.lines is None else np.asarray(piece.lines)
    for reason, mask in faults:
        bad = np.flatnonzero(mask.to_numpy(zero_copy_only=False) & good)
        good[bad] = False
        for place, record in zip(bad, piece.rows.take(bad).to_pylist(), strict=True):
            rejects.append(Reject(piece.origin, None if lines is None else int(lines[place]), reason, record))
    left = None if lines is None else lines[good].tolist()
    return replace(piece, rows=rows.filter(good), lines=left, rejects=tuple(rejects), json_texts=None)
