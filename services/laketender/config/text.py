"""Reading a file that a person saved."""

import json
from contextlib import suppress
from pathlib import Path

from laketender.errors import UsageError


def read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    # Valid Unicode comes first: a statistical guess takes a short Chinese name in UTF-8 for Windows-1252.
    for encoding in (json.detect_encoding(content), "cp1252"):
        with suppress(UnicodeDecodeError):
            return content.decode(encoding)
    raise UsageError(f"{path} is not text. Save it as UTF-8.")
