import numpy as np
import pytest
import torch

import vecpress
from tests.training.data import DIM, labelled
from vecpress.arrays import unit_rows
from vecpress.testing.model import embeddings
from vecpress.training.adapter import AdapterLearner
from vecpress.training.labels import Labels
from vecpress.training.tasks import LabelledTask
from vecpress.training.through import quantize, quantized_scores

SPECS = ["clark:m=16"] + [
    f"{name}:scale={scale},query={query}"
    for name in ("binary", "ternary", "int4", "int8")
    for scale, query in [("auto", "float"), ("rolling", "quantized"), ("minmax", "float")]
]


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
@pytest.mark.parametrize("spec", SPECS)
def test_values_and_scores_are_the_codecs(spec, metric):
    documents, queries = embeddings(200, DIM), embeddings(9, DIM, seed=1)
    codec = vecpress.codec(spec, DIM, metric).fit(documents)
    codes = codec.encode(documents)
    tensor = torch.tensor(documents, requires_grad=True)

    np.testing.assert_array_equal(quantize(codec, tensor).detach(), codec.decode(codes))
    scores = quantized_scores(codec, torch.tensor(queries), tensor).detach().numpy()
    gain = codec.gain if metric == "cosine" and "query=float" in spec else 1
    np.testing.assert_allclose(scores * gain, codec.score(queries, codes), rtol=2e-3, atol=5e-3)


def test_the_gradient_passes_straight_through():
    vectors = torch.tensor(embeddings(50, DIM), requires_grad=True)
    incoming = torch.tensor(embeddings(50, DIM, seed=1))
    quantize(vecpress.codec("binary", DIM, "dot"), vectors).backward(incoming)
    assert torch.equal(vectors.grad, incoming)


def test_a_fading_gradient_falls_with_the_distance_from_the_threshold():
    sample = embeddings(50, DIM) + 3
    codec, vectors = vecpress.codec("binary", DIM, "dot").fit(sample), torch.tensor(sample, requires_grad=True)
    values = quantize(codec, vectors, fading=True)
    np.testing.assert_array_equal(values.detach(), codec.decode(codec.encode(sample)))
    values.sum().backward()
    slopes = vectors.grad.numpy().ravel()[np.abs(sample - codec.origin).argsort(axis=None)]
    assert slopes[0] > 1 > 0.1 > slopes[-1] >= 0
    assert (np.diff(slopes) < 1e-5).all()


@pytest.mark.parametrize("spec", SPECS)
def test_the_forward_pass_is_the_stored_codecs_encode_then_decode(spec):
    documents, queries, qrels = labelled()
    documents = unit_rows(documents)
    labels = Labels(qrels, len(queries), len(documents), len(documents), 0)
    learner = AdapterLearner(vecpress.codec(spec, DIM), LabelledTask(documents, queries, labels, "cosine", 0))
    for parameter in learner.parameters:
        torch.nn.init.normal_(parameter, std=0.1, generator=torch.Generator().manual_seed(0))
    stored = vecpress.load_codec(learner.checkpoint()[0].to_bytes())

    forward = quantize(learner.quantizer, learner.forward(documents))
    np.testing.assert_array_equal(forward.detach(), stored.inner.decode(stored.encode(documents)))
