"""Measure what one more record costs in Qdrant's engine, and work out the size of a large cluster from that."""

import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.contestants import Collection, Compressed, PlainQdrant, Records
from benchmarks.harness import command_line, load, report

FEW, MANY = 10_000, 30_000
SIZES = {"100 million": 10**8, "1 billion": 10**9}
REPLICAS, NODE_RAM, USABLE = 2, 128e9, 0.7


def marginal_bytes(make: Callable[[Path], Collection], documents: np.ndarray) -> tuple[float, float, str]:
    """RAM and disk a record, from two sizes so that what a collection costs once drops out; and its shape."""
    sizes = []
    for rows in FEW, MANY:
        with tempfile.TemporaryDirectory() as scratch, closing(make(Path(scratch))) as collection:
            collection.load(Records(documents[:rows]))
            sizes.append(collection.sizes())
            info = collection.store.info() if isinstance(collection, Compressed) else None
    few, many = sizes
    shape = f"{info['code_size']} / {info['route_width']}" if info else ""
    return (many.ram - few.ram) / (MANY - FEW), (many.disk - few.disk) / (MANY - FEW), shape


def main() -> None:
    args = command_line(__doc__).parse_args()
    documents, table = load(args.data, "minilm", MANY).documents, []
    plain = marginal_bytes(partial(PlainQdrant, "float32"), documents)
    for label, rows in SIZES.items():
        ours = partial(Compressed, "vecpress", scheme="qdrant", codes="vector", sample=documents, expected_rows=rows)
        for name, (ram, disk, shape) in ("float32", plain), ("vecpress", marginal_bytes(ours, documents)):
            totals = (f"{REPLICAS * rows * each / 1e9:,.0f}" for each in (ram, disk))
            nodes = max(int(np.ceil(REPLICAS * rows * ram / (NODE_RAM * USABLE))), REPLICAS)
            table.append([label, name, shape, f"{ram:,.0f}", f"{disk:,.0f}", *totals, nodes])
    header = ["Records", "Store", "Code / route", "RAM, B", "Disk, B", "Cluster RAM, GB", "Cluster disk, GB", "Nodes"]
    report("../scale-out", "sizing", header, table, args.publish)


if __name__ == "__main__":
    main()
