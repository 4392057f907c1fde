"""A Kafka topic of JSON records. The position is each partition's next offset; no consumer group keeps one."""

import importlib
import json
import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from laketender.errors import DamagedError, StorageError, UsageError
from laketender.ingest.policy import IngestPolicy
from laketender.ingest.sources.json_records import read_json
from laketender.ingest.sources.piece import Piece, digest, ending_at

TIMEOUT_SECONDS = 20
_MOST_MESSAGES = 100_000
_OURS = {"enable.auto.commit": False, "auto.offset.reset": "error", "enable.partition.eof": True}


@dataclass(frozen=True)
class KafkaSource:
    client: Any
    """The module `confluent_kafka`, which is an extra."""
    servers: str
    topic: str
    options: Mapping[str, str] = field(repr=False)
    policy: IngestPolicy = field(repr=False)
    merge_key: tuple[str, ...] | None = None
    """The key fields, if the records are to be merged."""

    @classmethod
    def at(cls, url: str, policy: IngestPolicy, merge_key: tuple[str, ...] | None) -> "KafkaSource":
        """The URL's query holds librdkafka's options."""
        parts = urlsplit(url)
        if not parts.netloc or "@" in parts.netloc or not parts.path.strip("/"):
            raise UsageError("A Kafka source reads kafka://HOST:PORT/TOPIC, with any client options after a `?`.")
        try:
            client = importlib.import_module("confluent_kafka")
        except ImportError as error:
            raise UsageError("Reading Kafka takes an extra: pip install 'laketender[kafka]'.") from error
        return cls(client, parts.netloc, parts.path.strip("/"), dict(parse_qsl(parts.query)), policy, merge_key)

    @property
    def position_key(self) -> str:
        """Brokers come and go, so only the topic counts."""
        return f"laketender.checkpoint.{digest('kafka', self.topic)}"

    def pieces(self, position: str | None) -> Generator[Piece, None, None]:
        offsets = {int(partition): offset for partition, offset in json.loads(position or "{}").items()}
        options = {"bootstrap.servers": self.servers, "group.id": "laketender", **self.options, **_OURS}
        try:
            with closing(self.client.Consumer(options)) as consumer:
                yield from self._read(consumer, offsets, self._ends(consumer, offsets))
        except self.client.KafkaException as error:
            raise StorageError(f"Cannot read the topic {self.topic} at {self.servers}: {error.args[0].str()}") from None

    def _ends(self, consumer: Any, offsets: dict[int, int]) -> dict[int, int]:
        """Where each partition with new messages ends just now. A partition that is new starts at its beginning."""
        found = consumer.list_topics(self.topic, TIMEOUT_SECONDS).topics[self.topic]
        if found.error:
            raise self.client.KafkaException(found.error)
        ends = dict[int, int]()
        for partition in found.partitions:
            low, high = consumer.get_watermark_offsets(
                self.client.TopicPartition(self.topic, partition), TIMEOUT_SECONDS
            )
            if not low <= offsets.setdefault(partition, low) <= high:
                raise DamagedError(
                    f"The table has read partition {partition} of {self.topic} up to offset {offsets[partition]}, but "
                    f"Kafka now holds {low} to {high}, so records would be missed. Load them from elsewhere, and go "
                    "on from a topic of another name."
                )
            ends |= {partition: high} if offsets[partition] < high else {}
        return ends

    def _read(self, consumer: Any, offsets: dict[int, int], ends: dict[int, int]) -> Iterator[Piece]:
        consumer.assign([self.client.TopicPartition(self.topic, each, offsets[each]) for each in ends])
        last_heard = time.monotonic()
        while ends:
            values: dict[int, dict[int, bytes]] = defaultdict(dict)
            for message in consumer.consume(min(self.policy.batch_rows, _MOST_MESSAGES), 0.2):
                partition, error, last_heard = message.partition(), message.error(), time.monotonic()
                if error and error.code() != self.client.KafkaError._PARTITION_EOF:
                    raise self.client.KafkaException(error)
                if not error:
                    # A message with no value only tells Kafka's own compaction to drop a key.
                    values[partition][message.offset()] = message.value() or b""
                if error or message.offset() + 1 >= ends.get(partition, 0):
                    ends.pop(partition, None)
            if values:
                for partition, messages in values.items():
                    offsets[partition] = max(messages) + 1
                    yield from ending_at(json.dumps(offsets), self._pieces(partition, messages), self.topic)
                last_heard = time.monotonic()
            elif time.monotonic() - last_heard > TIMEOUT_SECONDS:
                raise StorageError(f"Kafka at {self.servers} sent nothing of {self.topic} for {TIMEOUT_SECONDS} s.")

    def _pieces(self, partition: int, messages: Mapping[int, bytes]) -> Iterator[Piece]:
        texts = [value.decode(errors="surrogateescape") for value in messages.values()]
        return read_json(texts, list(messages), f"{self.topic}/{partition}", self.merge_key)
