"""Arrow's many ways to report a damaged Parquet file, as one error."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from laketender.errors import DamagedError


@contextmanager
def parquet_errors(origin: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, DamagedError, UnicodeDecodeError) as error:
        if isinstance(error, DamagedError) and origin in str(error):
            raise
        # Arrow reports bad bytes as an OSError of its own making; the store's have a number or a class.
        if isinstance(error, MemoryError) or getattr(error, "errno", None) or type(error) in OSError.__subclasses__():
            raise
        raise DamagedError(f"Parquet in {origin} cannot be read ({error}). Restore the file from a copy.") from error
