"""What a codec learned reaches the answers of every store."""

import numpy as np
import pytest

import vecpress
from tests.training.data import best_rows, labelled, trained_with_labels, trained_without_labels
from vecpress.adapters.faiss import CodecIndex
from vecpress.arrays import unit_rows
from vecpress.testing.model import embeddings


def cases():
    documents, queries, _ = labelled(50, seed=1)
    yield trained_with_labels("int8"), documents, queries
    yield (
        trained_without_labels("binary"),
        embeddings(600, documents.shape[1], 1),
        embeddings(50, documents.shape[1], 2),
    )


def overlap(found, expected):
    return np.mean([len(set(ours) & set(theirs)) for ours, theirs in zip(found, expected, strict=True)]) / 10


@pytest.mark.parametrize("location", ["faiss:{}", "qdrant:{}#docs", "chroma:{}#docs"])
def test_a_reopened_store_ranks_as_the_codec_does(location, tmp_path):
    for number, (codec, documents, queries) in enumerate(cases()):
        place = location.format(tmp_path / str(number))
        with vecpress.open(place, codec=codec, sample=documents) as store:
            store.upsert(list(range(len(documents))), documents)
        with vecpress.open(place) as store:
            found = [[hit.id for hit in hits] for hits in store.search(queries, k=10)]
            kept = np.stack([record.vector for record in store.get(list(range(20)))])
        assert overlap(found, best_rows(codec, documents, queries)) > 0.9
        assert np.vecdot(unit_rows(kept), unit_rows(documents[:20])).mean() > 0.9


def test_a_faiss_index_ranks_as_the_codec_does():
    for codec, documents, queries in cases():
        index = CodecIndex(codec)
        index.add(documents)
        assert overlap(index.search(queries, 10)[1], best_rows(codec, documents, queries)) > 0.95
