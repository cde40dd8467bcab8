"""What `vecpress eval` prints: codecs measured on all of a set of vectors, with no index and no prediction."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vecpress.adapters.registry import Place
from vecpress.arrays import Floats, Ints, Metric, as_vectors, sample_rows
from vecpress.codecs import Codec
from vecpress.errors import InputError
from vecpress.evaluation import GroundTruth, Qrels, RunningTopK, ndcg, read_beir
from vecpress.evaluation.exact import SCORES_AT_ONCE
from vecpress.migration import open_source, read_codec, read_vectors
from vecpress.migration.probes import K
from vecpress.migration.reading import Progress
from vecpress.migration.scan import SAMPLE_ROWS, Scan
from vecpress.migration.sources import SourceOptions
from vecpress.store.fitting import fit

ONE_OF_EACH = ("clark", "binary", "ternary", "trellis", "int4", "int8")
HELD_OUT = 1000  # at most, and at most a tenth of the rows


@dataclass(frozen=True)
class CodecResult:
    codec: str
    code_size: int
    recall: float
    ndcg: float | None


@dataclass(frozen=True)
class Measurement:
    count: int
    dim: int
    queries: int
    metric: Metric
    float_ndcg: float | None
    codecs: list[CodecResult]


def measure_vectors(
    place: Place,
    specs: Sequence[str] | None,
    queries: Place | None,
    options: SourceOptions,
    progress: Progress,
) -> Measurement:
    """Without `queries`, some rows are held out to serve as such."""
    with open_source(place, options) as source:
        scan = Scan(source, options, progress, leave_also=source.extras)
        documents = scan.all_vectors()
    if queries is not None:
        return _measure(documents, read_vectors(queries), None, specs, scan.metric, progress)
    if len(documents) < 2:
        raise InputError("one vector is too few to hold a query out; pass --queries")
    held = sample_rows(np.arange(len(documents)), min(HELD_OUT, max(len(documents) // 10, 1)))
    return _measure(np.delete(documents, held, axis=0), documents[held], None, specs, scan.metric, progress)


def measure_beir(
    folder: str | Path, specs: Sequence[str] | None, split: str, options: SourceOptions, progress: Progress
) -> Measurement:
    beir = read_beir(folder, split)
    with open_source(Path(folder) / "corpus.npy") as source:
        metric = Scan(source, options).metric
    return _measure(beir.documents, beir.queries, beir.qrels, specs, metric, progress)


def _measure(
    documents: Floats,
    queries: Floats,
    qrels: Qrels | None,
    specs: Sequence[str] | None,
    metric: Metric,
    progress: Progress,
) -> Measurement:
    choices = [read_codec(spec) or spec for spec in specs or ONE_OF_EACH]
    queries = as_vectors(queries, documents.shape[1], metric, name="queries")
    truth, sample, results = GroundTruth(documents, queries, K, metric), sample_rows(documents, SAMPLE_ROWS), []
    for done, choice in enumerate(choices):
        progress("Measuring", done, len(choices))
        codec = fit(sample, choice, metric=metric).codec
        found = _scan(codec, documents, queries)
        results.append(
            CodecResult(codec.spec, codec.code_size, truth.recall(found), ndcg(found, qrels) if qrels else None)
        )
    float_ndcg = ndcg(truth.rows, qrels) if qrels else None
    return Measurement(len(documents), documents.shape[1], len(queries), metric, float_ndcg, results)


def _scan(codec: Codec, documents: Floats, queries: Floats) -> Ints:
    best, step = RunningTopK(len(queries), K), max(SCORES_AT_ONCE // len(queries), K)
    for start in range(0, len(documents), step):
        best.push(codec.score(queries, codec.encode(documents[start : start + step])))
    return best.rows
