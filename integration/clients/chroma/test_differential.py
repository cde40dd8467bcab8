"""The same calls go to Chroma's client and to ours. Results and errors must be equal."""

# ruff: noqa: B023 (every lambda is called before its loop goes on)

import copy
import random
import warnings

import chromadb
import numpy as np
import pytest
from chromadb import HnswIndexConfig, IntInvertedIndexConfig, Schema, VectorIndexConfig

from integration.clients.chroma.words import Words

DIM = 6
IDS = [*map(str, range(8)), "007", "-1", "#3", "a", "B", "a/b#1", "é", "with space"]
SCALARS = [0, 1, 2, 3, -2, 0.0, 1.0, 2.0, 0.5, 2.5, -1.5, True, False, "", "1", "red", "Red", "2024-01-02"]
LISTS = [[1, 2], [1.0, 2.5], ["red", "blue"], [True], ["1"]]
KEYS = ["a", "b", "a.b", "vecpress:code"]
WORDS = ["cat", "Cat", "dog", "50%", "a_b", "naïve", "x*y", "[z]", "42", "\n"]
PATTERNS = ["^cat", "(?i)CAT", r"dog$", r"\d{2}", r"\p{Lu}", "[[:digit:]]%", "c.t|d.g", "(", "(?=a)"]
FIELDS = ["documents", "metadatas", "embeddings", "uris"]


