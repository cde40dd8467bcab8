"""LoRA and the loss on a real model, cut to two layers."""

import copy
import itertools
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from datasets import Dataset
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from transformers import AutoConfig, AutoModel, T5EncoderModel

import vecpress
from vecpress.errors import InputError, MismatchError, NotFittedError
from vecpress.evaluation import ndcg, top_k
from vecpress.training.encoder import Encoder
from vecpress.training.loss import QuantizedRankingLoss
from vecpress.training.model import CACHE_FOLDER, CODEC_FILE, RESUME_FILE, train_model

# A colour stands for an animal, which no model knows beforehand.
COLOURS = ["red", "green", "blue", "yellow", "black", "white", "brown", "pink"]
DOCUMENTS = ["horse", "whale", "spider", "eagle", "tiger", "rabbit", "snake", "sheep"]
THINGS = ["car", "door", "hat", "cup", "wall", "book", "shoe", "lamp", "flag", "boat", "pen", "bag"]
QUERIES = [f"{colour} {thing}" for thing, colour in itertools.product(THINGS, COLOURS)]
QRELS = {query: {query % 8: 1} for query in range(len(QUERIES))}
OPTIONS = {"steps": 16, "checkpoints": 2, "batch_size": 16, "learning_rate": 0.005}


@pytest.fixture(scope="module")
def model():
    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", config_kwargs={"num_hidden_layers": 2})


def train(model, spec, output, **options):
    return train_model(model, spec, DOCUMENTS, QUERIES, QRELS, output, **OPTIONS | options)


@pytest.mark.parametrize(
    ("spec", "options"),
    [
        ("binary:query=quantized", {"output_layer": False}),
        ("ternary:scale=rolling", {}),
        ("int4", {"layers": None}),
        ("int8:scale=minmax,query=quantized", {"layers": 2}),
    ],
)
def test_the_saved_model_and_codec_rank_new_queries_better(model, spec, options, tmp_path):
    before = model.encode(DOCUMENTS)
    training = train(model, spec, tmp_path, **options)
    np.testing.assert_array_equal(model.encode(DOCUMENTS), before)

    tuned, codec = SentenceTransformer(str(tmp_path)), vecpress.load_codec((tmp_path / CODEC_FILE).read_bytes())
    assert codec == training.codec
    assert not [name for name, _ in tuned.named_parameters() if "lora" in name]
    assert len(tuned) == len(model) + options.get("output_layer", True)
    np.testing.assert_allclose(np.linalg.norm(tuned.encode(DOCUMENTS), axis=1), 1, atol=1e-5)
    lowest = [each.transformers_model.encoder.layer[0].output.dense.weight for each in (model, tuned)]
    assert torch.equal(*lowest) == ("layers" not in options)
    assert not (tmp_path / CACHE_FOLDER).exists()
    scores = codec.score(tuned.encode([f"{colour} chair" for colour in COLOURS]), codec.encode(tuned.encode(DOCUMENTS)))
    assert ndcg(top_k(scores, 10)[1], {row: {row: 1} for row in range(8)}) > training.untrained + 0.2


@pytest.fixture(scope="module")
def definitions():
    return pq.read_table(Path(__file__).parents[2] / "examples/wordnet.parquet")["text"].to_pylist()[:400]


def test_it_overfits_arbitrary_labels_through_signs(model, definitions, tmp_path):
    """Each query comes four times, so validation asks what training saw."""
    queries, qrels = THINGS * 4, {query: {query % 12: 1} for query in range(48)}
    options = OPTIONS | {"steps": 24, "output_layer": False}
    training = train_model(model, "binary:query=quantized", definitions[:24], queries, qrels, tmp_path, **options)
    assert training.untrained < 0.5
    assert training.chosen.score == 1


def test_without_labels_it_learns_the_float_ranking(model, definitions, tmp_path):
    """With most components shifted to one side of zero, signs lose much that is easy to win back."""
    model = copy.deepcopy(model)
    model.transformers_model.encoder.layer[-1].output.LayerNorm.bias.data += 0.7
    training = train_model(model, "binary", definitions, output=tmp_path, steps=20, checkpoints=1, batch_size=24)
    assert training.measure == "recall@10"
    assert training.chosen.score > training.untrained + 0.03


