"""Java properties files."""

import javaproperties

from laketender.errors import DamagedError


def decode_properties(content: bytes) -> dict[str, str]:
    try:
        return dict(javaproperties.loads(content.decode("latin-1")))
    except ValueError as error:
        raise DamagedError(f"not a Java properties file ({error})") from error


def encode_properties(values: dict[str, str]) -> bytes:
    return str(javaproperties.dumps(values, timestamp=False, sort_keys=True)).encode("latin-1")
