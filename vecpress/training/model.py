"""Training on the model: LoRA on its upper layers and a linear output layer, fine-tuned through the quantizer."""

import copy
import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from vecpress.arrays import Floats, Metric, checked_int, sample_rows
from vecpress.codecs import Codec
from vecpress.errors import InputError
from vecpress.extras import requires_extra
from vecpress.training import Checkpoint
from vecpress.training.encoder import Encoder, layer_stack, model_digest
from vecpress.training.labels import K, Labels, Qrels, positive_gains, split_queries
from vecpress.training.loop import MAX_SEED, Schedule, Training, optimize
from vecpress.training.loss import QuantizedRankingLoss
from vecpress.training.tasks import BatchSize, LabelledTask, Task, UnlabelledTask, shuffled_rows
from vecpress.training.through import as_array, torch

with requires_extra("train"):
    from peft import LoraConfig, get_peft_model
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense, Normalize
    from transformers.pytorch_utils import Conv1D

CODEC_FILE = "vecpress.codec"
RESUME_FILE = "vecpress.resume"
CACHE_FOLDER = "vecpress.cache"
LEARNING_RATES = {True: 2e-3, False: 4e-4}  # with labels and without
SCALE = 16  # what scores are multiplied by before their softmax
SAMPLE_TEXTS = 8192  # texts without a label are sampled down to this many
EXCERPT_WORDS = 6, 24
# What models call the linear layers that feed attention.
ATTENTION_INPUTS = {"query", "key", "value", "q", "k", "v", "q_lin", "k_lin", "v_lin", "q_proj", "k_proj", "v_proj"}


def train_model(
    model: SentenceTransformer | str,
    codec: Codec | str,
    documents: Sequence[str],
    queries: Sequence[str] | None = None,
    qrels: Qrels | None = None,
    output: str | Path = "vecpress-model",
    *,
    steps: int = 80,
    checkpoints: int = 4,
    batch_size: int = 48,
    learning_rate: float | None = None,
    rank: int = 32,
    layers: int | None = 1,
    output_layer: bool = True,
    distractors: int = 2000,
    seed: int = 0,
    split_seed: int | None = None,
    cache: str | Path | None = None,
    on_checkpoint: Callable[[Checkpoint], object] | None = None,
) -> Training:
    """Fine-tune a copy of a model through a codec, and save both. Repeat the call to resume an interrupted run.

    Args:
        model: A sentence-transformers model, or its name or folder. It is not changed.
        codec: A `binary`, `ternary`, `int4` or `int8` codec or its spec, or `float32` for ordinary fine-tuning.
        documents: The texts to be searched.
        queries: The texts of queries. Without them, excerpts of the documents stand in.
        qrels: Relevance labels, as {row of `queries`: {row of `documents`: gain}}. Without them, the model learns to
            rank through the codec as it ranked in floats before training.
        output: A new or empty folder for the model and its codec, which is saved as `vecpress.codec`.
        steps: Gradient steps.
        checkpoints: How often to validate and to save the run, evenly spaced.
        batch_size: Queries drawn for a step. Each brings two documents.
        learning_rate: AdamW's peak rate. By default 0.002 with labels and 0.0004 without.
        rank: The rank of the LoRA adapters.
        layers: How many of the top transformer layers get adapters, or None for every linear layer of the model.
        output_layer: Whether to add and train a square linear layer after the pooling.
        distractors: The most documents that validation ranks, beside those relevant to its queries.
        seed: Decides the batches and the adapters' first weights.
        split_seed: Decides what is held out for validation. By default `seed`. Fix it to compare runs.
        cache: A folder that keeps the frozen layers' output for later runs. By default it is kept inside `output`
            until the run ends.
        on_checkpoint: Called with each checkpoint.

    Returns:
        The codec and the validation figures. If `chosen` is None, the model was saved as it was.

    Raises:
        InputError: If an argument is invalid, there is too little to validate on, or `output` holds other files.
        MismatchError: If `output` holds an interrupted run with other data or settings.
    """
    output = Path(output)
    if learning_rate is None:
        learning_rate = LEARNING_RATES[qrels is not None]
    schedule = Schedule(steps, checkpoints, learning_rate, 0, seed)
    split_seed = checked_int("split_seed", seed if split_seed is None else split_seed, 0, MAX_SEED)
    rank = checked_int("rank", rank, 1, 1_000_000)
    layers = None if layers is None else checked_int("layers", layers, 1, 1_000_000)
    batch_size = checked_int("batch_size", batch_size, 2, 1_000_000)
    texts = _Texts(documents, queries, qrels, checked_int("distractors", distractors, 2, 1_000_000), split_seed)
    _check_output(output)

    model = copy.deepcopy(model) if isinstance(model, SentenceTransformer) else SentenceTransformer(str(model))
    if model.transformers_model is None:
        raise InputError("LoRA needs a model with a transformer in it")
    loss = QuantizedRankingLoss(model.requires_grad_(False), codec, SCALE)
    model.train()  # which lets a rolling range follow the batches
    for module in model:
        module.eval()  # but without dropout, so that the frozen layers always give the same
    frozen = 0 if layers is None else max(len(layer_stack(model)[1]) - layers, 0)
    settings = [model_digest(model), batch_size, rank, layers, bool(output_layer)]
    inputs = [loss.codec.to_bytes(), texts.to_bytes(), json.dumps(settings).encode()]
    output.mkdir(parents=True, exist_ok=True)

    with torch.random.fork_rng():
        torch.manual_seed(seed)
        learner = _ModelLearner(loss, texts, batch_size, frozen, Path(cache or output / CACHE_FOLDER))
        adapted = "all-linear" if layers is None else _linear_layers(model, frozen)
        lora = get_peft_model(model.transformers_model, LoraConfig(r=rank, lora_alpha=rank, target_modules=adapted))
        added = _add_output_layer(model) if output_layer else None
        learner.parameters = [weights for weights in model.parameters() if weights.requires_grad]
        training = optimize(learner, schedule, inputs, output / RESUME_FILE, on_checkpoint)
    lora.merge_and_unload()
    if added and training.chosen is None:
        delattr(model, added)
    model.save(str(output), create_model_card=False)
    (output / CODEC_FILE).write_bytes(training.codec.to_bytes())
    del learner  # it has the cache's files mapped
    if not cache:
        shutil.rmtree(output / CACHE_FOLDER)
    (output / RESUME_FILE).unlink()
    return training


