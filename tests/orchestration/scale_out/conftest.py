from tests.support.stack import stack  # noqa: F401
