"""Amazon S3 and stores that speak its protocol, through s3fs, with one request where one will do."""

import errno
import io
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, BinaryIO, cast

from aiohttp import ClientError
from botocore.exceptions import BotoCoreError
from fsspec.asyn import sync
from s3fs import S3FileSystem

from laketender.errors import UsageError
from laketender.storage.s3_files import PART_BYTES, PARTS_AT_ONCE, READ_AHEAD_BYTES, RangedFile, Upload
from laketender.storage.usage import Usage

KEYS_PER_DELETE = 1000
_WRITE_ID = "laketender-write"
_S3FS_OPTIONS = ("profile", "endpoint_url", "key", "secret", "token", "anon", "requester_pays")
_ENCRYPTION_OPTIONS = {"server_side_encryption": "ServerSideEncryption", "kms_key_id": "SSEKMSKeyId"}
OPTIONS = (*_S3FS_OPTIONS, *_ENCRYPTION_OPTIONS, "region", "ca_bundle", "attempts")


class S3:
    """Paths are `bucket/key`. botocore backs off and retries when the store throttles or a reply is lost."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        if unknown := sorted(set(options) - set(OPTIONS)):
            raise UsageError(f"storage_options has {', '.join(unknown)}; S3 takes {', '.join(OPTIONS)}.")
        if not str(options.get("attempts", 1)).isdecimal():
            raise UsageError("storage_options has attempts that is not a whole number.")
        self._options = dict(options)

    def __reduce__(self) -> tuple[Any, ...]:
        return S3, (self._options,)

    @cached_property
    def _s3fs(self) -> Any:
        options = self._options
        client = {"region_name": options.get("region"), "verify": options.get("ca_bundle")}
        retries = {"mode": "standard", "total_max_attempts": max(1, int(options.get("attempts", 8)))}
        return _CountedS3FileSystem(
            **{name: options[name] for name in _S3FS_OPTIONS if name in options},
            client_kwargs={name: value for name, value in client.items() if value},
            config_kwargs={"retries": retries, "max_pool_connections": 32},
            s3_additional_kwargs={sent: options[name] for name, sent in _ENCRYPTION_OPTIONS.items() if name in options},
            use_listings_cache=False,
        )

    @property
    def usage(self) -> Usage:
        """Of every table in this process that has the same options."""
        return cast(Usage, self._s3fs.usage)

    def ls(self, path: str, detail: bool = True) -> list[dict[str, Any]]:
        return [entry for entry in self._listing(path, Delimiter="/") if not _is_folder_mark(entry)]

    def files_below(self, path: str) -> list[dict[str, Any]]:
        return [entry for entry in self._listing(path) if not _is_folder_mark(entry)]

    def info(self, path: str) -> dict[str, Any]:
        head = self.call("head_object", path)
        return {"name": path, "type": "file", "size": head["ContentLength"], "mtime": head["LastModified"]}

    def cat_file(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        if start is not None and end is not None and 0 <= start < end - PART_BYTES:
            with ThreadPoolExecutor(PARTS_AT_ONCE) as pool:
                spans = [(at, min(at + PART_BYTES, end)) for at in range(start, end, PART_BYTES)]
                return b"".join(pool.map(lambda span: self.cat_file(path, *span), spans))
        if start is not None and start == end:
            return b""
        with self._errors():
            return cast(bytes, self._s3fs.cat_file(path, start=start, end=end))

    def open(self, path: str, mode: str = "rb") -> BinaryIO:
        return cast(BinaryIO, io.BufferedReader(RangedFile(self, path), READ_AHEAD_BYTES))

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite") -> None:
        if mode != "create":
            self.call("put_object", path, Body=value)
        elif not self.swap(path, value, None):
            raise FileExistsError(errno.EEXIST, "exists", path)

    def read_versioned(self, path: str) -> tuple[bytes, str]:
        reply = self.call("get_object", path)
        return self._body(reply), reply["ETag"]

    def read_tail(self, path: str, most: int) -> tuple[bytes, int]:
        """The object's last bytes, and its size."""
        try:
            reply = self.call("get_object", path, Range=f"bytes=-{most}")
            tail = self._body(reply)
        except FileNotFoundError:
            raise
        except OSError:
            # Some stores take no range of an empty object, and only this way is a broken body read again.
            return b"", self.info(path)["size"]
        return tail, int(reply.get("ContentRange", "").rpartition("/")[2] or len(tail))

    def swap(self, path: str, value: bytes, version: str | None) -> bool:
        """Write only if the object is at this version or, with none, absent."""
        write_id = uuid.uuid4().hex
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        try:
            self.call("put_object", path, Body=value, Metadata={_WRITE_ID: write_id}, **condition)
        except OSError as error:
            # A retry after a lost reply fails its condition against our own first try.
            with suppress(OSError):
                metadata = self.call("head_object", path)["Metadata"]
                if write_id in (stored for name, stored in metadata.items() if name.lower() == _WRITE_ID):
                    return True
            if _status(error) in (409, 412) or (version and _status(error) == 404):
                return False
            raise
        return True

    def renew(self, path: str, value: bytes) -> bool:
        content, version = self.read_versioned(path)
        # Another thread or step of the same owner may renew first, which under KMS changes the version.
        return content == value and (self.swap(path, value, version) or self.read_versioned(path)[0] == value)

    @contextmanager
    def writing(self, path: str) -> Iterator[BinaryIO]:
        with ThreadPoolExecutor(PARTS_AT_ONCE) as pool:
            upload = Upload(self, path, pool)
            try:
                yield cast(BinaryIO, upload)
                upload.complete()
            except BaseException:
                upload.abort()
                raise

    def mv_file(self, source: str, path: str) -> None:
        self.call("copy_object", path, CopySource=dict(zip(("Bucket", "Key"), source.split("/", 1), strict=True)))
        self.rm_file(source)

    def rm_file(self, path: str) -> None:
        self.call("delete_object", path)

    def rm_files(self, paths: Sequence[str]) -> None:
        for at in range(0, len(paths), KEYS_PER_DELETE):
            keys = [{"Key": path.partition("/")[2]} for path in paths[at : at + KEYS_PER_DELETE]]
            reply = self.call("delete_objects", paths[at].partition("/")[0], Delete={"Objects": keys, "Quiet": True})
            for failure in reply.get("Errors", ()):
                self.rm_file(f"{paths[at].partition('/')[0]}/{failure['Key']}")

    def rm_tree(self, path: str) -> None:
        self.rm_files([entry["name"] for entry in self._listing(path)])

    def makedirs(self, path: str, exist_ok: bool = True) -> None:
        """Hadoop takes a key that ends in a slash for an empty folder."""
        self.call("put_object", f"{path}/", Body=b"")

    def _listing(self, path: str, **delimiter: str) -> list[dict[str, Any]]:
        bucket, _, key = path.partition("/")
        arguments, found = {"Prefix": f"{key}/" if key else "", **delimiter}, list[dict[str, Any]]()
        while True:
            page = self.call("list_objects_v2", bucket, **arguments)
            found += [
                {"name": f"{bucket}/{one['Key']}", "type": "file", "size": one["Size"], "mtime": one["LastModified"]}
                for one in page.get("Contents", ())
            ]
            folders = (one["Prefix"] for one in page.get("CommonPrefixes", ()))
            found += [{"name": f"{bucket}/{folder}", "type": "directory", "size": 0} for folder in folders]
            if not page.get("IsTruncated"):
                return found
            arguments["ContinuationToken"] = page["NextContinuationToken"]

    def call(self, method: str, path: str, **arguments: Any) -> Any:
        bucket, _, key = path.partition("/")
        with self._errors():
            return self._s3fs.call_s3(method, Bucket=bucket, **({"Key": key} if key else {}), **arguments)

    def _body(self, reply: Mapping[str, Any]) -> bytes:
        with self._errors():
            return cast(bytes, sync(self._s3fs.loop, reply["Body"].read))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, ValueError) as error:
            raise OSError(errno.EIO, str(error)) from error


