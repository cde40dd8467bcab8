"""Applications that write to a plain collection as their database keeps one, for the tests and the benchmark."""

import random
import threading
from contextlib import ExitStack, contextmanager

import numpy as np

import vecpress

LOAD_BATCH = 2000


class Application:
    """`source` is its collection, and `target` a free place in the same kind of database."""

    excludes_other_processes = False

    def load(self, vectors, texts):
        for start in range(0, len(vectors), LOAD_BATCH):
            rows = slice(start, start + LOAD_BATCH)
            self.upsert(range(len(vectors))[rows], vectors[rows], texts[rows])

    @contextmanager
    def writing(self, vectors, pause):
        """A steady writer, which adds, replaces and deletes. Yields a list that grows with each of its rounds."""
        stop, rounds, failures = threading.Event(), [], []

        def write():
            chance = random.Random(0)
            while not stop.wait(pause):
                changed, moved, deleted = chance.sample(range(len(vectors)), 3)
                ids, texts = [len(vectors) + len(rounds), changed, moved], ["new", f"round {len(rounds)}", "moved"]
                mixed = vectors[[chance.randrange(len(vectors)) for _ in ids]] + vectors[[changed, moved, deleted]]
                try:
                    self.upsert(ids, mixed / np.linalg.norm(mixed, axis=1, keepdims=True), texts)
                    self.delete([deleted])
                except Exception as error:
                    return failures.append(error)
                rounds.append(ids)
            return None

        (thread := threading.Thread(target=write)).start()
        try:
            yield rounds
        finally:
            stop.set()
            thread.join()
        if failures:
            raise failures[0]


class Chroma(Application):
    def __init__(self, stack, folder, dim, url=None):
        import chromadb

        settings = chromadb.Settings(anonymized_telemetry=False)
        client = (
            chromadb.HttpClient(url, settings=settings) if url else chromadb.PersistentClient(folder / "db", settings)
        )
        stack.callback(client.close)
        self._collection = client.create_collection(name := f"docs-{folder.name}", embedding_function=None)
        self.source = f"chroma:{url or folder / 'db'}#{name}"
        self.target = f"chroma:{url}#{name}-small" if url else f"chroma:{folder / 'db-small'}#{name}"

    def upsert(self, ids, vectors, texts):
        self._collection.upsert(list(map(str, ids)), vectors, [{"n": id} for id in ids], list(texts))

    def delete(self, ids):
        self._collection.delete(list(map(str, ids)))


class Qdrant(Application):
    """qdrant-client on a folder."""

    def __init__(self, stack, folder, dim, url=None):
        from qdrant_client import QdrantClient, models

        self._client = QdrantClient(path=str(folder / "db"), force_disable_check_same_thread=True)
        stack.callback(self._client.close)
        self._client.create_collection("docs", models.VectorParams(size=dim, distance="Cosine"))
        self.source, self.target = (f"qdrant:{folder / name}#docs" for name in ("db", "db-small"))

    def upsert(self, ids, vectors, texts):
        from qdrant_client import models

        payloads = [{"text": text, "n": id} for id, text in zip(ids, texts, strict=True)]
        self._client.upsert("docs", models.Batch(ids=list(ids), vectors=vectors.tolist(), payloads=payloads))

    def delete(self, ids):
        self._client.delete("docs", list(ids))


class QdrantEngine(Application):
    """The engine serves one process, in which an application and its migration must share it."""

    excludes_other_processes = True

    def __init__(self, stack, folder, dim, url=None):
        self.source, self.target = (f"qdrant:{folder / name}#docs" for name in ("db", "db-small"))
        self._plain = stack.enter_context(vecpress.open(self.source, plain=True, codec="float32", dim=dim))

    def upsert(self, ids, vectors, texts):
        self._plain.upsert(ids, vectors, list(texts), [{"n": id} for id in ids])

    def delete(self, ids):
        self._plain.delete(ids)


class Postgres(Application):
    def __init__(self, stack, folder, dim, url):
        import psycopg

        from integration.postgres.server import Database

        database = stack.enter_context(Database(url, pgvector=True))
        self._connection = stack.enter_context(psycopg.connect(database.url, autocommit=True))
        self._connection.execute(f"CREATE TABLE docs (id bigint PRIMARY KEY, text text, embedding vector({dim:d}))")
        self.source, self.target = f"{database.url}#docs", f"{database.url}#docs_small"

    def upsert(self, ids, vectors, texts):
        with self._connection.transaction(), self._connection.cursor() as cursor:
            cursor.executemany(
                "INSERT INTO docs VALUES (%s, %s, %b::float8[]) "
                "ON CONFLICT (id) DO UPDATE SET text = excluded.text, embedding = excluded.embedding",
                zip(ids, texts, vectors.tolist(), strict=True),
            )

    def delete(self, ids):
        self._connection.execute("DELETE FROM docs WHERE id = ANY(%s)", [list(ids)])


KINDS = {
    "chroma": Chroma,
    "chroma server": Chroma,
    "qdrant-client": Qdrant,
    "qdrant engine": QdrantEngine,
    "postgres server": Postgres,
}


@contextmanager
def application(kind, folder, dim, url=None):
    """`url` is that of a running server, for the kinds that need one."""
    with ExitStack() as stack:
        yield KINDS[kind](stack, folder, dim, url)
