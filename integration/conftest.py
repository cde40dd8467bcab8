import pytest

from integration.databases.servers import ChromaServer


@pytest.fixture(scope="session")
def chroma_server(tmp_path_factory):
    """The URL of a real Chroma server on loopback."""
    with ChromaServer(tmp_path_factory.mktemp("chroma-server")) as server:
        yield server.url
