"""What the fault tests run in other processes. Where it can, a fork server loads all this once."""

import json
import signal
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import numpy as np

import vecpress
from tests.migration.samples import read, unit_vectors
from vecpress.errors import VecpressError
from vecpress.migration import reading

reading.BATCH_ROWS = 250


def warm_up():
    """Load the libraries and the kernels, so that a child spends its life on migrating."""
    # Chroma and Arrow import some of these on first use.
    libraries = "chromadb.api.rust chromadb.telemetry.product.posthog qdrant_client qdrant_edge psycopg faiss pandas"
    for name in (*libraries.split(), "pyarrow.parquet"):
        import_module(name)
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder) / "v.npy", unit_vectors(300))
        vecpress.migrate(Path(folder) / "v.npy", f"faiss:{folder}/store", "int8")


def migrate(pipe, source, target, codec, file_size_limit=None, sync=False):
    """Sends None as it starts, and then the report's problems or the error."""
    if file_size_limit:
        import resource

        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size_limit, file_size_limit))
    pipe.send(None)
    try:
        pipe.send(vecpress.migrate(source, target, codec, sync=sync).problems)
    except VecpressError as error:
        pipe.send(error)


def verify(pipe, source, target):
    pipe.send(vecpress.verify(source, target).problems)


def read_if_finished(pipe, target):
    """Sends every record, by id; or None if the target is absent or refuses to be read."""
    records = None
    with suppress(vecpress.errors.InputError, vecpress.errors.MismatchError):
        contents, vectors = read(target, 1000)
        pairs = zip(contents, vectors.round(5).tolist(), strict=True)
        records = {id: (text, json.dumps(more, sort_keys=True), vector) for (id, text, more), vector in pairs}
    pipe.send(records)


warm_up()
