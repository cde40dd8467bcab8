"""What our clients do beyond Chroma's: compress, share stores with the rest of vecpress, and leave nothing behind."""

import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import chromadb
import httpx
import numpy as np
import pyarrow.parquet as pq
import pytest
from chromadb.api import AsyncClientAPI, AsyncServerAPI, ServerAPI
from chromadb.api.models.AsyncCollection import AsyncCollection
from chromadb.config import Settings
from chromadb.errors import InvalidArgumentError, NotFoundError

import vecpress
from integration.chroma.servers import free_port
from integration.clients.chroma.words import Words
from vecpress.clients import chroma as ours
from vecpress.errors import InputError

WORDNET = pq.read_table(Path(__file__).parents[3] / "examples" / "wordnet.parquet")
VECTORS = np.stack(WORDNET["embedding"].to_numpy()).astype(np.float32)


@pytest.fixture
def location(kind, client, tmp_path, request, monkeypatch):
    """Where the rest of vecpress finds the client's collection `docs`."""
    if kind == "local":
        return f"faiss:{tmp_path / 'ours' / 'docs'}"
    monkeypatch.setenv("CHROMA_DATABASE", client.database)
    return f"chroma:{request.getfixturevalue('chroma_server') if kind == 'http' else tmp_path / 'ours'}#docs"


def test_the_module_has_the_names_and_signatures_of_chromadb():
    assert {*chromadb.__all__, "LocalClient", "PersistentClient", "Settings"} <= {*dir(ours)}
    assert (ours.errors, ours.config, ours.__version__) == (chromadb.errors, chromadb.config, chromadb.__version__)
    for name in "PersistentClient", "EphemeralClient", "HttpClient", "AsyncHttpClient", "RustClient":
        *parameters, _ = inspect.signature(getattr(ours, name)).parameters.values()
        expected = inspect.signature(getattr(chromadb, name)).parameters.values()
        assert [(each.name, each.default) for each in parameters] == [(each.name, each.default) for each in expected]


@pytest.mark.parametrize("api", [ServerAPI, AsyncServerAPI])
def test_chromas_private_calls_are_the_ones_that_we_answer(api):
    """A new call on records would reach a compressed collection unseen."""
    assert {name for name in api.__abstractmethods__ if name.startswith("_")} == {
        *("_add", "_update", "_upsert", "_get", "_peek", "_query", "_delete", "_count", "_modify"),
        *("_fork", "_fork_count", "_search", "_get_indexing_status"),
    }


def test_a_collection_fits_itself_and_is_a_store(connect, client, location, tmp_path):
    docs, vectors = client.create_collection("docs", metadata={"team": "red"}), VECTORS[:, :64].copy()
    assert type(docs) is chromadb.Collection
    for start in range(0, len(vectors), 1000):
        part = vectors[start : start + 1000]
        docs.add([f"id{start + row}" for row in range(len(part))], part)
    queries = vectors[:40] + vectors[40:80]
    distances = ((queries[:, None] - vectors) ** 2).sum(axis=2)
    found = connect().get_collection("docs").query(queries)
    rows = np.array([[int(id[2:]) for id in ids] for ids in found["ids"]])
    assert np.mean([np.isin(each, true.argsort()[:10]) for each, true in zip(rows, distances, strict=True)]) > 0.85
    np.testing.assert_allclose(found["distances"], np.take_along_axis(distances, rows, 1), rtol=0.25)
    with vecpress.open(location, read_only=True) as store:
        assert store.info()["fitted"]
        assert store.info()["code_size"] < 2 * 64
    np.savez(tmp_path / "same.npz", ids=[f"id{row}" for row in range(len(vectors))], vectors=vectors)
    assert vecpress.verify(str(tmp_path / "same.npz"), location).ok

    before = docs.get("id7", include=["embeddings"])["embeddings"]
    docs.update("id7", metadatas={"seen": True})
    docs.modify("renamed", {"team": "blue"})
    assert [(each.name, each.metadata) for each in client.list_collections()] == [("renamed", {"team": "blue"})]
    np.testing.assert_array_equal(connect().get_collection("renamed").peek(8)["embeddings"][7:], before)
    client.delete_collection("renamed")
    assert getattr(client, "plain", client).list_collections() == []
    assert not [path for path in tmp_path.glob("ours/*") if "vecpress-" in path.name or "renamed" in path.name]


