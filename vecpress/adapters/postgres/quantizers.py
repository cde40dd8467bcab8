"""Trials of pgvector's own smaller forms, in a temporary table whose transaction is rolled back."""

import logging
import time
from collections.abc import Iterator

import numpy as np

from vecpress.adapters.backend import OwnOption
from vecpress.adapters.common.batches import by_count
from vecpress.adapters.postgres import sizes
from vecpress.adapters.postgres.connections import Connections
from vecpress.adapters.postgres.plain import OPERATOR_CLASSES, OPERATORS, pgvector_schema, vector_text
from vecpress.arrays import Floats, Metric
from vecpress.errors import StorageError

OVERSAMPLING = 10  # candidates by Hamming distance for each hit
ROWS_PER_STATEMENT = 1000
_logger = logging.getLogger(__name__)


def own_options(
    connections: Connections, documents: Floats, queries: Floats, metric: Metric, k: int
) -> Iterator[OwnOption]:
    """The answers of `halfvec` and of a binary index, by full scans. There are none where they cannot be tried."""
    try:
        with connections.snapshot(read_only=False) as trial:
            if pgvector := pgvector_schema(trial):
                trial.set_local({"search_path": pgvector, "jit": "off"})
                yield from _trials(trial, documents, queries, metric, k)
    except StorageError as error:
        _logger.warning("pgvector's own options are left out: %s", error)


def _trials(trial: Connections, documents: Floats, queries: Floats, metric: Metric, k: int) -> Iterator[OwnOption]:
    dim, operator = documents.shape[1], OPERATORS[metric]
    trial.query(f"CREATE TEMPORARY TABLE floats (row bigint, floats vector({dim}))")
    for batch in by_count(len(documents), ROWS_PER_STATEMENT):
        trial.query(
            "INSERT INTO floats SELECT $1::bigint + n - 1, v::vector FROM unnest(string_to_array($2, ' ')) "
            "WITH ORDINALITY given(v, n)",
            *(batch.start, " ".join(map(vector_text, documents[batch]))),
        )
    trial.query("CREATE TEMPORARY TABLE bits AS SELECT row, binary_quantize(floats) AS bits FROM floats")
    trial.query("CREATE TEMPORARY TABLE halves AS SELECT row, floats::halfvec AS halves FROM floats")
    trial.query("CREATE INDEX ON floats (row)")
    candidates = f"SELECT row FROM bits ORDER BY bits <~> binary_quantize($1::text::vector) LIMIT {OVERSAMPLING * k}"
    options = [
        (
            "halfvec",
            f"SELECT row FROM halves ORDER BY halves {operator} $1::text::halfvec LIMIT {k}",
            (2 * dim, 2 * dim),
            f"ALTER COLUMN embedding TYPE halfvec({dim}), with an HNSW index of halfvec_{OPERATOR_CLASSES[metric]}",
        ),
        (
            "binary index",
            f"SELECT row FROM floats WHERE row = ANY(ARRAY({candidates})) "
            f"ORDER BY floats {operator} $1::text::vector LIMIT {k}",
            (4 * dim, -(-dim // 8)),
            f"an HNSW index on (binary_quantize(embedding)::bit({dim})) bit_hamming_ops; "
            f"order {OVERSAMPLING * k} of its hits by {operator}",
        ),
    ]
    for name, statement, (stored, indexed), setting in options:
        found, start = np.full((len(queries), k), -1, np.int64), time.perf_counter()
        for rows, query in zip(found, queries, strict=True):
            hits = trial.query(statement, vector_text(query))
            rows[: len(hits)] = [row for (row,) in hits]
        seconds = (time.perf_counter() - start) / len(queries)
        size = sizes.graph_bytes(indexed) + sizes.bare_row_bytes(stored)  # a search reads both
        yield OwnOption(name, found, seconds, size, size, setting)
