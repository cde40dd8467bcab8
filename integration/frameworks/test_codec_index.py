"""`CodecIndex` in place of a flat index, inside the frameworks' own FAISS classes."""

import faiss
import numpy as np
import pytest
from langchain_community.docstore import InMemoryDocstore
from langchain_community.vectorstores import FAISS
from llama_index.core import StorageContext, VectorStoreIndex
from llama_index.core.schema import TextNode
from llama_index.vector_stores.faiss import FaissVectorStore

from integration.frameworks.corpus import QUESTIONS, TEXTS, LangChainLookup, LlamaLookup, overlap, vector
from vecpress.adapters.faiss import CodecIndex

ROWS = 300
CODECS = pytest.mark.parametrize(("codec", "least"), [("float32", 1), ("int8", 0.97), ("trellis", 0.93)])


def indexes(codec):
    ours = CodecIndex(codec, dim=384, metric="l2")
    ours.train(np.array([vector(text) for text in TEXTS[:1000]]))
    return ours, faiss.IndexFlatL2(384)


@CODECS
def test_langchain_adds_searches_diversifies_and_deletes(codec, least):
    def answers(store, search_type):
        return [[document.id for document in store.search(q, search_type, k=5)] for q in QUESTIONS]

    stores = [FAISS(LangChainLookup(), index, InMemoryDocstore(), {}) for index in indexes(codec)]
    for store in stores:
        store.add_texts(TEXTS[:ROWS], ids=list(map(str, range(ROWS))))
        store.delete([str(row) for row in range(ROWS - 1, 0, -7)])
        store.add_texts(TEXTS[ROWS : ROWS + 2], ids=["new", "newer"])
        store.delete(["0", "new"])
    ours, flat = stores
    assert overlap(answers(ours, "similarity"), answers(flat, "similarity")) >= least
    assert overlap(answers(ours, "mmr"), answers(flat, "mmr")) >= least**3  # one other pick changes the later ones
    for id in ("1", "298", "newer"):
        (document,) = ours.get_by_ids([id])
        assert ours.similarity_search_with_score(document.page_content, 1) == [(document, pytest.approx(0, abs=0.03))]

    saved = ours.serialize_to_bytes()
    loaded = FAISS.deserialize_from_bytes(saved, LangChainLookup(), allow_dangerous_deserialization=True)
    assert answers(loaded, "similarity") == answers(ours, "similarity")


@CODECS
def test_llama_index_adds_and_searches(codec, least):
    nodes, answers = [TextNode(id_=str(row), text=text) for row, text in enumerate(TEXTS[:ROWS])], []
    for index in indexes(codec):
        context = StorageContext.from_defaults(vector_store=FaissVectorStore(index))
        built = VectorStoreIndex(nodes, storage_context=context, embed_model=LlamaLookup())
        retriever = built.as_retriever(similarity_top_k=5)
        answers.append([[found.node_id for found in retriever.retrieve(question)] for question in QUESTIONS])
    assert overlap(*answers) >= least
