"""Reading a file that a person saved."""

from pathlib import Path

from charset_normalizer import from_bytes

from laketender.errors import UsageError


def read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    text = from_bytes(content, threshold=1.0, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise UsageError(f"{path} is not text. Save it as UTF-8.")
    return str(text)
