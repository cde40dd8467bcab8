"""Wrote format_2/ once, as copies of a store of format 1. Those files must never be written again."""

import tarfile
import tempfile
from pathlib import Path

from qdrant_client import QdrantClient

import vecpress

HERE = Path(__file__).parent

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(HERE / "format_1/qdrant-payload.tar.xz") as old:
        old.extractall(f"{scratch}/old", filter="data")
        QdrantClient(path=f"{scratch}/client").close()
        for name, index in ("engine", "memory"), ("client", "database"):
            with vecpress.open(f"qdrant:{scratch}/old#docs") as source:  # noqa: SIM117
                with vecpress.open(f"qdrant:{scratch}/{name}#docs", like=source, index=index) as copy:
                    for rows in source.stored():
                        copy.write_stored(rows, source)
            with tarfile.open(HERE / f"format_2/{name}.tar.xz", "x:xz") as archive:
                archive.add(f"{scratch}/{name}", ".")
