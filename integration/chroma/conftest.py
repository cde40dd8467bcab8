import uuid

import chromadb
import pytest


@pytest.fixture
def client(tmp_path):
    with chromadb.PersistentClient(tmp_path) as client:
        yield client


@pytest.fixture
def server_location(chroma_server):
    return f"chroma:{chroma_server}#test-{uuid.uuid4().hex}"


@pytest.fixture
def files_of():
    """The bytes of every file in a folder."""
    return lambda folder: {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