def outcome(call):
    """A call's result in a form that compares strictly, or its error's type."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return comparable(call())
    except Exception as error:
        print(repr(error))  # pytest shows it if the test fails
        return type(error)


def comparable(value):
    if isinstance(value, chromadb.Collection):
        described = value.metadata, value.configuration_json, value.get_model().dimension
        return value.name, comparable(described), value.tenant
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, Close(value)
    if isinstance(value, dict):
        return {
            key: [Close(row) for row in item] if key == "distances" and item else comparable(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return list(map(comparable, value))
    return type(value), value


class Close:
    def __init__(self, values):
        self.values = np.asarray(values)

    def __eq__(self, other):
        return self.values.shape == other.values.shape and np.allclose(self.values, other.values, atol=1e-4)

    def __repr__(self):
        return repr(self.values)


class Calls:
    """Random calls on a collection, a few of them wrong."""

    def __init__(self, seed, unit_length):
        self.random, self.unit_length = random.Random(seed), unit_length

    def next(self):
        name = self.random.choice(["add", "upsert", "update", "delete", "count", "peek", *["get", "query"] * 3])
        if name in ("add", "upsert", "update"):
            return name, self.records(name)
        if name in ("count", "peek"):
            return name, self.some(0.5 * (name == "peek"), limit=self.random.randrange(5))
        arguments = self.some(0.3, ids=self.ids(), where_document=self.text()) | self.some(0.6, where=self.where())
        if name == "delete":
            return name, arguments | self.some(0.7, limit=self.random.randrange(3))
        fields = FIELDS + ["distances"] * (name == "query")
        arguments |= self.some(0.6, include=self.random.sample(fields, self.random.randrange(len(fields) + 1)))
        if name == "get":
            return name, arguments | self.some(0.3, limit=self.random.randrange(6), offset=self.random.randrange(4))
        queries = self.vectors(self.random.randint(1, 2))
        return name, arguments | {"query_embeddings": queries, "n_results": self.random.choice([1, 3, 50])}

    def some(self, share, **arguments):
        return {name: value for name, value in arguments.items() if self.random.random() < share}

    def ids(self):
        return self.random.sample(IDS, self.random.randint(1, 5))

    def vectors(self, count):
        dim = DIM + (self.random.random() < 0.03)
        vectors = np.random.default_rng(self.random.getrandbits(32)).standard_normal((count, dim))
        return (vectors / np.linalg.norm(vectors, axis=1)[:, None] if self.unit_length else vectors).tolist()

    def records(self, name):
        ids, choice = self.ids(), self.random.choice
        values = SCALARS + LISTS + [None] * 4 * (name != "add")
        metadatas = [self.some(0.6, **{key: choice(values) for key in KEYS}) or None for _ in ids]
        documents = [choice([None, "", *[" ".join(self.random.sample(WORDS, 3))] * 4]) for _ in ids]
        if name == "update" and self.random.random() < 0.5:
            return {"ids": ids, "metadatas": metadatas}
        given = self.some(0.8, metadatas=metadatas, documents=documents)
        given |= self.some(0.2, uris=[choice([None, f"file:{id}"]) for id in ids])
        return {"ids": ids, "embeddings": self.vectors(len(ids)), **given}

    def where(self, depth=0):
        choice = self.random.choice
        if depth < 2 and self.random.random() < 0.25:
            return {choice(["$and", "$or", "$or"]): [self.where(depth + 1) for _ in range(2)]}
        operator = choice(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte", "$in", "$nin", "$contains", "$not_contains", ""])
        if operator in ("$in", "$nin"):
            return {choice(KEYS): {operator: choice([*LISTS, [0, 3], [0.5], ["", "Red"], [1, True]])}}
        if "contains" in operator and self.random.random() < 0.2:
            return {"#document": {operator: choice(WORDS)}}
        value = choice(SCALARS[:12] if operator[1:2] in ("g", "l") else SCALARS)
        return {choice(KEYS): {operator: value} if operator else value}

    def text(self, depth=0):
        choice = self.random.choice
        if depth < 2 and self.random.random() < 0.2:
            return {choice(["$and", "$or"]): [self.text(depth + 1) for _ in range(2)]}
        operator = choice(["$contains", "$not_contains", "$regex", "$not_regex"])
        return {operator: choice(PATTERNS if "regex" in operator else [*WORDS, "%", "_", "*", "t d"])}


@pytest.mark.parametrize("space", ["l2", "cosine", "ip"])
def test_random_calls_on_records(connect, kind, space):
    theirs, ours = (
        client.create_collection("docs", configuration={"hnsw": {"space": space}}, embedding_function=None)
        for client in (connect(chromadb), connect())
    )
    calls, filled = Calls(f"{kind} {space}", unit_length=space == "cosine"), 0
    for step in range(200):
        name, arguments = calls.next()
        expected = outcome(lambda: getattr(theirs, name)(**copy.deepcopy(arguments)))
        assert outcome(lambda: getattr(ours, name)(**arguments)) == expected, (step, name, arguments)
        filled += name == "get" and isinstance(expected, dict) and bool(expected["ids"])
    assert filled > 10


def indexed(**vector_index):
    return Schema().create_index(VectorIndexConfig(**vector_index))


SETTINGS = [
    {},
    {"embedding_function": None},
    {"embedding_function": Words(8)},
    {"embedding_function": Words(8), "metadata": {"hnsw:space": "ip", "hnsw:M": 8, "team": "red", "n": 1, "x": 1.0}},
    {"embedding_function": Words(8), "metadata": {"hnsw:M": 8}},
    {"configuration": {"embedding_function": Words(4), "hnsw": {"ef_search": 7, "num_threads": 1}}},
    {"configuration": {"hnsw": {"space": "l2"}}, "metadata": {"hnsw:space": "ip"}},
    {"configuration": {"hnsw": {"ef_search": 5}}, "metadata": {"hnsw:space": "ip"}},
    {"configuration": {"spann": {"space": "cosine"}}},
    {"metadata": {"vecpress": "mine"}},
    {"schema": Schema()},
    {"schema": indexed(space="ip", embedding_function=Words(4), hnsw=HnswIndexConfig(ef_search=9))},
    {"schema": Schema().delete_index(IntInvertedIndexConfig(), "n")},
    {"schema": indexed(space="ip"), "configuration": {"hnsw": {"space": "cosine"}}},
    {"metadata": {}},
    {"metadata": {"#x": 1}},
    {"metadata": {"hnsw:space": "far"}},
    {"metadata": {"hnsw:unknown": 1}},
    {"metadata": {"hnsw:M": "many"}},
]
CHANGES = [
    {"metadata": {"team": "blue"}},
    {"metadata": {"hnsw:space": "l2"}},
    {"metadata": {"$x": 1}},
    {"configuration": {"hnsw": {"ef_search": 33}}},
    {"configuration": {"embedding_function": Words(8)}},
    {"name": "other"},
    {"name": "docs", "metadata": {"n": 2}},
    {"name": "taken", "metadata": {"n": 3}},
    {"name": "no", "metadata": {"n": 4}},
]


def test_calls_on_collections(connect):
    clients, choose = (connect(chromadb), connect()), random.Random(0)

    def same(call, subjects=clients):
        expected, found = (outcome(lambda: call(subject)) for subject in subjects)
        assert found == expected
        return expected

    for name in "taken", "taken", "a", "a..b", "1.2.3.4", "a/b", "../up", "abc\n", "x" * 513:
        same(lambda client: client.create_collection(name))
    for settings in SETTINGS:
        if isinstance(same(lambda client: client.create_collection("docs", **copy.deepcopy(settings))), type):
            same(lambda client: client.get_collection("docs"))
            continue
        same(lambda client: client.get_or_create_collection("docs", metadata={"ignored": 1}))
        same(lambda client: client.get_collection("docs", embedding_function=Words(8)))
        pair = [client.get_collection("docs") for client in clients]
        assert pair[1].schema.serialize_to_json() == pair[0].schema.serialize_to_json(), settings
        same(lambda docs: docs.add(["a", "b"], documents=["cat dog", "bird"], metadatas=[{"n": 1}, None]), pair)
        same(lambda docs: docs.query(query_texts="cat"), pair)
        same(lambda docs: docs.get(where={"n": 1}), pair)
        for change in choose.sample(CHANGES, 3):
            same(lambda docs: docs.modify(**change), pair)
            same(lambda client: sorted(client.list_collections(), key=lambda each: each.name))
        assert clients[1].get_collection_by_id(pair[1].id).name == pair[0].name
        same(lambda docs: docs.count(), pair)
        same(lambda client: [client.count_collections(), len(client.list_collections(limit=5, offset=1))])
        for _ in range(2):
            same(lambda client: client.delete_collection(pair[0].name))
        for call in "count", "get", "peek":
            same(lambda docs: getattr(docs, call)(), pair)
        same(lambda docs: docs.query(query_texts="cat"), pair)
        same(lambda docs: docs.modify("again"), pair)
        same(lambda docs: docs.upsert("a", documents="cat"), pair)
    same(lambda client: client.reset())
    same(lambda client: client.set_database("missing"))
    same(lambda client: client.set_tenant("missing"))
    same(lambda client: client.get_max_batch_size())


ODD_CALLS = [
    ("add", {"ids": "", "embeddings": [1, 2]}),
    ("upsert", {"ids": "", "embeddings": [1, 2]}),
    ("get", {"ids": ["", "x" * 5000]}),
    ("delete", {"ids": ["", "x" * 5000]}),
    ("add", {"ids": "x", "embeddings": [float("nan"), 2]}),
    ("add", {"ids": ["x", "y"], "embeddings": [[1, 2], [1]]}),
    ("add", {"ids": "x", "embeddings": [1, 2], "metadatas": {"#x": 1}}),
    ("update", {"ids": "a", "metadatas": {"": 1}}),
    ("add", {"ids": "hidden", "embeddings": [0.6, 0.8], "metadatas": {"chroma:x": 1, "y": np.float64(0.5)}}),
    ("add", {"ids": "large", "embeddings": [0.8, 0.6], "metadatas": {"x": 2**63, "y": [2**63], "z": 2**63 - 1}}),
    ("add", {"ids": list(map(str, range(5462))), "embeddings": np.ones((5462, 2))}),
    ("add", {"ids": "zero", "embeddings": [0, 0]}),
    ("query", {"query_embeddings": [-0.6, -0.8], "include": ["distances", "embeddings"]}),
    ("query", {"query_embeddings": [0, 0], "ids": ["a"]}),
    ("update", {"ids": "zero", "embeddings": [0, 1]}),
    ("query", {"query_embeddings": [1, 0], "n_results": 2**31}),
    ("query", {"query_embeddings": [1, 0], "ids": []}),
    ("query", {"query_embeddings": [1, 0], "ids": ["a", "a"]}),
    ("get", {"where": {"$x": 1}}),
    ("get", {"where": {"x": {"$eq": [1]}}}),
    ("get", {"where": {"x": 2**63}}),
    ("get", {"where": {"x": float("nan")}}),
    ("get", {"where": {"#id": "a"}}),
    ("fork", {"new_name": "copy"}),
    ("search", {"searches": chromadb.Search()}),
    ("get_indexing_status", {}),
]
# A server refuses these as it reads the request, with an error of its own.
EMBEDDED_CALLS = [
    ("add", {"ids": "x", "embeddings": [1, 2], "metadatas": {"x": None}}),
    ("add", {"ids": "nan", "embeddings": [-1, 0], "metadatas": {"x": float("nan"), "y": 1}}),
    ("add", {"ids": "x", "embeddings": [1, 2], "uris": [3]}),
    ("add", {"ids": "x", "embeddings": [1, 2], "metadatas": {"x": chromadb.SparseVector([1], [1.0])}}),
    ("query", {"query_embeddings": [1, 0], "ids": [1]}),
    ("get", {"limit": -1}),
    ("get", {"offset": 1.5}),
]


def test_odd_arguments(connect, kind):
    pair = [
        client.create_collection("docs", metadata={"hnsw:space": "cosine"}) for client in (connect(chromadb), connect())
    ]
    for docs in pair:
        docs.add("a", [1, 0])
    for name, arguments in ODD_CALLS + EMBEDDED_CALLS * (kind != "http"):
        expected, found = ([outcome(lambda: getattr(docs, name)(**arguments)), outcome(docs.peek)] for docs in pair)
        assert found == expected, (name, arguments)
