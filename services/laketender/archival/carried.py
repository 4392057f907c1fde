"""What writers look up in the newest active commit that has it: the schema, and each streamer's checkpoint."""

import json
from collections.abc import Iterator, Mapping

from laketender.retention.bounds import Bound
from laketender.table.timeline import Timeline

_SCHEMA = "schema"
_SPARK_SINK = "_hudi_streaming_sink_checkpoint"
_HUDI_STREAMER = ("deltastreamer.checkpoint.", "streamer.checkpoint.")


def carried_bounds(timeline: Timeline, checkpoints: bool) -> Iterator[Bound]:
    newest: dict[str, str] = {}
    for commit in timeline.commits:
        newest |= dict.fromkeys(_carried(timeline.commit_metadata(commit).extra), commit.time)
    for name, time in newest.items():
        if name == _SCHEMA:
            yield Bound(time, f"Commit {time} is the newest that holds the table's schema.", time, on_commits_only=True)
        elif checkpoints:
            reason = (
                f"Commit {time} holds the newest checkpoint of {name}, which would start over without it. "
                "If that streamer is retired, archive once with `keep_checkpoints` off."
            )
            yield Bound(time, reason, "checkpoint", on_commits_only=True)


def _carried(extra: Mapping[str, str]) -> Iterator[str]:
    for key, value in extra.items():
        if not value:
            continue
        if key.startswith(_HUDI_STREAMER):
            # It has changed its key between releases, and reads all of them from one commit.
            yield "Hudi Streamer"
        elif key == _SPARK_SINK:
            yield from (f"the Spark stream {writer!r}" for writer in _writers(value))
        elif key == _SCHEMA:
            yield key
        elif "checkpoint" in key.lower():
            yield repr(key)


def _writers(value: str) -> list[str]:
    try:
        return list(json.loads(value).keys())
    except (ValueError, AttributeError):
        return [""]