class _Texts:
    """The documents and queries that a run uses, checked before the model is loaded."""

    def __init__(
        self, documents: Sequence[str], queries: Sequence[str] | None, qrels: Qrels | None, distractors: int, seed: int
    ) -> None:
        documents = _checked_texts(documents, "documents")
        queries = None if queries is None else _checked_texts(queries, "queries")
        self._distractors, self._seed, self._labels = distractors, seed, None
        rows = sample_rows(np.arange(len(documents)), max(SAMPLE_TEXTS, distractors), seed).tolist()
        if qrels is None:
            self.documents = [documents[row] for row in rows]
            self._order = shuffled_rows(len(rows), seed)
            queries = _excerpts(self.documents, seed) if queries is None else queries
            self.queries = [queries[row] for row in sample_rows(np.arange(len(queries)), SAMPLE_TEXTS, seed)]
            self._split = split_queries(len(self.queries), seed, "queries")
        elif queries is None:
            raise InputError("qrels name rows of the queries, but no queries were given")
        else:
            gains = positive_gains(qrels, len(queries), len(documents))
            kept = {row: position for position, row in enumerate(sorted(set(rows).union(*gains.values())))}
            self.documents, self.queries = [documents[row] for row in kept], [queries[row] for row in sorted(gains)]
            renumbered = [{kept[row]: gain for row, gain in gains[query].items()} for query in sorted(gains)]
            self._labels = Labels(dict(enumerate(renumbered)), len(gains), len(kept), distractors, seed)

    def to_bytes(self) -> bytes:
        labels = self._labels.to_bytes() if self._labels else b""
        return json.dumps([self._distractors, self._seed, self.documents, self.queries]).encode() + labels

    def task(self, documents: Floats, queries: Floats, metric: Metric) -> Task:
        """The task for the untrained model's vectors of these texts."""
        if self._labels:
            return LabelledTask(documents, queries, self._labels, metric, self._seed)
        return UnlabelledTask(documents, queries, self._order, self._split, max(self._distractors, K), metric)


