"""Changes to rows, whether they were read from a log block or come from a writer."""

from dataclasses import dataclass, replace
from enum import Enum, auto

import pyarrow as pa


class Shape(Enum):
    WHOLE = auto()
    """Whole rows. A column that they lack takes its default."""
    PARTIAL = auto()
    """Some columns of each row. The others keep their values."""
    DELETE = auto()
    """Keys to delete, with ordering columns or none. A null ordering value always wins."""
    MISMATCHED_DELETE = auto()
    """Deletes whose ordering values are of another Java class than the table's, so that Hudi cannot compare them."""


@dataclass(frozen=True)
class Changes:
    """A run of changes of one shape. Later rows are newer."""

    keys: pa.Array | pa.ChunkedArray
    rows: pa.Table
    shape: Shape = Shape.WHOLE
    positions: pa.Array | None = None
    """The base rows that the changes aim at, where a log block names them."""

    @classmethod
    def deleting(cls, keys: pa.Array | pa.ChunkedArray, ordering: pa.Table | None = None) -> "Changes":
        return cls(keys, pa.table({}) if ordering is None else ordering, Shape.DELETE)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def deletes(self) -> bool:
        return self.shape in (Shape.DELETE, Shape.MISMATCHED_DELETE)

    def take(self, indices: pa.Array) -> "Changes":
        return replace(
            self,
            keys=self.keys.take(indices),
            rows=self.rows.take(indices) if self.rows.num_columns else self.rows,
            positions=None if self.positions is None else self.positions.take(indices),
        )
