"""Work side by side, where that pays."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def mapped(function: Callable[[T], R], items: Sequence[T], at_once: int) -> list[R]:
    """Handing items to a lone thread, with its fresh memory, costs more than a small read does."""
    if min(at_once, len(items)) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(function, items))
