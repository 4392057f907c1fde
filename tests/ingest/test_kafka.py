"""Against a real broker: one KRaft node on 127.0.0.1, from Maven's jars."""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from laketender.ingest.policy import IngestPolicy, Operation
from laketender.ingest.streamer import ingest
from laketender.outcome import Failed, NothingDue
from tests.ingest.reading import read
from tests.support.servers import free_port, need, serving
from tests.support.tables import build, key

pytestmark = pytest.mark.slow
VERSION = "4.1.1"
POM = f"""<project><modelVersion>4.0.0</modelVersion><groupId>t</groupId><artifactId>t</artifactId><version>1</version>
<dependencies><dependency>
<groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{VERSION}</version>
</dependency></dependencies></project>"""


def kafka_jars(scratch):
    folder = Path(os.environ.get("HUDI_JARS", Path.home() / ".cache" / "hudi-jars"), f"kafka-{VERSION}")
    if not folder.exists():
        (scratch / "pom.xml").write_text(POM)
        subprocess.run(["mvn", "-B", "-q", "dependency:copy-dependencies"], check=True, cwd=scratch)
        shutil.copytree(scratch / "target" / "dependency", folder)
    return folder


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    need(shutil.which("java") and shutil.which("mvn"), "Java and Maven")
    scratch, port, controller = tmp_path_factory.mktemp("kafka"), free_port(), free_port()
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@127.0.0.1:{controller}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}",
        "log.dirs": scratch / "logs",
        "num.partitions": 2,
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "log.cleaner.dedupe.buffer.size": 2**21,
    }
    (config := scratch / "server.properties").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
    java = ["java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-cp", f"{kafka_jars(scratch)}/*"]
    format_storage = ["kafka.tools.StorageTool", "format", "-t", "A" * 21 + "w", "-c", str(config)]
    subprocess.run([*java, *format_storage], check=True, capture_output=True)
    with serving([*java, "kafka.Kafka", str(config)], port):
        yield f"127.0.0.1:{port}"


def test_a_topic_is_read_once_from_the_offsets_in_the_commit_and_a_gap_is_an_error(broker, tmp_path):
    kafka, admin = pytest.importorskip("confluent_kafka"), pytest.importorskip("confluent_kafka.admin")
    producer, t = kafka.Producer({"bootstrap.servers": broker}), build(tmp_path / "t", partitions=())

    def send(numbers, *others):
        for number, value in enumerate([*(json.dumps({"id": key(n), "ts": 1}) for n in numbers), *others]):
            producer.produce("orders", value, partition=number % 2)
        assert producer.flush(120) == 0

    rejects = tmp_path / "bad"
    policy = IngestPolicy(Operation.BULK_INSERT, source=f"kafka://{broker}/orders", reject_file=str(rejects))
    send(range(7), b"\xff not JSON", None)
    outcome = ingest(t.table, replace(policy, batch_rows=3))
    assert (outcome.figures["inserts"], outcome.figures["rejected"]) == (7, 1)
    assert json.loads(rejects.read_text())["origin"] == "orders/1"
    assert isinstance(ingest(t.table, policy), NothingDue)
    send(range(7, 10))
    ingest(t.table, policy)
    assert sorted(read(t.table)["id"].to_pylist()) == [key(n) for n in range(10)]

    send([10])
    client = admin.AdminClient({"bootstrap.servers": broker})
    for expiry in client.delete_records([kafka.TopicPartition("orders", 0, kafka.OFFSET_END)]).values():
        expiry.result()
    outcome = ingest(t.table, policy)
    assert isinstance(outcome, Failed)
    assert "records would be missed" in outcome.message
    assert "Unknown topic" in ingest(t.table, replace(policy, source=f"kafka://{broker}/misspelt")).message