def test_options_are_keywords_of_the_client(connect, location):
    connect(codec="float16", candidates=50).create_collection("docs").add("a", [0.1, 0.2])
    with vecpress.open(location) as store:
        assert store.info()["codec"] == "float16"
    assert connect(codec="int4").get_or_create_collection("docs").count() == 1
    with pytest.raises(TypeError, match="metric"):
        connect(metric="dot")
    with pytest.raises(InputError, match="nonsense"):
        connect(codec="nonsense")


def test_a_store_with_integer_ids(client, location):
    with vecpress.open(location, metric="dot") as store:
        store.upsert([7, 8, "x"], [[1, 0], [0, 1], [2, 2]], ["seven", "eight", None], [{"n": 7}, {"n": 8}, None])
    docs = client.get_collection("docs")
    assert docs.configuration["hnsw"]["space"] == "ip"
    docs.add(["7", "9"], [[5, 5], [-1, 0]])
    docs.update("7", metadatas={"m": 1})
    docs.upsert("8", [0, 3])
    assert docs.get(["9", "7"])["metadatas"] == [{"n": 7, "m": 1}, None]
    assert docs.query([0, 1], ids=["8", "x"])["distances"] == [pytest.approx([-2, -1])]
    docs.delete(["8"])
    with vecpress.open(location) as store:
        assert {record.id for record in store} == {7, "x", "9"}


def test_a_migration_keeps_what_the_application_sees(client, location, tmp_path):
    with chromadb.PersistentClient(tmp_path / "db") as plain:
        old = plain.create_collection("docs", None, {"hnsw": {"ef_search": 400}}, {"team": "red"}, Words(32))
        old.add(["b", "a"], Words(32)(texts := ["red cat", "old dog"]), documents=texts, uris=["file:b", None])
        expected = old.get(include=["documents", "metadatas", "uris"])
    vecpress.migrate(f"chroma:{tmp_path / 'db'}#docs", location)
    new = client.get_collection("docs")
    assert (new.metadata, new.configuration_json) == (old.metadata, old.configuration_json)
    assert new.get(include=["documents", "metadatas", "uris"]) == expected
    assert new.query(query_texts="dog", n_results=1)["ids"] == [["a"]]


@pytest.mark.parametrize("kind", ["persistent", "http"])
def test_plain_collections_pass_through(client):
    plain = client.plain.create_collection("docs", metadata={"team": "red"})
    for docs in client.get_collection("docs"), client.get_or_create_collection("docs"), *client.list_collections():
        docs.upsert("a", [0.1, 0.2])
        assert (docs.id, docs.metadata, docs.query([0, 0])) == (plain.id, plain.metadata, plain.query([0, 0]))
    docs.modify("renamed", {"team": "blue"})
    assert client.plain.get_collection("renamed").metadata == {"team": "blue"}
    client.delete_collection("renamed")
    assert client.plain.count_collections() == 0


@pytest.mark.parametrize("kind", ["persistent", "http"])
def test_the_client_serves_a_chroma_store(client):
    with vecpress.ChromaStore(client, "docs") as store:
        store.upsert("a", [[1, 0]], "text")
    assert client.get_collection("docs").get()["documents"] == ["text"]


def test_clients_of_one_folder_share_open_stores(connect, kind, monkeypatch):
    first = connect()
    first.create_collection("docs").add("a", [1, 0])
    monkeypatch.setattr(vecpress.Store, "__init__", None)
    for client in [first] if kind == "http" else [first, connect()]:
        assert client.get_collection("docs").query([1, 0])["ids"] == [["a"]]


