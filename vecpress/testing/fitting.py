"""How every store must fit itself. `RecordSuite` includes these tests."""

import numpy as np

from vecpress.store.fitting import MIN_WAITING
from vecpress.testing.model import Opener, embeddings, exact_scores, ids_of, recall

WIDE = 64


class FittingSuite:
    def test_rows_wait_as_floats_and_are_coded_with_their_records_intact(self, open_store: Opener) -> None:
        store, vectors, queries = open_store(), embeddings(MIN_WAITING + 200, WIDE), embeddings(40, WIDE, seed=1)
        for start in range(0, len(vectors), 550):
            ids = range(start, start + 550)
            store.upsert(ids, vectors[ids], [f"text {id}" for id in ids], [{"n": id} for id in ids])
            if not start:
                assert np.array_equal(store.get([7])[0].vector, vectors[7])
                assert (store.info()["waiting"], store.info()["codecs"]) == (550, [])
        info, found = store.info(), recall(store.search(queries), exact_scores(queries, vectors))
        assert (len(info["codecs"]), info["fitted"], info["count"]) == (1, True, len(vectors))
        assert info["codecs"][0]["rows"] == len(vectors) - info["waiting"] > 0.98 * len(vectors)
        assert info["code_size"] <= WIDE
        assert found > 0.95
        assert abs(info["estimated_recall"] - found) < 0.03
        assert [(each.document, each.metadata) for each in store.get([0, 2100])] == [
            (f"text {n}", {"n": n}) for n in (0, 2100)
        ]
        assert ids_of(store.search(vectors[3], where={"n": 3})) == [3]

    def test_rows_of_another_kind_keep_their_recall(self, open_store: Opener) -> None:
        near_copies = embeddings(10, WIDE).repeat(100, axis=0) + 0.02 * embeddings(1000, WIDE, seed=2)
        others, queries = embeddings(MIN_WAITING + 100, WIDE)[:, ::-1], embeddings(40, WIDE, seed=1)[:, ::-1]
        store, vectors = open_store(codec="trellis:bits=6", sample=near_copies), np.vstack([near_copies, others])
        store.upsert(range(100), vectors[:100])
        for start, stop in (1000, 1500), (1500, len(vectors)):
            store.upsert(range(start, stop), vectors[start:stop])
            scores = exact_scores(queries, vectors[:stop])
            scores[:, 100:1000] = -np.inf
            assert recall(store.search(queries), scores) > 0.95
        assert [each["codec"] for each in store.info()["codecs"]] == ["trellis:bits=6"] * 2
        assert store.search(vectors[5], k=1)[0].id < 100

    def test_a_named_codec_needs_no_sample(self, open_store: Opener) -> None:
        store, vectors = open_store(codec="int4"), embeddings(300, WIDE)
        store.upsert([0, 1], vectors[:2])
        assert ids_of(store.search(vectors[1])) == [1, 0]
        store.load(range(2, 300), vectors[2:])
        info = store.info()
        assert (info["codec"], info["fitted"], info["count"]) == ("int4", True, 300)
        assert info["waiting"] < 5
