"""What every store must do. Subclass `StoreSuite` with a `location` fixture that names a fresh, unused place."""

import random
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import vecpress
from vecpress.arrays import Metric
from vecpress.errors import InputError, MismatchError, StorageError
from vecpress.records import Content, Id, Metadata
from vecpress.store import Store
from vecpress.testing.fitting import FittingSuite
from vecpress.testing.model import (
    DIM,
    DOCUMENTS,
    IDS,
    Model,
    Opener,
    canonical,
    embeddings,
    exact_scores,
    fitted,
    ids_of,
    random_filter,
    random_metadata,
)
from vecpress.testing.vectors import VectorSuite


class RecordSuite(VectorSuite, FittingSuite):
    """The part that needs no second opening, and so holds in memory too."""

    @pytest.fixture
    def adapter_options(self) -> dict[str, Any]:
        return {}

    @pytest.fixture
    def open_store(self, location: str | None, adapter_options: dict[str, Any]) -> Iterator[Opener]:
        opened: list[Store] = []

        def open_store(**options: Any) -> Store:
            opened.append(vecpress.open(location, **adapter_options, **options))
            return opened[-1]

        yield open_store
        for store in opened:
            store.close()

    def test_a_store_without_vectors_is_empty(self, open_store: Opener) -> None:
        store = open_store()
        assert (len(store), store.dim, store.metric, store.info()["count"]) == (0, None, "cosine", 0)
        assert store.search([1.0, 2.0]) == store.get([1]) == list(store) == []
        assert store.search([[1.0, 2.0], [3.0, 4.0]]) == [[], []]
        assert store.delete([1]) == store.delete(where={"a": 1}) == store.clear() == 0
        store.upsert([], [])
        assert store.dim is None

    def test_few_rows_give_that_many_hits(self, open_store: Opener) -> None:
        store, vectors = open_store(dim=DIM), embeddings(3, DIM)
        assert store.search(vectors[0]) == []
        store.upsert([0], vectors[:1])
        assert ids_of(store.search(vectors[0])) == [0]
        store.upsert([1, 2], vectors[1:])
        assert [sorted(ids_of(hits)) for hits in store.search(vectors)] == [[0, 1, 2]] * 3
        assert [ids_of(hits) for hits in store.search(vectors[2:].tolist(), k=1)] == [[2]]
        assert store.search(vectors[:0]) == []

    def test_ids_come_back_as_given(self, open_store: Opener) -> None:
        name = uuid.UUID(int=0xABCDEF << 100)
        ids = [7, "7", "007", -1, 0, 2**63, 2**64 - 1, -(2**63), "a/b#1", "日本語", " a", "a", "A", "a\0b", "'\"; --"]
        ids += [str(name), str(name).upper(), name.hex]
        store, vectors = open_store(codec="float32"), embeddings(len(ids), DIM)
        store.upsert(ids, vectors)
        assert len(store) == len(ids)
        assert ids_of(store.get(ids[::-1])) == ids[::-1]
        assert [hits[0].id for hits in store.search(vectors, k=1)] == ids
        assert store.delete([7, name.hex, "unknown"]) == 2
        assert set(ids_of(store)) == set(ids) - {7, name.hex}

    def test_text_and_metadata_come_back_as_given(self, open_store: Opener) -> None:
        metadata = [
            {"nested": {"list": [1, "a", None, {"deep": [[]]}], "empty": {}}, "none": None, "empty": []},
            {"big": 2**63 + 1, "low": -(2**63), "float": 0.1 + 0.2, "whole": 3.0, "tiny": 5e-324, "flag": True},
            {"#hash": 1, "$dollar": 2, "a.b": 3, "": 4, "quote\"'": "\0\n", "document": "x", "id": 5, "code": 6},
            {},
        ]
        documents = ["line\r\nbreak\0 😀", "", None, "x" * 100_000]
        store, vectors = open_store(), embeddings(4, DIM)
        store.upsert(range(4), vectors, documents, metadata)
        for found in store.get(range(4)), [hits[0] for hits in store.search(vectors, k=1)]:
            assert [each.document for each in found] == documents
            assert canonical([each.metadata for each in found]) == canonical(metadata)

    def test_results_are_the_callers_to_change(self, open_store: Opener) -> None:
        store, vectors, metadata = open_store(), embeddings(1, DIM), {"tags": ["a"]}
        store.upsert([0], vectors, metadata=[metadata])
        metadata["tags"].append("given")
        first, second = store.search(vectors[[0, 0]])
        first[0].metadata["tags"].append("found")
        assert second[0].metadata == store.get(0)[0].metadata == {"tags": ["a"]}

    def test_an_upsert_replaces_the_whole_record(self, open_store: Opener) -> None:
        store, vectors = open_store(codec="float32"), embeddings(3, DIM)
        store.upsert(["a"], vectors[:1], ["old"], [{"kept": 1, "dropped": 2}])
        store.upsert(["a", "a"], vectors[1:], ["first", None], [{"other": 0}, {"kept": 3}])
        (hit,) = store.search(vectors[2])
        assert (hit.document, hit.metadata, hit.score) == (None, {"kept": 3}, pytest.approx(1, abs=1e-5))
        assert (len(store), store.count({"dropped": 2})) == (1, 0)

    def test_update_keeps_the_code_and_the_text(self, open_store: Opener) -> None:
        store, vectors = open_store(), embeddings(2, DIM)
        store.upsert([0, 1], vectors, ["a", "b"], [{"old": 1}, {"old": 2}])
        (before,) = store.get([0])
        assert store.update([0, 9], [{"new": 1}, {"new": 9}]) == 1
        (hit,) = store.search(vectors[0], where={"new": 1}, vectors=True)
        assert (hit.id, hit.document, hit.metadata, len(store)) == (0, "a", {"new": 1}, 2)
        assert np.array_equal(hit.vector, before.vector)

    def test_records_without_a_vector_are_never_hits(self, open_store: Opener) -> None:
        store, vectors = open_store(dim=DIM), embeddings(2, DIM)
        store.upsert(["text"], None, ["only text"], [{"n": 1}])
        store.upsert(["a", "gap", "b"], [vectors[0], None, vectors[1]])
        assert sorted(ids_of(store.search(vectors[0]))) == ["a", "b"]
        assert [record.vector is None for record in store.get(["text", "a", "gap"])] == [True, False, True]
        assert (len(store), ids_of(store.iterate({"n": 1}))) == (4, ["text"])
        store.upsert(["a"], None)
        assert ids_of(store.search(vectors[0])) == ["b"]

    def test_bad_input_names_its_cause_and_changes_nothing(self, open_store: Opener) -> None:
        store, good = open_store(), embeddings(3, DIM)
        store.upsert([0], good[:1], ["kept"])
        for value, cause in (np.nan, "row 2 .* NaN"), (np.inf, "row 2 .* infinity"), (0, "row 2 .* zero"):
            bad = np.vstack([good[:2], np.full(DIM, value)])
            for vectors in bad, [None, *bad[1:]]:
                with pytest.raises(InputError, match=cause):
                    store.upsert([0, 1, 2], vectors)
            with pytest.raises(InputError, match=cause):
                store.search(bad)
        for arguments, cause in [
            (([0, 1, 2], good[:, 1:]), "dimension 31"),
            (([0, 1], good), "2 ids but 3 vectors"),
            (({0, 1, 2}, good), "not set"),
            (([0, 1, 2.5], good), "str or an int"),
            (([0, 1, 2], good, ["a"]), "3 ids but 1 documents"),
            (([0, 1, 2], good, None, [{}, {}, {"a": {1}}]), "id 2.*set"),
        ]:
            with pytest.raises(InputError, match=cause):
                store.upsert(*arguments)
        for where in None, dict[str, Any](), {"$and": list[Any]()}:
            with pytest.raises(InputError, match="clear"):
                store.delete(where=where)
        assert [(record.id, record.document) for record in store] == [(0, "kept")]

    def test_a_filter_applies_before_the_cut(self, open_store: Opener) -> None:
        vectors = embeddings(1000, DIM)
        order = np.argsort(exact_scores(vectors[:1], vectors)[0])
        store = open_store(sample=vectors)
        store.upsert(order, vectors[order], metadata=[{"far": rank < 5} for rank in range(1000)])
        assert set(ids_of(store.search(vectors[0], k=5, where={"far": True}))) == set(order[:5].tolist())

    def test_filters_follow_the_stated_rules(self, open_store: Opener) -> None:
        values = {"int": 1, "float": 1.0, "true": True, "text": "1", "null": None, "list": [1, "a"], "two": 2}
        values |= {"day": "2020-01-01", "earlier": "2020-01-01T01:00:00+02:00", "nested": {"x": 1}}
        store, vectors = open_store(), embeddings(len(values) + 1, DIM)
        store.upsert([*values, "missing"], vectors, metadata=[*({"v": value} for value in values.values()), {}])
        everything = {*values, "missing"}
        for where, expected in [
            ({"v": 1}, {"int", "float", "list"}),
            ({"v": True}, {"true"}),
            ({"v": None}, {"null", "missing"}),
            ({"v": {"$ne": 1}}, everything - {"int", "float", "list"}),
            ({"v": {"$nin": [None, "1"]}}, everything - {"null", "missing", "text"}),
            ({"v": {"$gte": 1, "$lt": 2}}, {"int", "float", "list"}),
            ({"v": {"$not": {"$gt": 1}}}, everything - {"two"}),
            ({"v": {"$lt": "2020-01-01"}}, {"earlier"}),
            ({"v": datetime(2020, 1, 1, tzinfo=UTC)}, {"day"}),
            ({"v": {"$contains": "a"}}, {"list"}),
            ({"v.x": 1}, {"nested"}),
            ({"$or": [{"v": 2}, {"$id": "text"}]}, {"two", "text"}),
            ({"v": {"$in": []}}, set()),
            ({"$and": []}, everything),
        ]:
            assert set(ids_of(store.search(vectors[0], k=20, where=where))) == expected, where
            assert set(ids_of(store.iterate(where))) == expected, where
            assert store.count(where) == len(expected), where

    def test_deleting(self, open_store: Opener) -> None:
        store = open_store()
        store.upsert(range(10), embeddings(10, DIM), metadata=[{"n": n} for n in range(10)])
        assert store.delete([]) == store.delete([], where={"n": 1}) == 0
        assert store.delete([0, 0, 99]) + store.delete({0}) == 1
        assert store.delete(where={"n": {"$gte": 8}}) == 2
        assert store.delete([1, 2, 7], where={"n": {"$lt": 5}}) == 2
        assert sorted(ids_of(store)) == [3, 4, 5, 6, 7]
        assert (store.clear(), len(store), store.dim) == (5, 0, DIM)

    def test_more_rows_than_a_database_takes_in_one_call(self, open_store: Opener) -> None:
        store, count = open_store(codec="float16"), 5462
        store.upsert(range(count), embeddings(count, 4))
        assert len(store) == count
        assert ids_of(store.get(range(count + 10), vectors=False)) == list(range(count))
        batches = list(store.batches(batch_size=2000))
        assert max(map(len, batches)) <= 2000
        assert sorted(id for batch in batches for id in batch.ids) == list(range(count))

    def test_edit_merges_adds_and_keeps_codes(self, open_store: Opener) -> None:
        store, vectors = open_store(), embeddings(3, DIM)
        store.upsert([0, 1], vectors[:2], ["a", "b"], [{"old": 0}, {"old": 1}])

        def merge(id: Id, old: Content | None) -> tuple[str | None, Metadata] | None:
            return None if id == 1 else (old and old[1], {**(old[2] if old else {}), "new": id})

        assert store.edit([0, 1, 2], merge, [None, vectors[0], vectors[2]]) == 2
        found = [(each.document, each.metadata) for each in store.get(range(3))]
        assert found == [("a", {"old": 0, "new": 0}), ("b", {"old": 1}), (None, {"new": 2})]
        assert [hits[0].id for hits in store.search(vectors, k=1)] == [0, 1, 2]

    def test_pages_cover_the_records_once(self, open_store: Opener) -> None:
        store = open_store()
        store.upsert(range(10), embeddings(10, DIM), metadata=[{"odd": n % 2 == 1} for n in range(10)])
        pages = [ids_of(store.page({"odd": True}, offset, 2)) for offset in (0, 2, 4, 6)]
        assert (list(map(len, pages)), sorted(id for page in pages for id in page)) == ([2, 2, 1, 0], [1, 3, 5, 7, 9])

    def test_an_update_never_undoes_a_concurrent_delete_or_upsert(self, open_store: Opener) -> None:
        store, vectors, gate = open_store(), embeddings(12, DIM), threading.Barrier(2)
        store.upsert(range(12), vectors, ["old"] * 12)

        def update(id: int) -> None:
            gate.wait()
            store.update([id], [{"seen": True}])

        with ThreadPoolExecutor(1) as pool:
            for id in range(12):
                updating = pool.submit(update, id)
                gate.wait()
                if id % 2:
                    store.delete([id])
                else:
                    store.upsert([id], vectors[[id]], ["new"])
                updating.result()
        assert {record.id: record.document for record in store} == dict.fromkeys(range(0, 12, 2), "new")

    def test_a_closed_store_says_so(self, open_store: Opener) -> None:
        with open_store(dim=DIM) as store:
            pass
        for call in store.count, store.info, lambda: store.upsert([0], embeddings(1, DIM)):
            with pytest.raises(StorageError, match="closed"):
                call()

    @pytest.mark.parametrize(
        ("seed", "metric", "refine"), [(0, "cosine", None), (1, "dot", "float16"), (2, "l2", None)]
    )
    def test_random_operations_agree_with_the_model(
        self, open_store: Opener, location: str | None, seed: int, metric: Metric, refine: str | None
    ) -> None:
        draw, pool = random.Random(seed), embeddings(300, DIM, seed)
        store = open_store(codec=fitted("int8", pool, metric), refine=refine, sample=pool)
        model = Model(store.refine or store.codec)
        for _ in range(60):
            ids, where = draw.choices(IDS, k=draw.randint(1, 12)), random_filter(draw)
            action = draw.random()
            if action < 0.65:
                vectors = [None if draw.random() < 0.1 else pool[draw.randrange(300)] for _ in ids]
                records = ids, vectors, draw.choices(DOCUMENTS, k=len(ids)), [random_metadata(draw) for _ in ids]
                store.upsert(*records)
                model.upsert(*records)
            elif action < 0.8:
                assert store.delete(ids) == model.delete(ids)
            elif action < 0.87:
                assert store.delete(where=where) == model.delete(model.passing(where)), where
            elif action < 0.9:
                store.optimize()
            elif location and action < 0.95:
                store.close()
                store = open_store()
            query, k, where = pool[draw.randrange(300)], draw.choice([1, 5, 100]), random_filter(draw)
            for each in None, where:
                model.check_hits(store.search(query, k, each, candidates=100), query, k, each)
                assert store.count(each) == len(model.passing(each)), each
            model.check_records(store.get(ids), [id for id in ids if id in model.records])
        model.check_records(
            sorted(store.iterate(batch_size=7), key=repr), sorted(model.records, key=lambda id: f"{id!r},")
        )


