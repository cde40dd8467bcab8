import doctest
import subprocess
import sys

import numpy as np
import pytest

import vecpress
from tests.training.data import (
    DIM,
    QUICK,
    fresh_ndcg,
    fresh_recall,
    labelled,
    trained_with_labels,
    trained_without_labels,
)
from vecpress.errors import FormatError, InputError, MismatchError
from vecpress.testing.model import embeddings
from vecpress.training.adapter import train_adapter
from vecpress.training.labels import Labels
from vecpress.training.regression import best_quantizer

SCALARS = [
    f"{name}:query={query}" for name in ("binary", "ternary", "int4", "int8") for query in ("float", "quantized")
]


@pytest.mark.parametrize(
    ("spec", "metric"),
    [(spec, "cosine") for spec in [*SCALARS, "clark:m=24", "float32"]] + [("int4", "dot"), ("int4", "l2")],
)
def test_labels_improve_the_ranking_of_new_queries_and_documents(spec, metric):
    untrained = vecpress.codec(spec, DIM, metric).fit(labelled()[0])
    trained = trained_with_labels(spec, metric)
    assert trained.code_size == untrained.code_size
    assert fresh_ndcg(trained) > fresh_ndcg(untrained) + 0.1


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
@pytest.mark.parametrize("spec", ["binary:length=dropped", "clark:m=12"])
def test_without_labels_recall_rises_on_new_rows(spec, metric):
    fitted = vecpress.codec(spec, DIM, metric).fit(embeddings(3000, DIM))
    assert fresh_recall(trained_without_labels(spec, metric)) > fresh_recall(fitted) + 0.02


def test_real_queries_are_validated_on():
    training = train_adapter("binary", embeddings(1000, DIM), embeddings(150, DIM, seed=3), steps=1)
    assert (training.measure, training.validation_queries) == ("recall@10", 30)


