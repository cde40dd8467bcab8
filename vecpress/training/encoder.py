"""Embedding the same texts step after step, at little cost: what the frozen layers give is computed only once."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xxhash
from llvmlite.binding import get_host_cpu_features

from vecpress import blobs
from vecpress.arrays import Floats, Ints
from vecpress.errors import InputError
from vecpress.extras import requires_extra
from vecpress.training.through import as_array, torch

with requires_extra("train"):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.util import batch_to_device

log = logging.getLogger(__name__)

KIND = "training cache"
FILE_TEXTS = 1024  # texts in one file of the cache
FIRST_PASS_TEXTS = 8  # texts in one forward pass, before their token counts are known
CPU_TOKENS, GPU_TOKENS = 1024, 16_384  # tokens in one forward pass
# The prompts that `encode_query` and `encode_document` look for, in their order.
PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}

Features = dict[str, Any]


def layer_stack(model: SentenceTransformer) -> tuple[str, torch.nn.ModuleList]:
    """Find the list of a model's transformer layers.

    Args:
        model: A model with a transformer in it.

    Returns:
        The list's name inside `model.transformers_model`, and the list.

    Raises:
        InputError: If the model has no such list, as when its layers share their weights.
    """
    transformer = model.transformers_model
    assert transformer is not None
    for name, module in transformer.named_modules():
        if isinstance(module, torch.nn.ModuleList) and len(module) == transformer.config.num_hidden_layers:
            return name, module
    raise InputError("the model's layers cannot be adapted one by one: pass layers=None")


def has_bfloat16(device: torch.device) -> bool:
    """Tell whether a device multiplies bfloat16 in hardware. Elsewhere it is slower than float32.

    Args:
        device: Where the model runs.

    Returns:
        True for a processor with AVX-512 BF16, and for a CUDA device that supports the type.
    """
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(get_host_cpu_features().get("avx512bf16"))


class Encoder:
    """Embeds rows of a fixed list of texts as `encode_query` or `encode_document` does, but with a gradient.

    Args:
        model: The model before training, with dropout off.
        texts: The texts.
        task: Which of the model's prompts the texts get.
        frozen: How many of the lowest layers never change.
        cache: A folder for what those layers give. Files from the same model and texts are used again.

    Attributes:
        model: The model that embeds. Any other with the same frozen layers may take its place.
        untrained: The embeddings before training, float32 [len(texts), dim].
    """

    def __init__(
        self,
        model: SentenceTransformer,
        texts: Sequence[str],
        task: Literal["query", "document"],
        frozen: int,
        cache: Path,
    ) -> None:
        self.model, self._texts, self._task, self._skipped = model, texts, task, frozen
        name = next((name for name in PROMPT_NAMES[task] if name in model.prompts), model.default_prompt_name)
        self._prompt = model.prompts[name] if name else None
        self._bfloat16 = has_bfloat16(model.device)
        if frozen and not self._can_skip_layers():
            log.warning("This model's upper layers do not run without the lower ones, so each step runs them all.")
            self._skipped = 0

        cache.mkdir(parents=True, exist_ok=True)
        settings = [model_digest(model), task, self._prompt, self._skipped, self._bfloat16]
        files = []
        for rows in np.split(np.arange(len(texts)), range(FILE_TEXTS, len(texts), FILE_TEXTS)):
            path = cache / xxhash.xxh3_128_hexdigest(json.dumps([settings, [texts[row] for row in rows]]).encode())
            if not path.exists():
                log.info("Embedding %s texts %d to %d of %d", task, rows[0] + 1, rows[-1] + 1, len(texts))
                blobs.write(path, KIND, {}, self._first_pass(rows))
            files.append(blobs.read(path, KIND)[1])
        self.untrained: Floats = np.vstack([file["vectors"] for file in files])
        self._tokens = np.concatenate([file["tokens"] for file in files])
        self._states = [each for file in files for each in np.split(file["states"], file["tokens"].cumsum()[:-1])]

    def __call__(self, rows: Ints) -> torch.Tensor:
        """Embed some of the texts. Texts of about the same length go together, so that little is padded.

        Args:
            rows: Positions in the list of texts, integers [n].

        Returns:
            The embeddings, float32 [n, dim].
        """
        order = np.argsort(-self._tokens[rows], kind="stable")
        budget = CPU_TOKENS if self.model.device.type == "cpu" else GPU_TOKENS
        parts, left = [], rows[order]
        while len(left):
            group, left = np.split(left, [max(budget // max(self._tokens[left[0]], 1), 1)])
            states = torch.from_numpy(np.vstack([self._states[row] for row in group])).view(torch.bfloat16)
            parts.append(self._from_states(self._features(group), states))
        return torch.cat(parts)[torch.from_numpy(order.argsort())]

    def _features(self, rows: Ints) -> Features:
        features = self.model.preprocess([self._texts[row] for row in rows], prompt=self._prompt, task=self._task)
        return batch_to_device(dict(features), self.model.device)

    def _forward(self, features: Features) -> torch.Tensor:
        with torch.autocast(self.model.device.type, torch.bfloat16) if self._bfloat16 else nullcontext():
            vectors: torch.Tensor = self.model(dict(features), task=self._task)["sentence_embedding"]
        return vectors[:, : self.model.truncate_dim].float()

    def _with_states(self, features: Features) -> tuple[torch.Tensor, torch.Tensor]:
        """The embeddings [n, dim], and what the frozen layers give for each token, bfloat16 [tokens, width]."""
        mask = features["attention_mask"].bool()
        if not self._skipped:
            return self._forward(features), torch.empty(int(mask.sum()), 0, dtype=torch.bfloat16)
        seen = []
        with layer_stack(self.model)[1][self._skipped].register_forward_pre_hook(lambda _, args: seen.append(args[0])):
            return self._forward(features), seen[0][mask].bfloat16().cpu()

    def _from_states(self, features: Features, states: torch.Tensor) -> torch.Tensor:
        """The embeddings [n, dim], from the upper layers alone."""
        if not self._skipped:
            return self._forward(features)

        def padded(unused: torch.Tensor) -> torch.Tensor:
            return torch.zeros_like(unused).index_put_((features["attention_mask"].bool(),), states.to(unused))

        with _starting_at(self.model, self._skipped, padded):
            return self._forward(features)

    @torch.no_grad()
    def _can_skip_layers(self) -> bool:
        """In some models, such as T5, the lowest layer passes on more than its tokens' states."""
        features = self._features(np.arange(min(len(self._texts), FIRST_PASS_TEXTS)))
        whole, states = self._with_states(features)
        return bool(torch.cosine_similarity(whole, self._from_states(features, states)).min() > 0.9995)

    @torch.no_grad()
    def _first_pass(self, rows: Ints) -> blobs.Arrays:
        vectors: dict[int, Floats] = {}
        states: dict[int, torch.Tensor] = {}
        by_length = np.array(sorted(rows, key=lambda row: len(self._texts[row])))
        for group in np.split(by_length, range(FIRST_PASS_TEXTS, len(rows), FIRST_PASS_TEXTS)):
            features = self._features(group)
            embedded, found = self._with_states(features)
            vectors |= dict(zip(group, as_array(embedded), strict=True))
            states |= dict(zip(group, torch.split(found, features["attention_mask"].sum(1).tolist()), strict=True))
        return {
            "vectors": np.stack([vectors[row] for row in rows]),
            "tokens": np.array([len(states[row]) for row in rows], np.int64),
            "states": torch.cat([states[row] for row in rows]).view(torch.int16).numpy(),  # NumPy has no bfloat16
        }


def model_digest(model: SentenceTransformer) -> str:
    """Identify a model.

    Args:
        model: The model.

    Returns:
        A hash of its modules' settings, its length limit and its weights.
    """
    digest = xxhash.xxh3_128(repr([model, model.max_seq_length, model.truncate_dim]).encode())
    for weights in model.parameters():
        digest.update(as_array(weights).tobytes())
    return digest.hexdigest()


@contextmanager
def _starting_at(
    model: SentenceTransformer, first: int, replace: Callable[[torch.Tensor], torch.Tensor]
) -> Iterator[None]:
    """Take out the layers below `first`, and pass that layer's input through `replace`."""
    stack = layer_stack(model)[1]
    lower = list(stack)[:first]
    del stack[:first]
    try:
        with stack[0].register_forward_pre_hook(lambda _, args: (replace(args[0]), *args[1:])):
            yield
    finally:
        for layer in reversed(lower):
            stack.insert(0, layer)
