"""Trials of Qdrant's own quantizers on its engine, for comparison with vecpress's codecs."""

import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from vecpress.adapters.backend import OwnOption
from vecpress.adapters.common.batches import by_count
from vecpress.adapters.common.failures import Failures
from vecpress.adapters.qdrant.placement import DISTANCES
from vecpress.adapters.qdrant.sizes import GRAPH_BYTES, INTEGER_ID_BYTES
from vecpress.adapters.qdrant.transport import POINTS_PER_REQUEST
from vecpress.arrays import Floats, Ints, Metric
from vecpress.extras import requires_extra

with requires_extra("qdrant"):
    import qdrant_edge as edge

OVERSAMPLING = 4.0  # for the quantizers that rescore with the original floats


def own_options(documents: Floats, queries: Floats, metric: Metric, k: int) -> list[OwnOption]:
    """Each quantizer's answers to `queries` [n_queries, dim] from a full scan of `documents` [n, dim].

    A datatype replaces the floats. A quantization keeps them, here on disk, and rescores with them.
    """
    keeping = f"on_disk=True, always_ram=True; search with rescore=True, oversampling={OVERSAMPLING:g}"
    scalar = edge.ScalarQuantizationConfig(edge.ScalarType.Int8, always_ram=True)
    two_bits = edge.TurboQuantQuantizationConfig(True, edge.TurboQuantBitSize.Bits2)
    datatypes: Any = edge.VectorStorageDatatype  # its stub lacks Turbo4
    options: list[tuple[str, str, dict[str, Any]]] = [
        ("turbo4 datatype", 'VectorParams(datatype="turbo4"), on Qdrant 1.19 or later', {"datatype": datatypes.Turbo4}),
        ("scalar quantization", f"ScalarQuantization with {keeping}", {"quantization_config": scalar}),
        ("2-bit TurboQuant", f"TurboQuantization of 2 bits with {keeping}", {"quantization_config": two_bits}),
        (
            "binary quantization",
            f"BinaryQuantization with {keeping}",
            {"quantization_config": edge.BinaryQuantizationConfig(True)},
        ),
    ]
    with Failures("Qdrant's quantizers").during("try"):
        return [
            OwnOption(name, *_try(documents, queries, metric, k, params), setting) for name, setting, params in options
        ]


def _try(
    documents: Floats, queries: Floats, metric: Metric, k: int, params: dict[str, Any]
) -> tuple[Ints, float, float, float]:
    config = edge.EdgeConfig(
        edge.EdgeVectorParams(documents.shape[1], getattr(edge.Distance, DISTANCES[metric]), **params),
        hnsw_config=edge.HnswIndexConfig(m=0, ef_construct=4, full_scan_threshold=10),
        optimizers=edge.EdgeOptimizersConfig(indexing_threshold=1),  # quantizers are built when a segment is indexed
        wal_enabled=False,
    )
    rescoring = edge.SearchParams(quantization=edge.QuantizationSearchParams(rescore=True, oversampling=OVERSAMPLING))
    found = np.full((len(queries), k), -1, np.int64)
    with tempfile.TemporaryDirectory() as folder, closing(edge.EdgeShard.create(folder, config)) as shard:
        for batch in by_count(len(documents), POINTS_PER_REQUEST):
            points = [edge.Point(row, vector) for row, vector in enumerate(documents[batch].tolist(), batch.start)]
            shard.update(edge.UpdateOperation.upsert_points(points))
        shard.optimize()
        start = time.perf_counter()
        for rows, query in zip(found, queries.tolist(), strict=True):
            hits = shard.search(edge.SearchRequest(edge.Query.Nearest(query), k, params=rescoring))
            rows[: len(hits)] = [hit.id for hit in hits]
        seconds = (time.perf_counter() - start) / len(queries)
        stored, quantized = (
            sum(path.stat().st_size for path in Path(folder).glob(f"segments/*/vector_storage/{pattern}"))
            / len(documents)
            for pattern in ("*.dat", "quantized.data")
        )
    rest = GRAPH_BYTES + INTEGER_ID_BYTES
    return found, seconds, (quantized or stored) + rest, stored + quantized + rest
