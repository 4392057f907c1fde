"""Our definitions, with sensors that tick often."""

from laketender_orchestration.definitions import laketender_definitions

defs = laketender_definitions(sensor_interval_seconds=5)
