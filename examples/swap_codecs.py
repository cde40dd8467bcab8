"""Embed dictionary definitions with all-MiniLM-L6-v2, ask questions, swap the codec and see what changes.

    pip install ".[langchain,parquet]" sentence-transformers
    python examples/swap_codecs.py

The model, 90 MB, is downloaded from Hugging Face on the first run.
"""

import argparse
from pathlib import Path

import pyarrow.parquet as pq
from langchain_core.embeddings import Embeddings
from sentence_transformers import SentenceTransformer

from vecpress.frameworks.langchain import VecpressVectorStore

CODECS = ["float32", "trellis", "trellis:bytes=48", "binary", "clark"]  # the first is exact
QUESTIONS = [
    "Which birds live near water?",
    "What can I cook for dinner?",
    "How do people make music?",
    "What makes a person ill?",
    "Who works in a court of law?",
    "Which plants have yellow flowers?",
]
K = 10


class MiniLM(Embeddings):
    def __init__(self) -> None:
        self.model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return self.model.encode(texts).tolist()

    def embed_query(self, text: str) -> list[float]:
        return self.embed_documents([text])[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=4000, help="how many definitions to embed")
    rows = parser.parse_args().rows

    texts = pq.read_table(Path(__file__).with_name("wordnet.parquet"))["text"].to_pylist()[:rows]
    model = MiniLM()
    embedded = list(zip(texts, model.embed_documents(texts), strict=True))

    # One string is all that differs between the stores.
    stores = {codec: VecpressVectorStore.from_embeddings(embedded, model, codec=codec) for codec in CODECS}

    kept = dict.fromkeys(CODECS, 0)
    for question in QUESTIONS:
        print(f"\n{question}")
        answers = {codec: stores[codec].similarity_search_with_relevance_scores(question, K) for codec in CODECS}
        exact = {document.page_content for document, _ in answers[CODECS[0]]}
        for codec, scored in answers.items():
            kept[codec] += sum(document.page_content in exact for document, _ in scored)
            best, relevance = scored[0]
            print(f"  {codec:17} {relevance:.2f}  {best.page_content[:80]}")

    print(f"\n{'codec':17} bytes  share of the exact top {K}")
    for codec, store in stores.items():
        print(f"{codec:17} {store.store.codec.code_size:5}  {kept[codec] / (K * len(QUESTIONS)):.2f}")


if __name__ == "__main__":
    main()