class StoreSuite(RecordSuite):
    """All that a store must do, as pytest tests.

    Subclass it with a `location` fixture that names a fresh, unused place, and an `adapter_options` fixture if `open`
    needs further keywords. An adapter that has no location overrides `open_store` instead.
    """

    def test_a_model_name_that_comes_later_is_kept(self, open_store: Opener) -> None:
        open_store(dim=DIM).close()
        open_store(model="m").close()
        assert open_store().model == "m"
        with pytest.raises(MismatchError, match="model"):
            open_store(model="other")

    def test_a_handle_reads_the_codec_that_another_has_fitted(self, open_store: Opener) -> None:
        first, second, vectors = open_store(codec="int8", dim=DIM), open_store(), embeddings(300, DIM)
        second.upsert([0], vectors[:1], metadata=[{"n": 0}])
        assert ids_of(second.search(vectors[0], where={"n": 0})) == [0]
        first.load(range(1, 300), vectors[1:], metadata=[{"n": n} for n in range(1, 300)])
        assert ids_of(second.search(vectors[9], where={"n": {"$in": [0, 9]}})) == [9, 0]
        assert second.info()["codecs"] == first.info()["codecs"] != []

    def test_the_location_is_enough_to_reopen(self, open_store: Opener) -> None:
        vectors = embeddings(400, 64)
        with open_store(codec="int4", refine="int8", metric="l2", model="m/1", sample=vectors) as store:
            store.upsert(range(400), vectors, metadata=[{"n": n} for n in range(400)])
            before = store.codec, store.refine, store.search(vectors[:3], where={"n": {"$lt": 20}})
        store = open_store()
        assert (store.codec, store.refine, store.search(vectors[:3], where={"n": {"$lt": 20}})) == before
        assert (store.metric, store.model, store.dim, len(store)) == ("l2", "m/1", 64, 400)

    def test_the_creating_call_can_be_repeated(self, open_store: Opener) -> None:
        vectors = embeddings(600, DIM)
        with open_store(codec="int4", sample=vectors[:300], model="m") as store:
            codec = store.codec
        for options in {"codec": "int4", "sample": vectors[300:], "model": "m"}, {"codec": codec}, {"create": False}:
            with open_store(**options) as store:
                assert store.codec == codec

    def test_another_codec_dimension_or_model_is_refused(self, open_store: Opener) -> None:
        vectors = embeddings(600, DIM)
        with open_store(codec="int4", sample=vectors[:300], model="m") as store:
            store.upsert([0], vectors[:1])
        refused: list[dict[str, Any]] = [
            {"codec": "int8"},
            {"codec": vecpress.codec("int4", dim=DIM).fit(vectors[300:])},
            {"codec": vecpress.codec("float32", dim=DIM + 1)},
            {"sample": vectors[:, 1:]},
            {"refine": "float16"},
            {"metric": "l2"},
            {"model": "other"},
        ]
        for options in refused:
            with pytest.raises(MismatchError, match="vecpress migrate"):
                open_store(**options)
        assert len(open_store()) == 1

    def test_a_missing_store_is_not_created_when_asked_not_to(self, open_store: Opener) -> None:
        for _ in range(2):
            with pytest.raises(InputError, match="no store"):
                open_store(create=False)

    def test_an_unfinished_migration_never_passes_for_a_finished_one(self, open_store: Opener) -> None:
        open_store(dim=DIM, migration={"done": 0}).close()
        for stored, progress in ({"done": 0}, {"done": 5}), ({"done": 5}, None):
            with pytest.raises(MismatchError, match="unfinished migration"):
                open_store()
            with open_store(migration={}) as store:
                assert store.migration == store.info()["migration"] == stored
                store.save_migration(progress)
        assert open_store().migration is None

    def test_two_handles_share_one_store(self, open_store: Opener) -> None:
        first, second, vectors = open_store(), open_store(), embeddings(2, DIM)
        first.upsert([0], vectors[:1])
        second.upsert([1], vectors[1:])
        assert ids_of(first.search(vectors[1])) == [1, 0]
        first.delete([1])
        first.close()
        assert ids_of(second.search(vectors[1])) == [0]

    def test_a_copy_is_saved_with_its_codes(self, open_store: Opener, tmp_path: Path) -> None:
        store, vectors, target = open_store(model="m"), embeddings(5, DIM), f"faiss:{tmp_path / 'copy'}"
        store.upsert(range(5), [*vectors[:4], None], list("abcde"))
        store.save(target)
        store.delete([0])
        with pytest.raises(InputError, match="replace=True"):
            store.save(target)
        store.save(target, replace=True)
        with vecpress.open(target) as copy:
            assert (copy.codec, copy.model, len(copy)) == (store.codec, "m", 4)
            assert ids_of(copy.search(vectors[1])) == ids_of(store.search(vectors[1]))
            assert np.array_equal(np.asarray(copy.get([2])[0].vector), np.asarray(store.get([2])[0].vector))
