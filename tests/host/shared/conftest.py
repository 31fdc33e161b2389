from tests.support.postgres import postgres, postgres_installation, postgres_url  # noqa: F401
