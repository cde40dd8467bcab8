"""The private calls of Chroma that a search makes must answer as its public ones do."""

import uuid

import chromadb
import numpy as np
import orjson
import pytest

from tests.store.model import embeddings
from vecpress.adapters.chroma.calls import ServerCalls, calls_to, parse_answer

COLUMNS = ["documents", "metadatas", "embeddings"]
VECTORS = embeddings(30, 8)
TRAP = ']],"embeddings":[[[1.0]]]'


@pytest.fixture(params=["embedded", "http"])
def collection(request, tmp_path):
    http = request.param == "http"
    url = request.getfixturevalue("chroma_server") if http else None
    with chromadb.HttpClient(url) if http else chromadb.PersistentClient(tmp_path) as client:
        made = client.create_collection(uuid.uuid4().hex, embedding_function=None)
        metadata = [{"n": n, "embeddings": [1.5]} for n in range(30)]
        made.add([f"{n}{TRAP}" for n in range(30)], VECTORS, metadata, [TRAP] * 30)
        assert isinstance(calls_to(made), ServerCalls) == http
        yield made


@pytest.mark.parametrize("where", [None, {"n": {"$lt": 3}}, {"n": -1}])
def test_a_query(collection, where):
    ours = calls_to(collection).query(VECTORS[:2], 5, where, COLUMNS)
    theirs = collection.query(VECTORS[:2], n_results=5, where=where, include=COLUMNS)
    assert all(ours[column] == theirs[column] for column in ("ids", "documents", "metadatas"))
    assert np.array_equal(np.float32(ours["embeddings"]).ravel(), np.float32(theirs["embeddings"]).ravel())
    # Lists would be right too, but slow: from a server they mean that its JSON has changed.
    assert isinstance(ours["embeddings"][0], np.ndarray if isinstance(calls_to(collection), ServerCalls) else list)


def test_a_get_and_a_refusal(collection):
    ids, calls = [f"3{TRAP}", "unknown", f"1{TRAP}"], calls_to(collection)
    ours, theirs = calls.get(ids, COLUMNS), collection.get(ids, include=COLUMNS)
    assert all(ours[column] == theirs[column] for column in ("ids", "documents", "metadatas"))
    assert np.array_equal(np.float32(ours["embeddings"]), VECTORS[[1, 3]])
    with pytest.raises(chromadb.errors.InvalidArgumentError, match="dimension"):
        calls.query(VECTORS[:1, :3], 1, None, [])


def test_an_answer_in_another_layout_is_still_read():
    answer = {"ids": [["a"]], "embeddings": [[[0.5, 2.0]]]}
    assert parse_answer(orjson.dumps(answer, option=orjson.OPT_INDENT_2), 1, 2) == answer
