"""The streamer: from a source to a table, once or continuously.

Each commit holds the source's position, so a run that is killed neither loses nor repeats a record.
"""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from laketender.errors import BlockedError, ConflictError, RefusedError, UsageError
from laketender.ingest.delivery import Checkpoint, Delivery
from laketender.ingest.opening import make_table, open_source, open_table, prepare_table, roll_back_killed_writes
from laketender.ingest.policy import REJECTS_SUFFIX, IngestPolicy
from laketender.ingest.rejects import keep_rejects
from laketender.ingest.screening import Screen, Transform
from laketender.ingest.service import summary, until_unopposed
from laketender.ingest.sources.piece import Piece, Reject, Source
from laketender.ingest.transforms import guarded, load_transform
from laketender.outcome import Blocked, Done, Failed, NothingDue, Outcome, outcome_of
from laketender.settings import DEFAULT_RUN, MB, Run
from laketender.storage.store import Storage
from laketender.table.schema import table_schema
from laketender.table.table import Table, TableSettings

Listener = Callable[[Outcome], None]


def ingest(
    table: Table | str | os.PathLike[str],
    policy: IngestPolicy,
    run: Run = DEFAULT_RUN,
    *,
    settings: TableSettings | None = None,
    transform: Transform | None = None,
    stop: threading.Event | None = None,
    listener: Listener = lambda outcome: None,
) -> Outcome:
    """Given a location and its `settings`, a missing table is created from the first records.

    `listener` hears of each commit, and of each wait of a continuous run. Setting `stop` ends the run after a commit.
    """
    transform = transform or (load_transform(policy.transform) if policy.transform else None)
    settings = table.settings if isinstance(table, Table) else settings or TableSettings()

    def flow() -> Outcome:
        storage = table.storage if isinstance(table, Table) else Storage.at(table, settings.storage_options)
        opened = table if isinstance(table, Table) else open_table(storage, settings, policy)
        stream = _Stream(storage, settings, opened, policy, run, guarded(transform) if transform else None, listener)
        return stream.flow(stop or threading.Event())

    return outcome_of(flow)


@dataclass
class _Stream:
    storage: Storage
    settings: TableSettings
    table: Table | None
    policy: IngestPolicy
    run: Run
    transform: Transform | None
    listener: Listener
    totals: Counter[str] = field(default_factory=Counter)
    instant: str | None = None
    first_reject: Reject | None = None
    new_columns: tuple[str, ...] = ()

    def flow(self, stop: threading.Event) -> Outcome:
        policy, screen = self.policy, self._screen()
        source = open_source(policy, self.storage, self.settings, screen.names, screen.key_fields)
        if self.table:
            prepare_table(self.table, policy, self.run)
        if self.table and not self.run.dry_run:
            roll_back_killed_writes(self.table)
        while True:
            try:
                self._drain(source, stop)
            except (BlockedError, ConflictError) as error:
                if not policy.continuous or isinstance(error, RefusedError):
                    raise
                self.listener(Blocked(str(error), getattr(error, "blocker", "conflict")))
            if not policy.continuous or self.run.dry_run or stop.wait(policy.poll_seconds):
                return self._outcome(self.totals, self.new_columns)

    def _drain(self, source: Source, stop: threading.Event) -> None:
        key = source.position_key
        checkpoint = Checkpoint.read(self.table.timeline(), key) if self.table else Checkpoint(key, None)
        with closing(source.pieces(checkpoint.position)) as pieces:
            for batch in self._batches(pieces):
                with _about(*(piece.origin for piece in batch if len(piece.rows))):
                    checkpoint = self._commit(batch, checkpoint)
                if stop.is_set() or self.run.dry_run:
                    return

    def _batches(self, pieces: Iterator[Piece]) -> Iterator[list[Piece]]:
        """Runs of screened pieces that one commit can hold. A commit may change the schema that they are read by."""
        batch, screen, rows, size, columns = list[Piece](), self._screen(), 0, 0, None
        try:
            for raw in pieces:
                piece = _screened(screen, raw)
                full = rows >= self.policy.batch_rows or size >= self.run.memory_mb * MB / 8
                if len(piece.rows) and rows and (full or piece.rows.schema != columns):
                    ready, batch, rows, size = batch, [], 0, 0
                    yield ready
                    if (newer := self._screen()) != screen:
                        screen, piece = newer, _screened(newer, raw)
                batch.append(piece)
                rows, size = rows + len(piece.rows), size + piece.rows.nbytes
                columns = piece.rows.schema if len(piece.rows) else columns
        except UsageError:
            # One bad file must not hold back the good ones before it.
            yield from filter(None, [batch])
            raise
        yield from filter(None, [batch])

    def _screen(self) -> Screen:
        table, policy = self.table, self.policy
        schema = table_schema(table.timeline(), table.properties) if table else None
        keys = table.properties.key_fields if table else policy.key
        names = schema.names if schema else (*keys, *policy.ordering, *policy.partition_by)
        return Screen(schema, keys, names, policy, self.transform)

    def _commit(self, batch: list[Piece], checkpoint: Checkpoint) -> Checkpoint:
        filled = [piece.rows for piece in batch if len(piece.rows)]
        if self.table is None and filled:
            self.table = make_table(self.storage, self.settings, self.policy, self.run, filled[0])
        if self.table is None:
            rejects, count = [reject for piece in batch for reject in piece.rejects], sum(map(len, filled))
            keep_rejects(self._reject_file, [] if self.run.dry_run else rejects[self.totals["rejected"] :])
            self.totals = Counter(rows=count, inserts=count, rejected=len(rejects))
            self.first_reject = next(iter(rejects), None)
            return checkpoint
        delivery = Delivery(self.table, batch, checkpoint, self.policy, self.run, self._reject_file)
        written, figures = until_unopposed(delivery.attempt, self.policy.retries)
        self.instant = written.time or self.instant
        self.first_reject = next(iter(delivery.rejects), self.first_reject)
        self.totals.update(figures, commits=int(written.time is not None))
        self.new_columns += written.new_columns
        self.listener(self._outcome(Counter(figures), written.new_columns))
        return Checkpoint(checkpoint.key, delivery.position or checkpoint.position)

    @property
    def _reject_file(self) -> Path:
        name = self.storage.root.rpartition("/")[2]
        return Path(self.policy.reject_file or f"{name}{REJECTS_SUFFIX}").expanduser().absolute()

    def _outcome(self, figures: Counter[str], new_columns: tuple[str, ...]) -> Outcome:
        if not figures["rows"] + figures["rejected"]:
            return NothingDue("The source has no new records.")
        message = summary(figures, self.run.dry_run, new_columns)
        if figures["rejected"] and (example := self.first_reject):
            place = example.origin if example.line is None else f"{example.origin}, line {example.line}"
            kept = "" if self.run.dry_run else f" They are in {self._reject_file}."
            message += f" Rejected records: {figures['rejected']:,}, such as {place}: {example.reason}.{kept}"
        return Done(message, self.instant, dict(figures)) if figures["rows"] else Failed(message)


def _screened(screen: Screen, piece: Piece) -> Piece:
    with _about(piece.origin):
        return screen(piece)


@contextmanager
def _about(*origins: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{origins[0]}: {error}" if origins else str(error)) from error
