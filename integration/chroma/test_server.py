"""Several clients of one real server, and servers that stop, stall or set limits."""

import json
import socket
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import chromadb
import httpx
import numpy as np
import pytest

import vecpress
from integration.chroma.servers import ChromaServer
from vecpress.adapters.chroma import server
from vecpress.adapters.registry import backend_of, parse_location
from vecpress.errors import StorageError
from vecpress.sources.base import Picks
from vecpress.testing.model import embeddings, exact_scores, recall


@contextmanager
def gateway(url, refusal):
    """The URL of a proxy of the server. `refusal(path, body)` may give the status and the reply in its place."""

    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if refused := refusal(self.path, body):
                status, reply = refused[0], json.dumps(refused[1]).encode()
            else:
                answer = session.request(self.command, url + self.path, content=body)
                status, reply = answer.status_code, answer.content
            self.send_response(status)
            self.send_header("Retry-After", "0.01")
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        do_GET = do_POST = do_PUT = do_DELETE = handle_any

        def log_message(self, *_):
            pass

    with (
        httpx.Client(headers={"Content-Type": "application/json"}) as session,
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy,
    ):
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()


def test_concurrent_calls_end_as_some_order_of_them_would(server_location):
    def count_up(_, old):
        return None, {"n": old[2]["n"] + 1 if old else 1}

    with (
        vecpress.open(server_location, dim=2) as one,
        vecpress.open(server_location) as two,
        ThreadPoolExecutor(2) as pool,
    ):
        for id in range(5):
            list(pool.map(lambda store, key: store.upsert([id], [1, 0], None, [{key: 1}]), (one, two), "ab"))  # noqa: B023
            assert len(one.get([id])[0].metadata) == 1
            list(pool.map(lambda call: call(), [lambda: one.update([id], [{"v": 1}]), lambda: two.delete([id])]))  # noqa: B023
            assert one.get([id]) == []
            list(pool.map(lambda store: store.edit(["counter"], count_up), (one, two)))
        assert one.get(["counter"])[0].metadata == {"n": 10}


def test_a_lock_is_kept_while_its_holder_lives_and_runs_out_once_it_has_stopped(server_location, monkeypatch):
    monkeypatch.setattr(server, "LEASE_SECONDS", 1.0)
    with (
        vecpress.open(server_location, dim=2) as one,
        vecpress.open(server_location) as two,
        ThreadPoolExecutor(1) as pool,
    ):
        with one.adapter.transaction(write=True):
            waiting = pool.submit(two.upsert, [0], [1, 0], ["second"])
            time.sleep(1.5)
            one.upsert([0], [1, 0], ["first"])
        waiting.result()
        assert one.get([0])[0].document == "second"
        with monkeypatch.context() as patch:
            patch.setattr(server._Lease, "_keep", lambda _: None)  # as if its process had been killed or suspended
            with one.adapter.transaction(write=True):
                pool.submit(two.upsert, [0], [1, 0], ["third"]).result(timeout=30)
                with pytest.raises(StorageError, match="taken its turn"):
                    one.upsert([0], [1, 0], ["late"])
        assert one.get([0])[0].document == "third"


def test_workers_that_race_to_create_a_collection_agree(server_location):
    sample = embeddings(300, 16)

    def work(row):
        with vecpress.open(server_location, codec="int8", sample=sample * (1 + row) + row) as store:
            store.upsert([row], sample[row])
            return store.manifest.uid, store.codec

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(work, range(3)))) == 1


def test_a_server_that_stops_in_the_middle_of_a_write(tmp_path, monkeypatch):
    monkeypatch.setenv("CHROMA_API_KEY", "s3cret")
    monkeypatch.setattr(server, "LEASE_SECONDS", 0.5)
    monkeypatch.setattr("vecpress.adapters.chroma.table.RECORDS_PER_WRITE", 200)
    vectors, add = embeddings(450, 4), chromadb.Collection.add
    with ChromaServer(tmp_path) as chroma, vecpress.open(f"chroma:{chroma.url}#docs", codec="float32", dim=4) as store:
        with monkeypatch.context() as patch:
            patch.setattr(chromadb.Collection, "add", lambda *arguments: (add(*arguments), chroma.kill()))
            with pytest.raises(StorageError, match="450 records, the first 200 are done.*is safe") as caught:  # noqa: RUF043
                store.upsert(range(450), vectors)
        for call in store.count, lambda: store.search(vectors[0]), lambda: vecpress.open(store.location):
            with pytest.raises(StorageError, match=f"cannot .* chroma:{chroma.url}#docs"):
                call()
        chroma.start()
        assert len(store) == 200
        store.upsert(range(450), vectors)
        assert len(store) == 450
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]


