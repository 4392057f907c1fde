"""A local disk that behaves as an object store does: a file appears whole or not at all.

Hadoop keeps a `.name.crc` twin of each local file and fails a read if it is stale, so it goes with its file.
"""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from stat import S_ISDIR
from typing import IO, Any, BinaryIO

_OPEN_FILES = "/proc/self/fd"


class LocalDisk:
    """It answers to fsspec's names, but importing fsspec would be a tenth of a short command."""

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[dict[str, Any]]:
        # Through the open folder, the system need not walk the whole path again for each file.
        found, folder = [], os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in os.listdir(folder):
                try:
                    found.append(_entry(f"{path}/{name}", os.stat(name, dir_fd=folder)))
                except FileNotFoundError:
                    continue
        finally:
            os.close(folder)
        return found

    def info(self, path: str) -> dict[str, Any]:
        return _entry(path, os.stat(path))

    def open(self, path: str, mode: str = "rb") -> IO[Any]:
        return open(path, mode)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        os.makedirs(path, exist_ok=exist_ok)

    def rmdir(self, path: str) -> None:
        os.rmdir(path)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **options: Any) -> bytes:
        """Python takes memory for the size asked for, so a range is first cut to the file."""
        with open(path, "rb") as file:
            first, last, _ = slice(start, end).indices(os.fstat(file.fileno()).st_size)
            file.seek(first)
            return file.read(-1 if end is None else max(last - first, 0))

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **options: Any) -> None:
        if not value and mode == "create":
            os.makedirs(os.path.dirname(path), exist_ok=True)
            open(path, "xb").close()
            _remove(_checksum_twin(path))
            return
        with _staged(path, _beside(path, f".partial-{uuid.uuid4().hex}"), replace=mode != "create") as file:
            file.write(value)

    @contextmanager
    def writing(self, path: str) -> Iterator[BinaryIO]:
        with _staged(path, _partial_twin(path), replace=True) as file:
            yield file

    def mv_file(self, source: str, path: str) -> None:
        _remove(_checksum_twin(path))
        os.replace(source, path)
        folder = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def rm_file(self, path: str) -> None:
        for name in (_checksum_twin(path), _partial_twin(path), path):
            _remove(name)

    def renew(self, path: str, value: bytes) -> bool:
        # Touching the open file cannot disturb a successor that has taken the name meanwhile.
        with open(path, "rb") as file:
            if file.read() != value:
                return False
            os.utime(file.fileno())
            return True


def _entry(path: str, status: os.stat_result) -> dict[str, Any]:
    kind = "directory" if S_ISDIR(status.st_mode) else "file"
    return {"name": path, "type": kind, "size": status.st_size, "mtime": status.st_mtime}


@contextmanager
def _staged(path: str, stage: str, replace: bool) -> Iterator[BinaryIO]:
    """Where the system has files with no name, a killed writer leaves nothing, and a new file no stage."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        nameless = _nameless_file(folder)
        with open(stage if nameless is None else nameless, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            source = stage if nameless is None else f"{_OPEN_FILES}/{nameless}"
            if not replace:
                os.link(source, path, src_dir_fd=folder)
            elif nameless is not None:
                _remove(stage)
                os.link(source, stage, src_dir_fd=folder)
        _remove(_checksum_twin(path))
        if replace:
            os.replace(stage, path)
        os.fsync(folder)
    finally:
        os.close(folder)
        _remove(stage)


def _nameless_file(folder: int) -> int | None:
    with suppress(OSError):
        if hasattr(os, "O_TMPFILE") and os.path.isdir(_OPEN_FILES):
            return os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o666, dir_fd=folder)
    return None


def _beside(path: str, name: str) -> str:
    return os.path.join(os.path.dirname(path), name)


def _checksum_twin(path: str) -> str:
    return _beside(path, f".{os.path.basename(path)}.crc")


def _partial_twin(path: str) -> str:
    """A name that Hudi's listings pass over, and that deleting `path` finds again after a crash."""
    return _beside(path, f".partial-{hashlib.sha256(os.path.basename(path).encode()).hexdigest()[:32]}")


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
