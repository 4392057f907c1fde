"""What every examination looks at, gathered once."""

import time
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from laketender.config.model import TableConfig
from laketender.config.services import Service
from laketender.errors import UsageError
from laketender.fleet.ranking import strain
from laketender.fleet.standing import Standing
from laketender.health.measure import measure
from laketender.health.model import Health
from laketender.outcome import Failed, Outcome, outcome_of
from laketender.table.instant import Instant
from laketender.table.table import Table
from laketender.table.timeline import Timeline
from laketender.table.view import TableView


@dataclass(frozen=True)
class Patient:
    entry: TableConfig
    table: Table
    standing: Standing
    now: float = field(default_factory=time.time)

    @cached_property
    def view(self) -> TableView:
        return self.table.view(tolerant=True)

    @property
    def timeline(self) -> Timeline:
        return self.view.timeline

    @cached_property
    def health(self) -> Health:
        return measure(self.table, self.view)

    @cached_property
    def groups_held(self) -> Counter[Instant]:
        """By pending plan."""
        return Counter(self.view.planned.values())

    def is_at_limit(self, figure: str) -> bool:
        return strain(self.health.figures(), self.standing.limits)[figure] >= 1

    def policy(self, service: Service) -> Any:
        return self.entry.service(service).policy

    def dry_run(self, service: Service, **settings: Any) -> Outcome:
        """What the service would do if its sensor started it now."""
        config = self.entry.service(service)
        policy, run = replace(config.policy, **settings), config.run(dry_run=True)
        try:
            return outcome_of(lambda: self.entry.function(service)(self.table, policy, run))
        except UsageError as error:
            return Failed(str(error))