def test_a_server_that_never_answers():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(StorageError, match="timed out"):
        vecpress.open(f"chroma:http://127.0.0.1:{silent.getsockname()[1]}#docs", timeout=0.1)


def test_a_key_that_the_server_echoes_is_hidden(chroma_server, monkeypatch):
    monkeypatch.setenv("CHROMA_API_KEY", key := 'sk-SECRET"abc')
    with (
        gateway(chroma_server, lambda *_: (403, {"detail": f"bad key {key}"})) as url,
        pytest.raises(StorageError) as caught,
    ):
        vecpress.open(f"chroma:{url}#docs")
    assert "bad key ***" in str(caught.value)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))


def test_a_read_only_key_opens_and_searches(chroma_server, server_location):
    def refuse_writes(path, body):
        return (
            body and not path.endswith(("/get", "/query")) and (403, {"error": "AuthorizationError", "message": "no"})
        )

    with vecpress.open(server_location) as store:
        store.upsert([0], [1, 0], metadata=[{"n": 1}])
    with (
        gateway(chroma_server, refuse_writes) as url,
        vecpress.open(server_location.replace(chroma_server, url)) as store,
    ):
        assert (store.search([1, 0], where={"n": 1})[0].id, store.info()["count"]) == (0, 1)


def test_requests_follow_the_servers_quotas_and_rate_limit(chroma_server, server_location, monkeypatch):
    monkeypatch.setattr("vecpress.adapters.common.batches.MAX_REQUEST_BYTES", 20_000)
    sizes, vectors = [], embeddings(100, 32)

    def refusal(path, body):
        sizes.append(len(body))
        if len(sizes) % 7 == 2:
            return 429, {"error": "ChromaError", "message": "busy"}
        asked = json.loads(body or "{}")
        for quota, used, limit in [
            ("Number of records", len(asked.get("ids") or ()), 15),
            ("Limit value", asked.get("limit") or 0, 30),
            ("Number of results", asked.get("n_results") or 0, 30),
            ("Number of query embeddings", len(asked.get("query_embeddings") or ()), 40),
        ]:
            if used > limit:
                text = (
                    f"'{quota}' exceeded quota limit for action 'Any': current usage of {used} exceeds limit of {limit}"
                )
                return 422, {"error": "ChromaError", "message": f"Quota exceeded: {text}"}
        return None

    with (
        gateway(chroma_server, refusal) as url,
        vecpress.open(server_location.replace(chroma_server, url), codec="float32") as store,
    ):
        store.upsert(range(100), vectors)
        assert sorted(record.id for record in store) == list(range(100))
        assert recall(store.search(vectors), exact_scores(vectors, vectors)) == 1
        assert len(store.search(vectors[0], 60)) == 60
        assert store.clear() == 100
    assert max(sizes) < 20_000


def test_pages_skip_nothing_while_earlier_records_are_deleted(chroma_server, server_location, monkeypatch):
    monkeypatch.setattr("vecpress.adapters.chroma.connection.IDS_PER_PAGE", 10)
    place, get = parse_location(server_location), chromadb.Collection.get
    with (
        chromadb.HttpClient(chroma_server) as client,
        backend_of(place).open_source(*prepared(client, place)) as source,
    ):
        doomed = iter(np.arange(30).astype(str).reshape(-1, 3).tolist())

        def get_then_delete(collection, *arguments, **options):
            found = get(collection, *arguments, **options)
            if "offset" in options and (ids := next(doomed, None)):
                collection.delete(ids)
            return found

        monkeypatch.setattr(chromadb.Collection, "get", get_then_delete)
        assert [id for batch in source.batches(7) for id in batch.ids if int(id) >= 30] == list(map(str, range(30, 80)))


def prepared(client, place):
    client.create_collection(place.name).add(list(map(str, range(80))), embeddings(80, 4))
    return place, Picks()
