"""The demo's code location. Its sensors look more often, since someone is watching."""

from laketender_orchestration.definitions import laketender_definitions

defs = laketender_definitions(sensor_interval_seconds=5)
