"""Ordering values as the fold's kernel compares them: a 64-bit rank, and a class within which ranks compare."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from laketender.errors import USE_SPARK, DamagedError, RefusedError
from laketender.formats.arrays import field_values, flags, whole
from laketender.formats.avro.arrow import to_arrow
from laketender.formats.avro.schema import Schema
from laketender.merge.payloads import Ranking
from laketender.merge.rules import MergeRules

_LSN, _BINLOG = "_event_lsn", "_event_seq"
_NULL, _VALUE, _FOREIGN = 0, 1, 2


@dataclass(frozen=True)
class Ranks:
    """A row for each version, and a column for each field."""

    ranks: np.ndarray
    classes: np.ndarray

    @property
    def arguments(self) -> tuple[np.ndarray, np.ndarray, int]:
        return self.ranks, self.classes, self.ranks.shape[1]


def payload_fields(rules: MergeRules) -> tuple[str, ...]:
    """The fields by which the payload class weighs a record against the stored one."""
    ranking = rules.payload.ranking if rules.payload else Ranking.NEWER_WINS
    by_ranking = {Ranking.ORDERING_FIELDS: rules.ordering, Ranking.LSN: (_LSN,), Ranking.BINLOG_POSITION: (_BINLOG,)}
    return by_ranking.get(ranking, ())


def ordering_schema(rules: MergeRules, schema: Schema) -> pa.Schema:
    """Every field that is compared, under its dotted name."""
    blank, fields = to_arrow(schema).empty_table(), {}
    for path in (*rules.ordering, *payload_fields(rules)):
        values = field_values(blank, path)
        # Hudi stores `ts` as the ordering field of a table that was given none.
        fields[path] = pa.int32() if values is None else values.type
        if pa.types.is_nested(fields[path]):
            raise RefusedError(f"The ordering field {path} is nested, and has no order. {USE_SPARK}", f"column {path}")
    return pa.schema(fields)


def ordering_values(rows: pa.Table, count: int, fields: pa.Schema) -> dict[str, pa.Array]:
    found = {field.name: field_values(rows, field.name) for field in fields}
    return {
        field.name: pa.nulls(count, field.type)
        if (values := found[field.name]) is None
        else whole(values).cast(field.type)
        for field in fields
    }


def is_unordered(columns: Sequence[pa.Array], count: int) -> np.ndarray:
    if len(columns) == 1 and columns[0].type == pa.int32():
        return flags(pc.equal(columns[0].fill_null(0), 0))
    return np.logical_and.reduce([np.ones(count, bool), *(flags(values.is_null()) for values in columns)])  # type: ignore[no-any-return]


def table_ranks(values: dict[str, pa.Array], foreign: np.ndarray, rules: MergeRules) -> Ranks:
    # A null counts as the int 0, which only another int can be compared with.
    columns = [values[path] for path in rules.ordering]
    ranks = _ranks([each.fill_null(0) if each.type == pa.int32() else each for each in columns], len(foreign))
    ranks.classes[foreign] = _FOREIGN
    return ranks


def payload_ranks(values: dict[str, pa.Array], count: int, rules: MergeRules) -> Ranks:
    columns = [values[path] for path in payload_fields(rules)]
    if rules.payload and rules.payload.ranking is Ranking.BINLOG_POSITION:
        columns = _binlog_position(columns[0])
    return _ranks(columns, count)


def _binlog_position(sequence: pa.Array) -> list[pa.Array]:
    try:
        parts = pc.split_pattern(sequence.cast(pa.string()), ".")
        return [pc.list_element(parts, index).cast(pa.int64()) for index in (0, 1)]
    except pa.ArrowInvalid as error:
        raise DamagedError(f"A value of {_BINLOG} is not two numbers joined by a dot ({error}).") from error


def _ranks(columns: Sequence[pa.Array], count: int) -> Ranks:
    ranks, classes = np.zeros((count, len(columns)), np.int64), np.full((count, len(columns)), _VALUE, np.uint8)
    for index, values in enumerate(columns if count else ()):
        ranks[:, index] = _rank(values)
        if values.null_count:
            classes[flags(values.is_null()), index] = _NULL
    return Ranks(ranks, classes)


def _rank(values: pa.Array) -> np.ndarray:
    kind = values.type
    if pa.types.is_floating(kind):
        # Java puts -0.0 below 0.0, and NaN above everything.
        numbers = values.cast(pa.float64()).fill_null(0).to_numpy()
        bits = np.where(np.isnan(numbers), np.nan, numbers).view(np.int64)
        return np.where(bits < 0, bits ^ np.int64(2**63 - 1), bits)
    if pa.types.is_integer(kind) or pa.types.is_temporal(kind):
        return np.asarray(values.view(pa.int64() if kind.bit_width == 64 else pa.int32()).fill_null(0))
    return np.asarray(pc.rank(values, tiebreaker="dense"))