def test_a_collection_follows_its_rename_and_not_its_name(connect):
    first, second = connect(), connect()
    first.create_collection("docs").add("old", [1, 0])
    [unused] = second.list_collections()
    first.get_collection("docs").modify("moved")
    first.create_collection("docs").add("new", [1, 0, 0])
    assert unused.get()["ids"] == ["old"]
    first.delete_collection("moved")
    with pytest.raises(NotFoundError):
        unused.add("lost", [0, 1])
    assert second.get_collection("docs").get()["ids"] == ["new"]


@pytest.mark.parametrize("kind", ["persistent", "local"])
def test_threads_create_once_and_merge_every_update(connect, client):
    def work(number):
        docs = client.get_or_create_collection("docs")
        docs.upsert("shared", [1, 0], {f"key{number}": number})
        return docs.id

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(work, range(12)))) == 1
    assert client.get_collection("docs").get()["metadatas"] == [{f"key{number}": number for number in range(12)}]


@pytest.mark.parametrize("kind", ["persistent", "local"])
def test_get_or_create_succeeds_while_others_delete(client):
    def work(number):
        assert client.get_or_create_collection("docs", metadata={"n": 1}).metadata == {"n": 1}
        with suppress(NotFoundError):
            client.delete_collection("docs")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(24)))
    assert getattr(client, "plain", client).list_collections() == []


@pytest.mark.parametrize("kind", ["persistent", "local"])
def test_reset(connect, tmp_path):
    client = connect(settings=Settings(allow_reset=True))
    docs = client.create_collection("docs")
    docs.add("a", [1, 0])
    assert client.reset()
    assert client.list_collections() == []
    with pytest.raises(NotFoundError):
        docs.query([1, 0])
    assert client.create_collection("docs").count() == 0


def test_what_a_store_cannot_hold_is_refused_in_chromas_terms(client):
    docs = client.create_collection("docs")
    with pytest.raises(InvalidArgumentError, match="4096"):
        docs.add(["a", "x" * 5000], [[1, 0], [0, 1]])
    assert docs.count() == 0


@pytest.mark.parametrize("make", [ours.EphemeralClient, ours.Client])
def test_clients_in_memory(make):
    with make() as client:
        client.create_collection("in-memory").add("a", [1, 0])
        assert vecpress.ChromaStore(client.plain, "in-memory").count() == 1
        client.delete_collection("in-memory")


async def test_the_async_client_keeps_the_loop_running(server):
    loop, address, blocked = asyncio.get_running_loop(), server(), []

    def wait_for_the_loop():
        signal = threading.Event()
        loop.call_soon_threadsafe(signal.set)
        blocked.append(not signal.wait(5))

    class Slow(Words):
        def __call__(self, input):
            wait_for_the_loop()
            return super().__call__(input)

    client = await ours.AsyncHttpClient(**address)
    docs = await client.create_collection("docs", embedding_function=Slow())
    assert isinstance(client, AsyncClientAPI)
    assert all(isinstance(each, AsyncCollection) for each in [docs, *await client.list_collections()])
    send = httpx.Client.send
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(httpx.Client, "send", lambda *args, **kwargs: wait_for_the_loop() or send(*args, **kwargs))
        await asyncio.gather(*(docs.add(text, documents=text) for text in ("cat", "dog")))
        assert (await docs.query(query_texts="dog", n_results=1))["ids"] == [["dog"]]
        await docs.modify("renamed")
        assert (docs.name, await (await client.get_collection("renamed")).count()) == ("renamed", 2)
    assert len(blocked) > 5
    assert not any(blocked)


async def test_a_server_that_is_down():
    with pytest.raises(ValueError, match="Could not connect"):
        ours.HttpClient("127.0.0.1", free_port())
    with pytest.raises(httpx.ConnectError):
        await ours.AsyncHttpClient("127.0.0.1", free_port())
