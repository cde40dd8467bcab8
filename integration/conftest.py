import pytest

from integration.chroma.servers import ChromaServer
from integration.postgres.server import Database, any_server


@pytest.fixture(scope="session")
def chroma_server(tmp_path_factory):
    """The URL of a real Chroma server on loopback."""
    with ChromaServer(tmp_path_factory.mktemp("chroma-server")) as server:
        yield server.url


@pytest.fixture(scope="session")
def postgres_server():
    """A superuser's URL of a real PostgreSQL server with pgvector."""
    with any_server() as url:
        yield url


@pytest.fixture
def postgres_url(postgres_server):
    """The owner's URL of an empty database."""
    with Database(postgres_server) as database:
        yield database.url
