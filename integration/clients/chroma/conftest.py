import os
from urllib.parse import urlsplit
from uuid import uuid4

import chromadb
import pytest
from chromadb.config import Settings
from chromadb.utils.embedding_functions import ONNXMiniLM_L6_V2

from integration.clients.chroma.words import word_vectors
from vecpress.clients import chroma as ours

os.environ.update(HAYSTACK_TELEMETRY_ENABLED="False", MEM0_TELEMETRY="False")  # read when they are imported


@pytest.fixture(autouse=True)
def _no_download(monkeypatch):
    """Chroma's default embedding function would fetch its model."""
    monkeypatch.setattr(ONNXMiniLM_L6_V2, "__call__", lambda _, input: word_vectors(input))


@pytest.fixture
def server(chroma_server):
    """Gives the arguments of an HTTP client for a new, empty database."""
    address = urlsplit(chroma_server)
    settings = Settings(
        chroma_api_impl="chromadb.api.fastapi.FastAPI",
        chroma_server_host=address.hostname,
        chroma_server_http_port=address.port,
    )
    admin = chromadb.AdminClient(settings)

    def new_database():
        admin.create_database(name := f"db-{uuid4()}")
        return {"host": address.hostname, "port": address.port, "database": name}

    return new_database


@pytest.fixture(params=["persistent", "http", "local"])
def kind(request):
    return request.param


@pytest.fixture
def connect(kind, tmp_path, request):
    """Opens one of our clients, always on the same database. With `module=chromadb`, Chroma's on another."""
    clients, places = [], {}

    def opened(module=ours, **options):
        if kind == "http":
            places[module] = places.get(module) or request.getfixturevalue("server")()
            clients.append(module.HttpClient(**places[module], **options))
        else:
            make = module.LocalClient if kind == "local" and module is ours else module.PersistentClient
            clients.append(make(tmp_path / ("ours" if module is ours else "theirs"), **options))
        return clients[-1]

    yield opened
    for client in clients:
        client.close()


@pytest.fixture
def client(connect):
    return connect()
