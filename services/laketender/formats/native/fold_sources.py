"""Replays the verdicts of `fold_winners` for one column, to find the change that supplies each key's value."""

from laketender.formats.native.memory import load32, load_byte, store32


def kernel(count: int, keys: int, outcomes: int, offers: int, first_partial: int, sources: int) -> int:
    """A change offers nothing (0), a placeholder (1) or a value (2). From `first_partial` on, 1 counts as 2."""
    for new in range(count):
        slot = sources + 4 * load32(keys + 4 * new)
        old, verdict, offer = load32(slot), load_byte(outcomes + new), load_byte(offers + new)
        enough = 1 if new >= first_partial else 2
        if verdict == 0:
            store32(slot, new if offer else -1)
        elif verdict == 1:
            if offer >= enough or (offer and old < 0):
                store32(slot, new)
        elif verdict == 3 and offer and (old < 0 or load_byte(offers + old) < enough):
            store32(slot, new)
    return count
