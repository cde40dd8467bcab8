"""Load a folder of Parquet files into one server collection from many Ray workers, then verify it.

    python examples/ray_load.py embeddings/ "chroma:http://localhost:8000#docs"

The files have the columns id, text and embedding; any others become metadata. Running it again is safe.
"""

import argparse
import subprocess
import sys

import numpy as np
import pyarrow as pa
import ray

import vecpress

SAMPLE_ROWS = 20_000


class Upsert:
    """One in each worker. The store carries its fitted codec, so the location is all that a worker needs."""

    def __init__(self, location: str) -> None:
        self.store = vecpress.open(location, create=False)

    def __call__(self, batch: pa.Table) -> dict[str, list[int]]:
        metadata = batch.drop_columns(["id", "text", "embedding"]).to_pylist()
        self.store.upsert(batch["id"].to_pylist(), vectors_of(batch), batch["text"].to_pylist(), metadata or None)
        return {"rows": [len(batch)]}


def vectors_of(batch: pa.Table) -> np.ndarray:
    return np.stack(batch["embedding"].to_numpy())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("location")
    parser.add_argument("--codec", default="trellis")
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()

    # Fit once, on rows drawn from every file: partitions often hold different topics.
    dataset = ray.data.read_parquet(args.source)
    rows = dataset.count()
    drawn = dataset.random_sample(min(1.0, SAMPLE_ROWS / rows), seed=0).iter_batches(batch_format="pyarrow")
    sample = np.concatenate([vectors_of(batch) for batch in drawn])
    vecpress.open(args.location, codec=args.codec, sample=sample, expected_rows=rows).close()

    written = dataset.map_batches(
        Upsert,
        fn_constructor_args=[args.location],
        batch_format="pyarrow",
        batch_size=1000,
        num_cpus=0.25,  # a worker waits for the server much of the time, and reading needs a core too
        compute=ray.data.ActorPoolStrategy(size=args.workers),
    )
    print(f"wrote {sum(batch['rows'] for batch in written.iter_rows())} of {rows} rows", flush=True)
    ray.shutdown()
    return subprocess.call([sys.executable, "-m", "vecpress", "verify", args.source, args.location])


if __name__ == "__main__":
    sys.exit(main())
