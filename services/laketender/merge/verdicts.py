"""What becomes of two versions of a row. Every merge rule of every release is here, and nowhere else.

A verdict depends only on what the two versions are and how their ordering values compare, so the rules are run once
for each such case, and the fold looks its cases up in the resulting table. The enums' numbers are the kernels' too.
"""

from enum import IntEnum, IntFlag
from functools import cache
from itertools import product

import numpy as np

from laketender.merge.payloads import Fill, Payload
from laketender.merge.rules import MergeRules


class Kind(IntFlag):
    RECORD = 0
    DELETE = 1
    ROWLESS = 2
    """From a delete block, rather than a row that is marked as deleted."""
    UNORDERED = 4
    """A delete whose ordering value is null or the int 0, as SQL's DELETE writes it."""


class Order(IntEnum):
    OLD_HIGHER = 0
    TIE = 1
    NEW_HIGHER = 2
    OLD_IS_NULL = 3
    INCOMPARABLE = 4


class Verdict(IntEnum):
    NEW = 0
    NEW_FILLED = 1
    """The new version wins, and the old one fills its gaps."""
    OLD = 2
    OLD_FILLED = 3
    HUDI_THROWS = 4


@cache
def verdict_table(rules: MergeRules, against_base: bool) -> np.ndarray:
    """By whether a partial block has been seen, the two kinds, the table's order and the payload's."""
    kinds = [Kind(number) for number in range(8)]
    cases = product((False, True), kinds, kinds, Order, Order)
    return np.array([_verdict(rules, against_base, *case) for case in cases], np.uint8)


def _verdict(
    rules: MergeRules, against_base: bool, partial: bool, old: Kind, new: Kind, order: Order, payload_order: Order
) -> Verdict:
    dialect, payload = rules.dialect, rules.payload
    if not (old or new):
        if payload is None:
            return _ranked(order, partial or rules.fill is not Fill.NONE)
        if dialect.precombines_logs and not against_base:
            return _ranked(order, payload.fills_both_ways)
        return _by_payload(payload, payload_order)
    if payload and not dialect.ranks_deletes_for_payloads and (against_base or not dialect.precombines_logs):
        ranked = payload.ranks_deletes and not (old | new) & Kind.ROWLESS
        return _unfilled(_by_payload(payload, payload_order)) if ranked else Verdict.NEW
    if new & Kind.ROWLESS and not against_base:
        if old & Kind.UNORDERED:
            return Verdict.OLD
        return Verdict.OLD if order is Order.OLD_HIGHER and not new & Kind.UNORDERED else Verdict.NEW
    if dialect.precombines_logs:
        return Verdict.NEW if old & Kind.ROWLESS else _ranked(order, filled=False)
    if new & Kind.UNORDERED or (old & Kind.UNORDERED and dialect.forgets_unordered_deletes):
        return Verdict.NEW
    if partial and not dialect.ranks_deletes_beside_partials:
        return Verdict.NEW
    return _ranked(order, filled=False)


def _ranked(order: Order, filled: bool) -> Verdict:
    if order in (Order.OLD_IS_NULL, Order.INCOMPARABLE):
        return Verdict.HUDI_THROWS
    if order is Order.OLD_HIGHER:
        return Verdict.OLD_FILLED if filled else Verdict.OLD
    return Verdict.NEW_FILLED if filled else Verdict.NEW


def _by_payload(payload: Payload, order: Order) -> Verdict:
    if order is Order.INCOMPARABLE:
        return Verdict.HUDI_THROWS
    if order is Order.OLD_HIGHER or (order is Order.TIE and payload.stored_wins_ties):
        return Verdict.OLD_FILLED if payload.fills_both_ways else Verdict.OLD
    return Verdict.NEW if payload.fill is Fill.NONE else Verdict.NEW_FILLED


def _unfilled(verdict: Verdict) -> Verdict:
    return {Verdict.NEW_FILLED: Verdict.NEW, Verdict.OLD_FILLED: Verdict.OLD}.get(verdict, verdict)
