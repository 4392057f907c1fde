"""Sorting the JSON records of a merge by which fields they have. A commit can take only one such shape."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache, reduce
from typing import Any, NamedTuple

from laketender.ingest.columns import folded_name


class JsonRecord(NamedTuple):
    line: int
    text: str
    fields: dict[str, Any]


def by_shape(records: Iterable[JsonRecord], key_fields: tuple[str, ...]) -> list[list[JsonRecord]]:
    """A record joins the first group of its shape that does not precede its key's last, so no change overtakes."""
    groups: list[list[JsonRecord]] = []
    places_of_shape: dict[frozenset[str], list[int]] = defaultdict(list)
    last_place: dict[tuple[str, ...], int] = {}
    for record in records:
        shape = frozenset(record.fields)
        key = tuple(str(reduce(_field, path, record.fields)) for path in _key_paths(shape, key_fields))
        places = places_of_shape[shape]
        at = bisect_left(places, last_place.get(key, 0))
        if at == len(places):
            places.append(len(groups))
            groups.append([])
        groups[places[at]].append(record)
        last_place[key] = places[at]
    return groups


@lru_cache(maxsize=256)
def _key_paths(shape: frozenset[str], key_fields: tuple[str, ...]) -> list[tuple[str, ...]]:
    """As the records spell them."""
    spelled = {folded_name(name): name for name in shape}
    paths = (field.split(".") for field in key_fields)
    return [(spelled.get(folded_name(top), top), *inner) for top, *inner in paths]


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None
