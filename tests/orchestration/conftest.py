from tests.support.pipelines import lake  # noqa: F401
