"""Start-up costs that a short-lived process can spare. They change the whole process, so only `main` asks."""

import gc
import os
import sys


class _WithoutPandas:
    """Wherever pandas is installed, Arrow imports it to convert its first Python value."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("This command runs without pandas.", name=name)


def start_lean(keep_pandas: bool) -> None:
    # Nothing here does linear algebra, and idle OpenBLAS threads spin for a while at NumPy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage.
    gc.set_threshold(50_000)
    if not keep_pandas:
        sys.meta_path.insert(0, _WithoutPandas())  # type: ignore[arg-type]
