"""What every source yields."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Protocol

import pyarrow as pa
import xxhash


class Typing(Enum):
    TYPED = auto()
    JSON = auto()
    """Numbers and flags have their types, but dates are text."""
    TEXT = auto()
    """Text in which a point is a decimal point unless the values show otherwise."""
    LOCAL_TEXT = auto()
    """Text separated by semicolons, as spreadsheets save it where the comma is the decimal mark."""


@dataclass(frozen=True)
class Reject:
    origin: str
    line: int | None
    """Or the row's number, or the message's offset."""
    reason: str
    record: object


@dataclass(frozen=True)
class Piece:
    """Records that have the same columns."""

    rows: pa.Table
    origin: str
    typing: Typing = Typing.TYPED
    lines: Sequence[int] | None = None
    """Where each row is in its origin."""
    rejects: tuple[Reject, ...] = ()
    position: str | None = None
    """Where the source goes on once this and all earlier pieces are committed; None where it cannot say."""
    json_texts: Sequence[str] | None = None
    """Each row as its JSON record spells it, until the piece is screened."""


def digest(*parts: object) -> str:
    """A short name for what a position refers to."""
    return xxhash.xxh64_hexdigest("\0".join(map(str, parts)).encode(errors="backslashreplace"))


def ending_at(position: str, pieces: Iterable[Piece], origin: str) -> list[Piece]:
    """The last of them carries the position, even if there is none."""
    *earlier, last = list(pieces) or [Piece(pa.table({}), origin)]
    return [*earlier, replace(last, position=position)]


class Source(Protocol):
    @property
    def position_key(self) -> str:
        """The key in a commit's extra metadata under which this source's position is kept."""

    def pieces(self, position: str | None) -> Generator[Piece, None, None]:
        """What follows the position, until the source is drained."""
