"""Training on the model: a LoRA adapter, fine-tuned through the quantizer."""

import copy
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from vecpress.arrays import Floats, Ints, checked_int
from vecpress.codecs import Codec
from vecpress.errors import InputError
from vecpress.extras import requires_extra
from vecpress.training.labels import Labels, Qrels
from vecpress.training.loop import Checkpoint, Schedule, Training, optimize
from vecpress.training.loss import QuantizedRankingLoss
from vecpress.training.tasks import draw_queries
from vecpress.training.through import as_array, torch

with requires_extra("train"):
    from peft import LoraConfig, get_peft_model
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.util import batch_to_device

CODEC_FILE = "vecpress.codec"
RESUME_FILE = "vecpress.resume"
# The prompts that `encode_query` and `encode_document` look for, in their order.
PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}


def train_model(
    model: SentenceTransformer | str,
    codec: Codec | str,
    documents: Sequence[str],
    queries: Sequence[str],
    qrels: Qrels,
    output: str | Path,
    *,
    steps: int = 1000,
    checkpoints: int = 10,
    batch_size: int = 32,
    learning_rate: float = 1e-3,
    rank: int = 16,
    distractors: int = 2000,
    seed: int = 0,
    on_checkpoint: Callable[[Checkpoint], object] | None = None,
) -> Training:
    """Fine-tune a copy of `model`, and save it with its codec in the new folder `output`. Call again to resume.

    `qrels` is {row of `queries`: {row of `documents`: gain}}. docs/training.md describes the options.
    """
    output, schedule = Path(output), Schedule(steps, checkpoints, learning_rate, 0, seed)
    sizes = {"batch_size": batch_size, "rank": rank, "distractors": distractors}
    settings = [checked_int(name, size, 1 if name == "rank" else 2, 1_000_000) for name, size in sizes.items()]
    documents, queries = _checked_texts(documents, "documents"), _checked_texts(queries, "queries")
    labels = Labels(qrels, len(queries), len(documents), distractors, seed)
    if output.exists() and not (output / RESUME_FILE).exists() and (output.is_file() or any(output.iterdir())):
        raise InputError(f"{output} is not empty, and holds no run to resume: name a new folder")

    model = copy.deepcopy(model) if isinstance(model, SentenceTransformer) else SentenceTransformer(str(model))
    if model.transformers_model is None:
        raise InputError("LoRA needs a model with a transformer in it")
    loss = QuantizedRankingLoss(model.requires_grad_(False), codec)
    inputs = [
        loss.codec.to_bytes(),
        labels.to_bytes(),
        json.dumps([settings, model.max_seq_length, documents, queries]).encode(),
    ]
    inputs += [as_array(weights.flatten()[:256]).tobytes() for weights in model.parameters()]
    output.mkdir(parents=True, exist_ok=True)

    with torch.random.fork_rng():
        torch.manual_seed(seed)
        lora = get_peft_model(
            model.transformers_model, LoraConfig(r=rank, lora_alpha=rank, target_modules="all-linear")
        )
        learner = ModelLearner(loss, documents, queries, labels, batch_size)
        training = optimize(learner, schedule, inputs, output / RESUME_FILE, on_checkpoint)
    lora.merge_and_unload()
    model.save(str(output), create_model_card=False)
    (output / CODEC_FILE).write_bytes(training.codec.to_bytes())
    (output / RESUME_FILE).unlink()
    return training


class ModelLearner:
    """Each query of a batch brings one relevant document, and the others' documents are its negatives."""

    measure = "nDCG@10"

    def __init__(
        self, loss: QuantizedRankingLoss, documents: list[str], queries: list[str], labels: Labels, batch_size: int
    ) -> None:
        self._loss, self._model, self._labels, self._batch_size = loss, loss.model, labels, batch_size
        self._texts = {"query": queries, "document": documents}
        self.parameters: Sequence[torch.Tensor] = [each for each in loss.model.parameters() if each.requires_grad]
        self._embedded: tuple[Floats, Floats] | None = None  # the validation texts, until the next step

    @property
    def quantizer(self) -> Codec:
        return self._loss.codec

    @quantizer.setter
    def quantizer(self, codec: Codec) -> None:
        self._loss.codec = codec

    def untrained(self) -> tuple[Codec, Floats]:
        if not self.quantizer.is_ready:
            self.quantizer = self.quantizer.fit(self._validation_vectors()[1])
        return self.quantizer, self._validate()

    def loss(self, random: np.random.Generator) -> torch.Tensor:
        self._embedded = None
        self._model.train()
        torch.manual_seed(random.integers(2**63))  # for dropout
        queries = draw_queries(self._labels.training_queries, self._batch_size, random)
        rows = np.unique(self._labels.draw_relevant(queries, random))
        targets = torch.tensor(self._labels.targets(queries, rows))
        return self._loss.of_embeddings(self._forward("query", queries), self._forward("document", rows), targets)

    def checkpoint(self) -> tuple[Codec, Floats]:
        if self.quantizer.is_fitted and not self._loss.follows_batches:
            self.quantizer = self.quantizer.fit(self._validation_vectors()[1])
        return self.quantizer, self._validate()

    def _forward(self, task: str, rows: Ints) -> torch.Tensor:
        """The embeddings [n, dim] that `encode_query` or `encode_document` gives, with a gradient."""
        prompts = self._model.prompts
        name = next((name for name in PROMPT_NAMES[task] if name in prompts), self._model.default_prompt_name)
        features = self._model.preprocess(self._rows(task, rows), prompt=prompts[name] if name else None, task=task)
        vectors: torch.Tensor = self._model(batch_to_device(features, self._model.device), task=task)[
            "sentence_embedding"
        ]
        return vectors[:, : self.quantizer.dim]

    def _rows(self, task: str, rows: Ints) -> list[str]:
        return [self._texts[task][row] for row in rows]

    def _validation_vectors(self) -> tuple[Floats, Floats]:
        if self._embedded is None:
            queries = self._model.encode_query(self._rows("query", self._labels.validation_queries))
            documents = self._model.encode_document(self._rows("document", self._labels.validation_documents))
            self._embedded = np.asarray(queries, np.float32), np.asarray(documents, np.float32)
        return self._embedded

    def _validate(self) -> Floats:
        queries, documents = self._validation_vectors()
        return self._labels.ndcg(self.quantizer.score(queries, self.quantizer.encode(documents)))


def _checked_texts(texts: Sequence[str], name: str) -> list[str]:
    if isinstance(texts, str | dict) or not all(isinstance(text, str) for text in texts):
        raise InputError(f"{name} must be a list of texts; for vectors, use vecpress.train")
    return list(texts)
