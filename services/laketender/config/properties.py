"""A writer's own properties, in the forms in which Spark and Flink jobs keep them."""

import re
from pathlib import Path

import javaproperties

from laketender.config.text import read_text
from laketender.errors import UsageError
from laketender.storage.locks.protocol import Provider

LOCK_PROVIDER_KEY = "hoodie.write.lock.provider"
LOCK_CLASSES = {
    "filesystem": "org.apache.hudi.client.transaction.lock.FileSystemBasedLockProvider",
    "storage": "org.apache.hudi.client.transaction.lock.StorageBasedLockProvider",
    "zookeeper": "org.apache.hudi.client.transaction.lock.ZookeeperBasedLockProvider",
    "dynamodb": "org.apache.hudi.aws.transaction.lock.DynamoDBBasedLockProvider",
}
_QUOTED = r"""\s*(?:\.option\()?(["'])(?P<key>[\w.-]+)\1\s*[:=,]\s*(["']?)(?P<value>.*?)\3\s*\)?\s*[,\\]?\s*"""
_FLAG = r"""\s*--(?:hoodie-)?conf\s+(["']?)(?P<key>[\w.-]+)=(?P<value>.*?)\1\s*\\?\s*"""


def read_writer_properties(path: Path) -> dict[str, str]:
    """From a properties file, spark-defaults.conf, `--conf` flags, or one quoted pair a line as in code and SQL."""
    lines = [_as_property(line) for line in read_text(path).splitlines()]
    try:
        found = javaproperties.loads("\n".join(lines))
    except ValueError:
        raise UsageError(f"{path} has a broken \\u escape. Write a backslash as two.") from None
    properties = {_bare(key): value.strip() for key, value in found.items() if re.fullmatch(r"[\w-]+\.[\w.-]+", key)}
    if not properties:
        raise UsageError(f"{path} holds no properties. Write one `key=value` a line.")
    return properties


def provider_of(class_name: str) -> Provider:
    for provider in Provider:
        if LOCK_CLASSES.get(provider, provider).rpartition(".")[2].lower() == class_name.rpartition(".")[2].lower():
            return provider
    raise UsageError(
        f"{class_name} is not a lock that Laketender can share with the writer. "
        f"Move the writer to one of these: {', '.join(one for one in Provider if one is not Provider.NONE)}."
    )


def _as_property(line: str) -> str:
    match = re.fullmatch(_QUOTED, line) or re.fullmatch(_FLAG, line)
    return str(javaproperties.join_key_value(match["key"], match["value"])) if match else line


def _bare(key: str) -> str:
    return re.sub(r"^spark\.(hadoop\.)?(?=hoodie\.)", "", key)
