"""What the drop-in client adds to `Store.search` on a server's layout.

Without --url the requests go over HTTP to a recording of a server's answers, which the engine made. The server then
takes next to no time, so the client's share is as large as it can be.
"""

import json
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import qdrant_client
from qdrant_client import models

import vecpress
from benchmarks import harness, texts
from vecpress.adapters.qdrant.client import snapshot_keys
from vecpress.adapters.qdrant.transport import Search, Transport, id_of
from vecpress.clients.qdrant import QdrantClient

NAME, BATCH, ROUNDS = "vecpress-benchmark", 20, 4


class Replay(BaseHTTPRequestHandler):
    """Answers a read from a collection of the engine's, and the same read again from memory."""

    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1
    transport: Transport
    answers: dict[tuple[str, bytes], bytes]

    def do_GET(self) -> None:
        request = self.path.partition("?")[0], self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if request not in self.answers:
            result = self.result(request[0].split("/")[2:], json.loads(request[1] or "{}"))
            self.answers[request] = orjson.dumps({"result": result, "status": "ok", "time": 0})
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.answers[request])))
        self.end_headers()
        self.wfile.write(self.answers[request])

    do_POST = do_GET

    def result(self, path: list[str], body: dict[str, Any]) -> Any:
        transport = self.transport
        match path[1:]:
            case ["exists"]:
                return {"exists": path[0] == NAME}
            case ["points", "count"]:
                return {"count": transport.rough_count()}
            case ["points"]:
                return [{"id": id_of(it), "payload": it.payload} for it in transport.read(body["ids"])]
            case ["points", "scroll"]:
                points = transport.scroll(body["filter"], body["limit"], None, True, False)[0]
                return {"points": [{"id": id_of(it), "payload": it.payload} for it in points]}
            case ["points", "query", "batch"]:
                return [{"points": self.hits(search)} for search in body["searches"]]
        return self.description()

    def hits(self, asked: dict[str, Any]) -> list[dict[str, Any]]:
        search = Search(asked["using"], asked["limit"], asked.get("filter"), asked["with_payload"])
        [points] = self.transport.search(search, [asked["query"]["nearest"]])
        return [{"id": id_of(it), "version": 0, "score": 0, "payload": it.payload} for it in points]

    def description(self) -> dict[str, Any]:
        """With the states in the metadata, as in a collection that was restored from a snapshot."""
        schema, blank = self.transport.describe(), qdrant_client.QdrantClient(":memory:")
        assert schema
        assert self.transport.folder
        names = (path.stem.removeprefix("vecpress-") for path in self.transport.folder.glob("*.state"))
        for change in snapshot_keys({name: self.transport.read_state("", name) or b"" for name in names}):
            schema.metadata |= change
        vectors = {name: models.VectorParams(**params) for name, params in schema.vectors.items()}
        blank.create_collection(NAME, vectors, metadata=schema.metadata)
        return blank.get_collection(NAME).model_dump(mode="json")

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def replaying(transport: Transport) -> Iterator[str]:
    server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (Replay,), {"transport": transport, "answers": {}}))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def jobs(client: QdrantClient, queries: np.ndarray) -> dict[str, dict[str, Callable[[], object]]]:
    store, lists = vecpress.QdrantStore(client, NAME, read_only=True), queries.tolist()
    where = models.Filter(must=[models.FieldCondition(key="team", match=models.MatchValue(value="team-3"))])
    batches = [lists[start : start + BATCH] for start in range(0, len(lists), BATCH)]
    requests = [[models.QueryRequest(query=query, limit=10, with_payload=True) for query in own] for own in batches]
    return {
        "One query": {
            "store": lambda: [store.search(query) for query in lists],
            "client": lambda: [client.query_points(NAME, query) for query in lists],
        },
        "A filter that passes a tenth": {
            "store": lambda: [store.search(query, where={"team": "team-3"}) for query in lists],
            "client": lambda: [client.query_points(NAME, query, query_filter=where) for query in lists],
        },
        f"A batch of {BATCH}": {
            "store": lambda: [store.search(own) for own in batches],
            "client": lambda: [client.query_batch_points(NAME, own) for own in requests],
        },
    }


def main() -> None:
    parser = harness.command_line(__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--queries", type=int, default=100)
    parser.add_argument("--url", help=f"a Qdrant server of yours, on which the collection {NAME} is made and dropped")
    args = parser.parse_args()
    documents, queries = harness.load(args.data, "minilm", args.rows)
    rows, table = range(len(documents)), []
    with ExitStack() as stack:
        location = f"qdrant:{args.url or Path(stack.enter_context(tempfile.TemporaryDirectory()))}#{NAME}"
        store = stack.enter_context(vecpress.open(location, index="database", payload_indexes={"team": "keyword"}))
        store.load(rows, documents, texts.chunks(args.data, len(rows)), [{"team": f"team-{row % 10}"} for row in rows])
        store.optimize()
        if args.url:
            stack.callback(vecpress.drop, location)
        url = args.url or stack.enter_context(replaying(store.adapter.transport))
        client = stack.enter_context(closing(QdrantClient(url, check_compatibility=False)))
        for name, pair in jobs(client, queries[: args.queries]).items():
            times = harness.best_times(pair, ROUNDS)
            milliseconds = (f"{1000 * times[each] / args.queries:.2f}" for each in pair)
            table.append([name, *milliseconds, f"{times['client'] / times['store']:.2f}x"])
    header = [f"{len(rows):,} chunks", "`Store.search`, ms a query", "`QdrantClient`, ms", "Ratio"]
    harness.report("qdrant-client", "overhead", header, table, args.publish)


if __name__ == "__main__":
    main()
