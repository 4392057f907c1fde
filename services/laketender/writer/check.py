"""A writer's own properties, held against what it must set. Only values of the required keys are ever quoted."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from laketender.writer.requirements import SERVICES_SWITCH, Division, Requirement


@dataclass(frozen=True)
class Shortfall:
    key: str
    """As the writer spells it, if it has it."""
    found: str | None
    wanted: str
    why: str
    unsafe: bool

    def __str__(self) -> str:
        found = "is not set" if self.found is None else f"is {self.found}"
        return f"{self.key} {found}; set it to {self.wanted}. {self.why}"


def check_writer(division: Division, properties: Mapping[str, str]) -> list[Shortfall]:
    """The unsafe ones first. Keys are matched exactly, as Hudi matches them."""
    runs_no_services = properties.get(SERVICES_SWITCH, "").lower() == "false"
    relevant = (one for one in division.requirements if not (runs_no_services and one.met_without_services))
    shortfalls = [shortfall for one in relevant if (shortfall := _shortfall(one, properties))]
    return sorted(shortfalls, key=lambda one: not one.unsafe)


def _shortfall(need: Requirement, properties: Mapping[str, str]) -> Shortfall | None:
    given = {key: properties[key] for key in (need.key, *need.other_keys) if key in properties}
    accepted = {_meaning(value) for value in (need.value, *need.other_values)}
    for key, value in given.items():
        if _meaning(value) not in accepted:
            return Shortfall(key, value, need.value, need.why, need.for_safety)
    if given or (need.default is not None and _meaning(need.default) in accepted):
        return None
    near = next((key for key in properties if key.lower().endswith(need.key)), None)
    why = f"Hudi may not read it as {near}." if near else need.why
    return Shortfall(need.key, None, need.value, why, need.for_safety)


def _meaning(value: str) -> str:
    """Words and flags mean the same in either case; paths and class names do not."""
    value = value.strip()
    if re.fullmatch(r"true|false|lazy|\w+_concurrency_control", value.lower()):
        return value.lower()
    return re.sub(r"^file:(//)?", "", value).rstrip("/")
