"""WordNet definitions with their MiniLM vectors, and each framework's embedding model that looks them up."""

import asyncio
import threading
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from langchain_core.embeddings import Embeddings
from llama_index.core.embeddings import BaseEmbedding

_TABLE = pq.read_table(Path(__file__).parents[2] / "examples" / "wordnet.parquet")
VECTORS = dict(zip(_TABLE["text"].to_pylist(), np.stack(_TABLE["embedding"].to_numpy()).astype(float), strict=True))
TEXTS, QUESTIONS = list(VECTORS)[:-20], list(VECTORS)[-20:]
VECTORS["dummy_text"] = VECTORS[TEXTS[0]]  # langchain-qdrant embeds this to learn the dimension
VECTORS["opposite"] = -VECTORS[TEXTS[0]]


def vector(text):
    return VECTORS[text].tolist()


def metadata(row):
    """Flat, as every database takes it. One row in five has no colour."""
    colour = {"colour": ["red", "green", "Blue", "dark red"][row % 5]} if row % 5 < 4 else {}
    return {"row": row, "year": 2000 + row % 25, "even": row % 2 == 0, **colour}


def overlap(found, expected):
    """The share of the expected ids, a list for each question, that were found."""
    return np.mean([len({*ours} & {*theirs}) / len(theirs) for ours, theirs in zip(found, expected, strict=True)])


class LangChainLookup(Embeddings):
    def embed_documents(self, texts):
        return list(map(vector, texts))

    def embed_query(self, text):
        return vector(text)


class LlamaLookup(BaseEmbedding):
    def _get_text_embedding(self, text):
        return vector(text.rpartition("\n\n")[2])  # LlamaIndex puts the metadata above the text

    def _get_query_embedding(self, query):
        return vector(query)

    async def _aget_query_embedding(self, query):
        return vector(query)


async def off_the_loop(store, method, call):
    """The result of `call`, which must reach the store's `method` and leave the event loop running meanwhile."""
    loop, original, loop_ran = asyncio.get_running_loop(), getattr(store, method), []

    def waiting(*args, **kwargs):
        signal = threading.Event()
        loop.call_soon_threadsafe(signal.set)
        loop_ran.append(signal.wait(10))
        return original(*args, **kwargs)

    setattr(store, method, waiting)
    result = await call
    delattr(store, method)
    assert loop_ran, f"{method} was not called"
    assert all(loop_ran), f"{method} blocked the event loop"
    return result
