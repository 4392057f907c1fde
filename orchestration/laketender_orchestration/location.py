"""The code location that `workspace.yaml` and `laketender up` load."""

from laketender_orchestration.definitions import laketender_definitions

defs = laketender_definitions()
