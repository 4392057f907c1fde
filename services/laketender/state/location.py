"""What can be told of the store without opening it, which is slow."""

import os
from urllib.parse import unquote


def may_exist(url: str) -> bool:
    file = url.removeprefix("sqlite:///")
    return file == url or os.path.exists(unquote(file))
