"""Java properties files."""

import javaproperties

from laketender.errors import DamagedError
from laketender.formats.limits import MAX_CONTINUED_LINES, MAX_PROPERTIES_BYTES, require_within


def decode_properties(content: bytes) -> dict[str, str]:
    require_within(len(content), MAX_PROPERTIES_BYTES, "A properties file")
    continued = sum((len(line) - len(line.rstrip(b"\\"))) % 2 for line in content.splitlines())
    require_within(continued, MAX_CONTINUED_LINES, "A properties file", "continued lines")
    try:
        return dict(javaproperties.loads(content.decode("latin-1")))
    except ValueError as error:
        raise DamagedError(f"not a Java properties file ({error})") from error


def encode_properties(values: dict[str, str]) -> bytes:
    return str(javaproperties.dumps(values, timestamp=False, sort_keys=True)).encode("latin-1")
