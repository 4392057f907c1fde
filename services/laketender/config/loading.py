"""Finding the configuration. Without a file, nothing that reads one is imported."""

import os
from pathlib import Path

from laketender.config.model import FILE_NAME, Config, sqlite_url

VARIABLE = "LAKETENDER_CONFIG"


def find_config(path: str | os.PathLike[str] | None = None) -> Config:
    """The file given, else the one that `LAKETENDER_CONFIG` names, else `./laketender.yaml`, else no tables."""
    named = path or os.environ.get(VARIABLE)
    if named or os.path.lexists(FILE_NAME):
        return load_config(named or FILE_NAME)
    return Config(None, _default_state_url(Path.cwd()))


def load_config(path: str | os.PathLike[str]) -> Config:
    from laketender.config.resolving import read_config

    file = Path(os.path.abspath(os.path.expanduser(path)))
    return read_config(file, _default_state_url(file.parent))


def _default_state_url(folder: Path) -> str:
    return sqlite_url(folder / ".laketender" / "state.db")
