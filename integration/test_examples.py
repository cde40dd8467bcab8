"""Runs the scripts in examples/ as a user would."""

import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import vecpress

ROOT = Path(__file__).parent.parent


def run_example(name, *arguments, **variables):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"} | variables
    run = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", timeout=600)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def test_swapping_codecs_on_real_text():
    output = run_example("swap_codecs.py", "--rows", "1000", HF_HUB_DISABLE_TELEMETRY="1")
    table = re.findall(r"(?m)^(\S+) +(\d+)  ([\d.]+)$", output)
    size, kept = ({row[0]: float(row[column]) for row in table} for column in (1, 2))
    assert (size["float32"], kept["float32"]) == (1536, 1)
    assert size["trellis"] <= 1536 / 6
    assert kept["trellis"] >= 0.9
    assert size["trellis:bytes=48"] == size["clark"]
    assert kept["trellis:bytes=48"] > kept["clark"]


def loopback_ray(home):
    """The environment in which a new Ray instance talks to nothing but this machine."""
    # Without this file Ray asks the clouds' metadata addresses where it runs, even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        "HOME": str(home),
        "USERPROFILE": str(home),
        "RAY_ADDRESS": "local",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # or the other tests starve the workers
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # one node, on 127.0.0.1; despite its name, on Linux too
    }


def test_ray_workers_load_one_chroma_collection(tmp_path, chroma_server):
    table = pq.read_table(ROOT / "examples" / "wordnet.parquet")
    table = table.append_column("shelf", pa.array([f"s{row % 4}" for row in range(len(table))]))
    pq.write_to_dataset(table, tmp_path / "embeddings", partition_cols=["shelf"])
    location = f"chroma:{chroma_server}#ray-{uuid.uuid4().hex}"

    output = run_example("ray_load.py", tmp_path / "embeddings", location, **loopback_ray(tmp_path))

    assert f"wrote {len(table)} of {len(table)} rows" in output
    with vecpress.open(location, create=False) as store:
        assert len(store) == len(table)
        assert store.codec.is_fitted
        rows = table.slice(0, 20).to_pylist()
        found = store.search(np.array([row["embedding"] for row in rows]), k=1)
    assert [(hit.id, hit.document, hit.metadata) for (hit,) in found] == [
        (row["id"], row["text"], {"shelf": row["shelf"]}) for row in rows
    ]
