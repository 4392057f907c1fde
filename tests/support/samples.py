"""Putting a table's figures into a state store."""

import time

from laketender.state.records import Sample


def record_health(store, table, figures, at=None):
    store.record_samples({table: Sample(time.time() if at is None else at, figures)})
