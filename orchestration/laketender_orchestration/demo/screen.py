"""The demo as the terminal tells it: a bar for the ratio after each write, and a line for each run."""

from rich.console import Console
from rich.text import Text

from laketender.state.records import RunRecord

_WIDTH = 36


class Screen:
    def __init__(self, threshold: float | None, quiet: bool) -> None:
        self._threshold, self._console = threshold, Console(quiet=quiet, highlight=False, markup=False)

    def say(self, words: str, style: str = "") -> None:
        self._console.print(words, style=style or None, soft_wrap=True)

    def ratio(self, ratio: float, cause: str) -> None:
        """The threshold stands at the middle of the bar."""
        threshold = self._threshold or 1.0
        filled = min(_WIDTH, round(ratio / threshold * _WIDTH / 2))
        cells = "█" * filled + "·" * (_WIDTH - filled)
        bar = Text(f"{cells[: _WIDTH // 2]}|{cells[_WIDTH // 2 :]}", "yellow" if ratio >= threshold else "green")
        self._console.print(Text.assemble(f"  log/base {ratio:4.2f} ", bar, " ", (cause, "dim")), soft_wrap=True)

    def fired(self, sensor: str) -> None:
        self.say(f"Sensor {sensor} fired.", "bold cyan")

    def ran(self, record: RunRecord) -> None:
        style = {"done": "bold green", "failed": "bold red"}.get(record.outcome, "yellow")
        self.say(f"{record.service}: {record.outcome.replace('_', ' ')}. {record.message}", style)