class _ModelLearner:
    """The `Learner` of a model. It must be made before the model gets its adapters."""

    parameters: Sequence[torch.Tensor]

    def __init__(self, loss: QuantizedRankingLoss, texts: _Texts, batch_size: int, frozen: int, cache: Path) -> None:
        self._loss = loss
        self._size = BatchSize(batch_size, neighbours=1, random=0, more_queries=2 * batch_size)
        self._documents = Encoder(loss.model, texts.documents, "document", frozen, cache)
        self._queries = Encoder(loss.model, texts.queries, "query", frozen, cache)
        self._task = texts.task(self._documents.untrained, self._queries.untrained, loss.codec.metric)
        self.measure = self._task.measure
        self._has_stepped = False

    @property
    def quantizer(self) -> Codec:
        return self._loss.codec

    @quantizer.setter
    def quantizer(self, codec: Codec) -> None:
        self._loss.codec = codec

    def untrained(self) -> tuple[Codec, Floats]:
        if not self.quantizer.is_ready:
            self.quantizer = self.quantizer.fit(self._documents.untrained)
        return self.quantizer, self._task.validate(self.quantizer)

    def loss(self, random: np.random.Generator) -> torch.Tensor:
        self._has_stepped = True
        queries, documents = self._task.batch(self._size, random)
        targets = self._task.targets(queries, documents, 1 / SCALE)
        return self._loss.of_embeddings(self._queries(queries), self._documents(documents), targets)

    def checkpoint(self) -> tuple[Codec, Floats]:
        if not self._has_stepped:
            return self.untrained()
        with torch.no_grad():
            queries = as_array(self._queries(self._task.validation_queries))
            documents = as_array(self._documents(self._task.validation_documents))
        if self.quantizer.is_fitted and not self._loss.follows_batches:
            self.quantizer = self.quantizer.fit(documents)
        return self.quantizer, self._task.validate(self.quantizer, queries, documents)


def _linear_layers(model: SentenceTransformer, frozen: int) -> list[str]:
    """The names of the linear layers above the `frozen` ones.

    Those that feed the first attention above them are left out, which spares its slow backward pass.
    """
    prefix, stack = layer_stack(model)
    return [
        f"{prefix}.{index}.{name}"
        for index in range(frozen, len(stack))
        for name, module in stack[index].named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D)
        and (index > frozen or name.rpartition(".")[2] not in ATTENTION_INPUTS)
    ]


def _add_output_layer(model: SentenceTransformer) -> str:
    """Put an identity matrix before the model's last normalization, or at its end, and return its name."""
    with model.truncate_embeddings(None):
        dim = model.get_embedding_dimension()
    assert dim is not None
    name, (last_name, last) = f"dense_{len(model)}", list(model.named_children())[-1]
    model.add_module(name, Dense(dim, dim, False, None, init_weight=torch.eye(dim)).to(model.device, model.dtype))
    if isinstance(last, Normalize):  # moved by name, since `insert` works only if the modules' names are numbers
        delattr(model, last_name)
        model.add_module(last_name, last)
    return name


def _excerpts(documents: list[str], seed: int) -> list[str]:
    """A run of words from each document, about as long as a query."""
    random, excerpts = np.random.default_rng(seed), []
    for words in map(str.split, documents):
        length = int(random.integers(EXCERPT_WORDS[0], EXCERPT_WORDS[1], endpoint=True))
        start = random.integers(max(len(words) - length, 0), endpoint=True)
        excerpts.append(" ".join(words[start : start + length]))
    return excerpts


def _check_output(output: Path) -> None:
    if not output.exists() or (output / RESUME_FILE).exists():
        return
    if output.is_file() or any(path.name != CACHE_FOLDER for path in output.iterdir()):
        raise InputError(f"{output} is not empty, and holds no run to resume: name a new folder")


def _checked_texts(texts: Sequence[str], name: str) -> list[str]:
    if isinstance(texts, str | dict) or not all(isinstance(text, str) for text in texts):
        raise InputError(f"{name} must be a list of texts; for vectors, use vecpress.train")
    return list(texts)
