"""A file, or a folder into which files arrive. The position names each file that is done, whatever its age."""

import json
import os
import time
from collections.abc import Collection, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from laketender.errors import DamagedError, UsageError
from laketender.formats.parquet.errors import parquet_errors
from laketender.ingest.policy import REJECTS_SUFFIX, IngestPolicy
from laketender.ingest.sources.delimited import read_delimited
from laketender.ingest.sources.json_records import json_lines, read_json
from laketender.ingest.sources.piece import Piece, digest, ending_at
from laketender.storage.store import FileInfo, Storage
from laketender.table.partitions import DEFAULT_PARTITION

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_JSON = (".jsonl", ".ndjson", ".json")
_READ = (".parquet", ".pq", ".csv", ".tsv", ".txt", *_JSON)
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]
_PIECE_ROWS = 100_000


@dataclass(frozen=True)
class FileSource:
    storage: Storage
    only: str | None
    """The name of the one file, if the source is not the whole folder."""
    policy: IngestPolicy
    expected_columns: Collection[str]
    merge_key: tuple[str, ...] | None = None
    """The key fields, if the records are to be merged."""

    @property
    def position_key(self) -> str:
        """A lone file is read afresh each time it is given, unless a run was cut short; archival need not keep that."""
        kind = "progress" if self.only else "checkpoint"
        return f"laketender.{kind}.{digest(self.storage.absolute(self.only or ''))}"

    def pieces(self, position: str | None) -> Generator[Piece, None, None]:
        # A file that is written again is a new file.
        stored, files = (
            json.loads(position or "{}"),
            {digest(file.path, file.size, file.modified): file for file in self._listing()},
        )
        begun, done = stored.get("begun", {}), [name for name in stored.get("done", []) if name in files]
        waiting = files.keys() - set(done)
        for name in sorted(waiting, key=lambda name: (name not in begun, files[name].modified, files[name].path)):
            if not self._is_settled(files[name]):
                return
            # A position counts parts, so it also keeps their size.
            parts, rows = begun.get(name, (0, self._piece_rows))
            for number, (part, following) in enumerate(pairwise(_then_none(self._parts(files[name], rows), parts))):
                if following is None and not self.only:
                    done.append(name)
                after = {"done": done, "begun": {} if following is None else {name: (parts + number + 1, rows)}}
                yield from ending_at(json.dumps(after, separators=(",", ":")), part or (), files[name].path)

    @property
    def _piece_rows(self) -> int:
        return min(self.policy.batch_rows, _PIECE_ROWS)

    def _listing(self) -> list[FileInfo]:
        if (found := self.storage.stat(self.only or "")) is None:
            raise UsageError(f"The source {self.storage.absolute(self.only or '')} does not exist.")
        return [found] if self.only else [file for file in self.storage.walk("") if self._is_data(file)]

    def _is_data(self, file: FileInfo) -> bool:
        hidden = any(part.startswith((".", "_", "~$")) for part in file.path.split("/"))
        rejects = os.path.abspath(self.policy.reject_file or "") == self.storage.absolute(file.path)
        return _kind(file.name)[0] in _READ and not (hidden or rejects or file.name.endswith(REJECTS_SUFFIX))

    def _is_settled(self, file: FileInfo) -> bool:
        wait = min(self.policy.settle_seconds, file.modified + self.policy.settle_seconds - time.time())
        if self.only or wait <= 0:
            return True
        time.sleep(wait)
        return self.storage.stat(file.path) == file

    def _parts(self, file: FileInfo, rows: int) -> Iterator[list[Piece]]:
        """The file, so many records at a time."""
        origin, (suffix, codec) = self.storage.absolute(file.path), _kind(file.name)
        try:
            if suffix in (".parquet", ".pq") or self.storage.read(file.path, 0, 4) == b"PAR1":
                yield from self._parquet_parts(file, origin, rows)
                return
            with pa.input_stream(pa.py_buffer(self.storage.read(file.path)), compression=codec) as stream:
                text = _decoded(stream.read(), origin, self.policy.encoding)
        except (pa.ArrowException, OSError, DamagedError) as error:
            reason = error.__cause__ or error
            raise UsageError(f"{origin} is damaged or incomplete ({reason}). Mend or remove it.") from error
        if suffix not in _JSON and not text.lstrip().startswith(("{", "[{")):
            yield from ([piece] for piece in read_delimited(text, origin, self.expected_columns, rows))
            return
        records = json_lines(text)
        for start in range(0, len(records), rows):
            chunk = records[start : start + rows]
            yield list(read_json(chunk, range(start + 1, start + 1 + len(chunk)), origin, self.merge_key))

    def _parquet_parts(self, file: FileInfo, origin: str, rows: int) -> Iterator[list[Piece]]:
        folders = dict(part.split("=", 1) for part in file.path.split("/")[:-1] if "=" in part)
        with self.storage.reading(file.path) as raw, parquet_errors(origin):
            first = 1
            for batch in pq.ParquetFile(raw, coerce_int96_timestamp_unit="us").iter_batches(rows):
                table = pa.Table.from_batches([batch])
                table = table.select([name for name in table.column_names if not name.startswith("__index_level_")])
                for name in folders.keys() - table.column_names:
                    value = None if folders[name] == DEFAULT_PARTITION else unquote(folders[name])
                    table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
                yield [Piece(table, origin, lines=range(first, first + len(table)))]
                first += len(table)


def _then_none(parts: Iterator[list[Piece]], skipped: int) -> Iterator[list[Piece] | None]:
    """Even an empty file has a part, to carry the position."""
    parts = islice(parts, skipped, None)
    yield next(parts, [])
    yield from parts
    yield None


def _decoded(content: bytes, origin: str, encoding: str | None) -> str:
    if encoding is None and b"\0" not in content:
        # A statistical guess can take a little Chinese in UTF-8 for Windows-1252.
        with suppress(UnicodeDecodeError):
            return content.decode().lstrip("\ufeff")
    from charset_normalizer import from_bytes  # Parquet needs none of it.

    text = from_bytes(
        content, cp_isolation=[encoding] if encoding else _ENCODINGS, threshold=1 if encoding else 0.2
    ).best()
    if text is None or "\0" in str(text):
        raise UsageError(
            f"{origin} is not Parquet, nor text in {encoding or 'Unicode or Windows-1252'} without NUL characters. "
            "Save a spreadsheet as CSV; for other text, name its encoding with `encoding` or --encoding."
        )
    return str(text).lstrip("\ufeff")


def _kind(name: str) -> tuple[str, str | None]:
    stem, suffix = os.path.splitext(name.lower())
    return (os.path.splitext(stem)[1], _CODECS[suffix]) if suffix in _CODECS else (suffix, None)
