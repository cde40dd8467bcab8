"""An embedding model that needs no download: texts are as close as their words are alike."""

import re
import zlib

import numpy as np
from chromadb import EmbeddingFunction
from chromadb.utils.embedding_functions import register_embedding_function


def word_vectors(texts, dim=384):
    vectors = []
    for text in texts:
        seeds = [zlib.crc32(word.encode()) for word in [text, *re.findall(r"\w+", text.lower())]]
        vector = sum(np.random.default_rng(seed).standard_normal(dim, np.float32) for seed in seeds)
        vectors.append(vector / np.linalg.norm(vector))
    return vectors


@register_embedding_function
class Words(EmbeddingFunction):
    """One that Chroma stores with a collection."""

    def __init__(self, dim=16):
        self.dim = dim

    def __call__(self, input):
        return word_vectors(input, self.dim)

    @staticmethod
    def name():
        return "words"

    def default_space(self):
        return "cosine"

    def get_config(self):
        return {"dim": self.dim}

    @staticmethod
    def build_from_config(config):
        return Words(**config)
