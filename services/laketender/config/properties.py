"""A writer's own properties, in the forms in which Spark and Flink jobs keep them."""

import json
import re
from contextlib import suppress
from pathlib import Path

import javaproperties

from laketender.config.text import read_text
from laketender.errors import UsageError

_QUOTED = r"""\s*(?:\.option\()?(["'])(?P<key>[\w.-]+)\1\s*[:=,]\s*(["']?)(?P<value>.*?)\3\s*\)?\s*[,\\]?\s*"""
_FLAG = r"""\s*--hoodie-conf\s+(["']?)(?P<key>[\w.-]+)=(?P<value>.*?)\1\s*\\?\s*"""


def read_writer_properties(path: Path) -> dict[str, str]:
    """From a properties or .conf file, `--hoodie-conf` flags, JSON, or a quoted pair a line as in code and SQL."""
    text = read_text(path)
    with suppress(ValueError):
        if isinstance(pairs := json.loads(text), dict):
            text = json.dumps(pairs, indent=0, ensure_ascii=False)
    lines = [_as_property(line) for line in text.splitlines()]
    try:
        found = javaproperties.loads("\n".join(lines))
    except ValueError:
        raise UsageError(f"{path} has a broken \\u escape. Write a backslash as two.") from None
    properties = {key: value.strip() for key, value in found.items() if re.fullmatch(r"[\w-]+\.[\w.-]+", key)}
    if not properties:
        raise UsageError(f"{path} holds no properties. Write one `key=value` a line.")
    return properties


def _as_property(line: str) -> str:
    match = re.fullmatch(_QUOTED, line) or re.fullmatch(_FLAG, line)
    return str(javaproperties.join_key_value(match["key"], match["value"])) if match else line