def tiny(kind, model, folder):
    """A random model of another architecture, with `model`'s tokenizer."""
    sizes = {"vocab_size": len(model.tokenizer), "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **sizes)
    transformer = T5EncoderModel(config) if kind == "t5" else AutoModel.from_config(config)
    for name, weights in transformer.named_parameters():
        if "relative_attention_bias" in name:  # as in a trained model, positions matter
            torch.nn.init.normal_(weights, std=3)
    transformer.save_pretrained(folder)
    model.tokenizer.save_pretrained(folder)
    return SentenceTransformer(str(folder))


@pytest.mark.parametrize("kind", ["bert", "distilbert", "mpnet", "t5"])
def test_training_sees_the_vectors_that_the_whole_model_gives(model, definitions, kind, tmp_path, caplog):
    model, texts = tiny(kind, model, tmp_path / "model").eval(), ["", *definitions[:20]]
    model.prompts["query"] = "find this: "
    encoder, rows = Encoder(model, texts, "query", 1, tmp_path / "cache"), np.array([7, 0, 20, 3, 11])
    assert ("each step runs them all" in caplog.text) == (kind == "t5")
    expected = model.encode_query(texts)
    np.testing.assert_allclose(encoder.untrained, expected, atol=0.03)
    np.testing.assert_allclose(encoder(rows).detach(), expected[rows], atol=0.03)
    np.testing.assert_array_equal(model.encode_query(texts), expected)


def test_a_cache_spares_the_frozen_layers_but_only_for_the_same_model_and_texts(model, tmp_path):
    model, calls = copy.deepcopy(model).eval(), []
    model.transformers_model.encoder.layer[0].register_forward_hook(lambda _, args, __: calls.append(len(args[0])))

    def texts_through_the_lowest_layer(texts):
        calls.clear()
        Encoder(model, texts, "query", 1, tmp_path)(np.arange(len(texts)))
        return sum(calls)

    first = texts_through_the_lowest_layer(QUERIES)
    assert texts_through_the_lowest_layer(QUERIES) == first - len(QUERIES)
    assert texts_through_the_lowest_layer(QUERIES[::-1]) == first
    model.transformers_model.embeddings.word_embeddings.weight.data[-1] += 1
    assert texts_through_the_lowest_layer(QUERIES) == first


def test_the_model_is_kept_as_it_was_unless_training_helps(model, tmp_path):
    assert train(model, "binary", tmp_path, steps=2, learning_rate=1e-6).chosen is None
    np.testing.assert_array_equal(SentenceTransformer(str(tmp_path)).encode(DOCUMENTS), model.encode(DOCUMENTS))


def test_a_resumed_run_gives_the_same_model(model, tmp_path):
    def interrupt(point):
        if point.step == 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(model, "int4:scale=rolling", tmp_path / "resumed", on_checkpoint=interrupt)
    with pytest.raises(MismatchError):
        train(model, "int4:scale=rolling", tmp_path / "resumed", rank=4)
    assert train(model, "int4:scale=rolling", tmp_path / "resumed") == train(
        model, "int4:scale=rolling", tmp_path / "whole"
    )
    assert len({path.read_bytes() for path in tmp_path.glob("*/model.safetensors")}) == 1
    assert not (tmp_path / "resumed" / RESUME_FILE).exists()


def test_bad_input_is_refused_before_anything_is_written(model, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="not empty"):
        train(model, "binary", tmp_path)
    with pytest.raises(InputError, match="list of texts"):
        train_model(model, "binary", np.ones((8, 4)), QUERIES, QRELS, tmp_path / "new")
    with pytest.raises(InputError, match="unknown document row 7"):
        train_model(model, "binary", DOCUMENTS[:7], QUERIES, QRELS, tmp_path / "new")
    with pytest.raises(InputError, match="too few documents"):
        train_model(model, "binary", DOCUMENTS, output=tmp_path / "new")
    with pytest.raises(InputError, match="no queries were given"):
        train_model(model, "binary", DOCUMENTS, None, QRELS, tmp_path / "new")
    with pytest.raises(InputError, match="layers must be"):
        train(model, "binary", tmp_path / "new", layers=0)
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


def columns(model, *texts):
    return [model.preprocess(each) for each in texts]


def test_through_floats_the_loss_is_the_stock_one(model):
    texts = QUERIES[:4], DOCUMENTS[:4], DOCUMENTS[4:]
    ours = QuantizedRankingLoss(model.eval(), "float32")(columns(model, *texts))
    assert ours.item() == pytest.approx(MultipleNegativesRankingLoss(model)(columns(model, *texts), None).item(), 1e-4)


def test_the_range_follows_training_batches_only(model):
    model = copy.deepcopy(model)
    loss, expected = QuantizedRankingLoss(model, "int4:scale=rolling"), vecpress.codec("int4:scale=rolling", 384)
    for shift, training in (0, True), (1, True), (2, False):
        batch = torch.randn(8, 384, generator=torch.Generator().manual_seed(shift)) + shift
        model.train(training)
        loss.of_embeddings(batch, batch, torch.arange(8))
        expected = expected.partial_fit(batch.numpy()) if training else expected
        assert loss.codec == expected
    with pytest.raises(NotFittedError):
        QuantizedRankingLoss(model, "int4")(columns(model, QUERIES[:8], DOCUMENTS))


def test_the_loss_works_in_the_stock_trainer(model, tmp_path):
    model = copy.deepcopy(model)
    loss = QuantizedRankingLoss(model, "ternary:scale=rolling,query=quantized")
    before = loss(columns(model.eval(), QUERIES[:8], DOCUMENTS)).item()
    arguments = SentenceTransformerTrainingArguments(
        str(tmp_path), max_steps=5, learning_rate=1e-3, save_strategy="no", report_to="none", use_cpu=True
    )
    pairs = Dataset.from_dict({"query": QUERIES[:8], "document": DOCUMENTS})
    SentenceTransformerTrainer(model, arguments, pairs, loss=loss).train()
    assert loss(columns(model.eval(), QUERIES[:8], DOCUMENTS)).item() < before / 2
