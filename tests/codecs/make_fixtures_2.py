"""Wrote fixtures/version-2. Never run it again for a codec or a file that has been released."""

import tempfile
from pathlib import Path

import numpy as np

import vecpress
from tests.migration.samples import make_rows, write_jsonl
from tests.vectors import clustered, ready

FOLDER = Path(__file__).parent / "fixtures" / "version-2"
WITH_LENGTHS = [(spec, metric) for spec in ("binary", "ternary") for metric in ("dot", "l2")]
RECORDS = make_rows(5)

if __name__ == "__main__":
    FOLDER.mkdir()
    rows = clustered(300, 20) * np.linspace(0.5, 5, 300, dtype=np.float32)[:, None]
    arrays = {"rows": rows[::30]}
    for spec, metric in WITH_LENGTHS:
        codec = ready(spec, rows, metric)
        codes = codec.encode(arrays["rows"])
        parts = {"codec": np.frombuffer(codec.to_bytes(), np.uint8), "codes": codes, "decoded": codec.decode(codes)}
        arrays |= {f"{spec} {metric} {name}": array for name, array in parts.items()}
    np.savez_compressed(FOLDER / "lengths.npz", **arrays)
    with tempfile.TemporaryDirectory() as scratch:
        vecpress.migrate(write_jsonl(Path(scratch, "rows.jsonl"), RECORDS), FOLDER / "records.vecpress", codec="int8")