def _is_folder_mark(entry: Mapping[str, Any]) -> bool:
    return bool(entry["type"] == "file" and entry["name"].endswith("/"))


def _status(error: OSError) -> int | None:
    response = getattr(error.__cause__, "response", None) or {}
    return cast(int | None, response.get("ResponseMetadata", {}).get("HTTPStatusCode"))


class _CountedS3FileSystem(S3FileSystem):  # type: ignore[misc]
    """fsspec keeps one of these for each set of options, so tables share connections."""

    retries = 2

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.usage, self._hooked = Usage(), None

    async def set_session(self, *arguments: Any, **options: Any) -> Any:
        client = await super().set_session(*arguments, **options)
        if client is not self._hooked:
            client.meta.events.register("before-send.s3", self._count_request)
            client.meta.events.register("after-call.s3.GetObject", self._count_read)
            self._hooked = client
        return client

    def _count_request(self, request: Any, **_: Any) -> None:
        size = request.headers.get("X-Amz-Decoded-Content-Length") or request.headers.get("Content-Length") or 0
        self.usage.requests += 1
        self.usage.written_bytes += int(size) if request.method == "PUT" else 0

    def _count_read(self, parsed: Mapping[str, Any], **_: Any) -> None:
        self.usage.read_bytes += parsed.get("ContentLength", 0)