@pytest.mark.parametrize("factor", [1e-4, 1e4])
def test_the_vectors_scale_does_not_matter(factor):
    documents, queries, qrels = labelled()
    usual = train_adapter("int4", documents, queries, qrels, metric="l2", **QUICK)
    scaled = train_adapter("int4", documents * factor, queries * factor, qrels, metric="l2", **QUICK)
    assert scaled.chosen.score == pytest.approx(usual.chosen.score, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_labels_that_teach_nothing_leave_the_codec_as_it_was(seed):
    documents, queries, _ = labelled()
    rows = np.random.default_rng(seed).integers(len(documents), size=len(queries))
    codec = vecpress.codec("int8", DIM).fit(documents)
    training = train_adapter(codec, documents, queries, {q: {row: 1} for q, row in enumerate(rows)}, seed=seed, **QUICK)
    assert training.chosen is None
    assert training.codec == codec


def test_harmful_training_is_discarded():
    documents = embeddings(1000, DIM)
    training = train_adapter("int8", documents, learning_rate=1.0, steps=10, checkpoints=2)
    assert training.checkpoints[-1].score < training.untrained
    assert training.codec.spec == "int8"


def test_the_best_checkpoint_is_chosen_from_even_intervals():
    seen = []
    training = train_adapter("binary", *labelled(), steps=50, checkpoints=4, on_checkpoint=seen.append)
    assert [point.step for point in seen] == [0, 13, 25, 38, 50]
    assert training.checkpoints == seen
    assert training.chosen == max(seen, key=lambda point: point.score)


def test_no_query_is_both_trained_and_validated_on_and_only_positive_gains_count():
    qrels = {query: {query: 0.5, 99: 1.0, 98: -1} for query in range(50)} | {50: {0: 0}, 51: {}}
    labels = Labels(qrels, 60, 100, 10, seed=0)
    assert sorted([*labels.training_queries, *labels.validation_queries]) == list(range(50))
    np.testing.assert_allclose(labels.targets(np.array([3]), np.array([3, 4, 98, 99])), [[1 / 3, 0, 0, 2 / 3]])


@pytest.mark.parametrize("metric", ["dot", "l2"])
def test_lengths_are_kept_where_a_learned_decoder_does_no_better(metric):
    random = np.random.default_rng(0)
    sample = (random.standard_normal((3000, DIM)) * random.lognormal(size=(3000, 1))).astype(np.float32)
    fitted = vecpress.codec("binary", DIM, metric).fit(sample)
    assert fitted.keeps_lengths
    assert best_quantizer(fitted, sample) == fitted


def test_the_example_in_the_docstring_runs():
    assert doctest.testmod(vecpress.training) == (0, 3)


def stop_at(step):
    def interrupt(point):
        if point.step == step:
            raise KeyboardInterrupt

    return interrupt


@pytest.mark.parametrize("step", [0, 30, 60])
def test_a_resumed_run_gives_the_same_codec(tmp_path, step):
    path, seen = tmp_path / "run", []
    with pytest.raises(KeyboardInterrupt):
        vecpress.train("binary", *labelled(), resume_file=path, on_checkpoint=stop_at(step), **QUICK)
    resumed = vecpress.train("binary", *labelled(), resume_file=path, on_checkpoint=seen.append, **QUICK)
    assert resumed == trained_with_labels("binary")
    assert all(point.step > step for point in seen)
    assert not path.exists()


def test_another_runs_file_is_refused_and_kept(tmp_path):
    path, (documents, queries, qrels) = tmp_path / "run", labelled()
    with pytest.raises(KeyboardInterrupt):
        vecpress.train("binary", documents, queries, qrels, resume_file=path, on_checkpoint=stop_at(0))
    for arguments, options in [
        (("int4", documents, queries, qrels), {}),
        (("binary", documents[::-1], queries, qrels), {}),
        (("binary", documents, queries, qrels | {0: {5: 2}}), {}),
        (("binary", documents, queries, qrels), {"seed": 1}),
    ]:
        with pytest.raises(MismatchError, match="other data or settings"):
            vecpress.train(*arguments, resume_file=path, **options)
    path.write_text("notes")
    with pytest.raises(FormatError):
        vecpress.train("binary", documents, resume_file=path)
    assert path.read_text() == "notes"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"qrels": {0: {600: 1}}}, "unknown document row 600"),
        ({"qrels": {0: {-1: 1}}}, "unknown document row -1"),
        ({"qrels": {400: {0: 1}}}, "unknown query row 400"),
        ({"qrels": {"q1": {0: 1}}}, "unknown query row 'q1'"),
        ({"qrels": {0: {0: float("nan")}}}, "must be a number"),
        ({"qrels": {0: [1, 2]}}, "must have the form"),
        ({"qrels": {}}, "too few queries with a relevant document"),
        ({"qrels": {query: {0: int(query < 19)} for query in range(99)}}, "at least 20, and there are 19"),
        ({"queries": None}, "no queries were given"),
        ({"queries": np.ones((400, 7))}, "dimension 7"),
        ({"queries": np.ones((3, DIM)), "qrels": None}, "too few queries"),
        ({"documents": np.ones((99, DIM)), "qrels": None}, "too few documents"),
        ({"documents": np.ones((600, DIM))}, "all alike"),
        ({"documents": np.zeros((600, DIM))}, "row 0 of the documents"),
        ({"documents": []}, "no documents"),
        ({"documents": np.ones((1, 8193))}, "up to 8,192 dimensions"),
        ({"steps": 0}, "steps must be"),
        ({"learning_rate": -1.0}, "learning rate"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = dict(zip(["documents", "queries", "qrels"], labelled(), strict=True))
    with pytest.raises(InputError, match=message):
        vecpress.train("binary", **arguments | change)


def test_a_trained_codec_is_not_trained_again():
    with pytest.raises(InputError, match="start from 'binary'"):
        vecpress.train(trained_with_labels("binary"), *labelled())


def test_without_torch_a_trained_codec_serves_and_training_names_the_extra(tmp_path):
    codec = trained_without_labels("binary")
    (tmp_path / "codec").write_bytes(codec.to_bytes())
    script = f"""
import pathlib, sys
sys.modules["torch"] = None
import vecpress
codec = vecpress.load_codec(pathlib.Path(sys.argv[1]).read_bytes())
print(codec.encode(range({DIM})).tobytes().hex())
codec.score(range({DIM}), codec.encode(range({DIM})))
vecpress.train("binary", [[1.0]])
"""
    run = subprocess.run([sys.executable, "-c", script, tmp_path / "codec"], capture_output=True, text=True)
    assert run.stdout.strip() == codec.encode(range(DIM)).tobytes().hex()
    assert 'MissingExtraError: torch is not installed: run pip install ".[train]"' in run.stderr
