import os
import uuid
from contextlib import ExitStack

import psycopg
import pytest

import vecpress
from integration.postgres.server import Database, PostgresServer

os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "False"  # read when Haystack is imported


@pytest.fixture(scope="session")
def shared_database(postgres_server):
    """One without pgvector, in which tests tell their tables apart by name."""
    with Database(postgres_server) as database:
        yield database


@pytest.fixture
def database(postgres_server):
    """An empty one, with pgvector."""
    with Database(postgres_server, pgvector=True) as database:
        yield database


@pytest.fixture(scope="module")
def own_server():
    """One that a test may stop, copy or crash, even if POSTGRES_URL is set."""
    with PostgresServer() as server:
        yield server


@pytest.fixture
def name():
    return f"t{uuid.uuid4().hex[:12]}"


@pytest.fixture
def location(shared_database, name):
    return f"{shared_database.url}#{name}"


@pytest.fixture
def closing():
    """Closes what it is given when the test ends."""
    with ExitStack() as stack:
        yield lambda thing: stack.callback(thing.close) and thing


@pytest.fixture
def connect(shared_database, closing):
    """Connects as the owner of the shared database. A statement that waits for a lock fails, and does not hang."""
    return lambda url=shared_database.url, **options: closing(
        psycopg.connect(url, options="-c lock_timeout=5s", **options)
    )


@pytest.fixture
def sql(connect):
    return connect(autocommit=True).execute


@pytest.fixture
def open_at(closing):
    return lambda location, **options: closing(vecpress.open(location, **options))
