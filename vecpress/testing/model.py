"""A store as plainly as it can be written, and seeded random records and filters to compare real ones with it."""

from collections.abc import Callable, Iterable
from random import Random
from typing import Any

import numpy as np
import pytest

from vecpress import codecs
from vecpress.arrays import Metric
from vecpress.records import Hit, Id, Metadata, Record, matches, parse_filter

Opener = Callable[..., Any]  # `vecpress.open` on the place under test. The tests also give its store bad input

CODECS = ["binary", "ternary", "int4", "int8", "clark", "trellis", "float16", "float32"]
METRICS = ["cosine", "dot", "l2"]
DIM = 32
SCALARS = [None, True, False, 0, 1, 1.0, -3, 2.5, 2**53 + 1, float(2**53), "", "a", "b", "1", "Ünï", "2020"]
DATES = ["2020-01-01", "2020-01-01T00:00:00", "2020-01-01T01:00:00+02:00", "2021-06-30 12:30:00Z", "2020-13-45"]
VALUES = [*SCALARS, *DATES, [], ["a"], ["a", 1, None], [True], {}, {"x": 1}, {"x": "a", "y": [1]}]
FIELDS = ["u", "v", "u.x", "absent", "$id", "$document"]
IDS = [*range(-2, 30), *map(str, range(20)), "a", "b", "Ünï", 2**63]
DOCUMENTS = [None, "", "a", "Some text", "ünï"]


def ids_of(found: Iterable[Any]) -> list[Id]:
    return [each.id for each in found]


def embeddings(rows: int, dim: int, seed: int = 0) -> Any:
    """Clustered, off centre and with a falling spectrum, as real embeddings are."""
    shape = np.random.default_rng(dim)
    mixing = np.linalg.qr(shape.standard_normal((dim, dim))).Q / np.arange(1, dim + 1)[:, None] ** 0.6
    centres = shape.standard_normal((20, dim)) + 0.5
    random = np.random.default_rng(seed)
    return ((centres[random.integers(20, size=rows)] + random.standard_normal((rows, dim))) @ mixing).astype(np.float32)


def fitted(spec: str, sample: Any, metric: Metric = "cosine") -> codecs.Codec:
    """A store uses such a codec alone, so every row has its scores."""
    return codecs.codec(spec, sample.shape[1], metric).fit(sample)


def exact_scores(queries: Any, vectors: Any, metric: Metric = "cosine") -> Any:
    queries, vectors = np.float64(queries), np.float64(vectors)
    if metric == "l2":
        return 2 * queries @ vectors.T - (queries**2).sum(1)[:, None] - (vectors**2).sum(1)
    if metric == "cosine":
        queries, vectors = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (queries, vectors))
    return queries @ vectors.T


def recall(results: Any, scores: Any) -> float:
    """The share of each query's best rows by `scores` that its hits hold; ids are row numbers."""
    best = np.argsort(-scores, axis=1)[:, : len(results[0])]
    return float(np.mean([np.isin(top, ids_of(hits)) for hits, top in zip(results, best, strict=True)]))


def random_metadata(random: Random) -> Metadata:
    return {key: random.choice(VALUES) for key in ("u", "v", "u.x") if random.random() < (0.1 if "." in key else 0.8)}


def random_filter(random: Random, depth: int = 0) -> Any:
    if depth < 2 and random.random() < 0.4:
        parts = [random_filter(random, depth + 1) for _ in range(random.randint(1, 3))]
        return random.choice([{"$and": parts}, {"$or": parts}, {"$not": parts[0]}])
    test: Any = random.choice(
        [
            {random.choice(["$eq", "$ne", "$contains"]): random.choice(VALUES)},
            {random.choice(["$in", "$nin"]): random.sample(VALUES, random.randint(0, 5))},
            {random.choice(["$gt", "$gte", "$lt", "$lte"]): random.choice(SCALARS[3:] + DATES)},
            {random.choice(["$substring", "$isubstring"]): random.choice(["a", "ün", "20", ""])},
        ]
    )
    field = random.choice(FIELDS)
    return {field: {"$contains": "a"} if field[0] == "$" and "$contains" in test else test}  # which must be text there


class Model:
    """The records that a store should hold. Each vector is the code of its finest codec."""

    def __init__(self, codec: codecs.Codec | None) -> None:
        assert codec
        self.codec = codec
        self.records: dict[Id, tuple[Any, str | None, Metadata]] = {}  # code or None, document, metadata

    def upsert(self, ids: Any, vectors: Any, documents: Any, metadata: Any) -> None:
        for id, vector, document, fields in zip(ids, vectors, documents, metadata, strict=True):
            self.records[id] = (None if vector is None else self.codec.encode(vector)[0], document, fields)

    def passing(self, where: Any) -> list[Id]:
        tree = parse_filter(where)
        return [id for id, held in self.records.items() if tree is None or matches(tree, (id, *held[1:]))]

    def delete(self, ids: Iterable[Id]) -> int:
        return sum(self.records.pop(id, None) is not None for id in ids)

    def check_records(self, records: list[Record], ids: list[Any]) -> None:
        assert [record.id for record in records] == ids
        for record in records:
            code = self.check_content(record)
            assert (record.vector is None) == (code is None)
            if code is not None:
                assert record.vector == pytest.approx(self.codec.decode(code[None])[0], abs=1e-5)

    def check_content(self, found: Hit | Record) -> Any:
        code, document, metadata = self.records[found.id]
        assert found.document == document
        assert canonical(found.metadata) == canonical(metadata)
        return code

    def check_hits(self, hits: list[Hit], query: Any, k: int, where: Any) -> None:
        ids = [id for id in self.passing(where) if self.records[id][0] is not None]
        codes = np.array([self.records[id][0] for id in ids], np.uint8).reshape(len(ids), self.codec.code_size)
        scores = dict(zip(ids, self.codec.score(query, codes)[0].tolist(), strict=True))
        close: dict[str, Any] = {"rel": 1e-4, "abs": 1e-4}
        assert [hit.score for hit in hits] == pytest.approx(sorted(scores.values(), reverse=True)[:k], **close)
        assert len({hit.id for hit in hits}) == len(hits)
        for hit in hits:
            assert hit.score == pytest.approx(scores[hit.id], **close)
            self.check_content(hit)


def canonical(value: Any) -> Any:
    """Equal only if the types agree too: 1, 1.0 and True differ."""
    if isinstance(value, dict):
        return {key: canonical(item) for key, item in value.items()}
    return [canonical(item) for item in value] if isinstance(value, list) else (type(value), value)
