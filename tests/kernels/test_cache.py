"""`warmup`, and the cache that it fills. This also pins the private parts of Numba that the cache uses."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import vecpress
from vecpress.kernels.processors import BASELINES, LEVEL

FOLDER = Path(__file__).parents[1] / "codecs" / "fixtures" / "version-1"
APPLICATION = f"""
import os, numpy as np, vecpress
from vecpress.adapters.faiss import CodecIndex
from vecpress.kernels import on_compile

os.access = lambda path, mode: mode != os.W_OK  # as on a read-only file system; permissions do not bind root
on_compile(lambda: os._exit(3))
vectors = np.random.default_rng(0).standard_normal((9000, 40))
for options in ({{}}, {{"codec": "binary", "refine": "float16", "metric": "l2", "sample": vectors}}):
    with vecpress.open(**options) as store:
        store.upsert(range(9000), vectors, metadata=[{{"odd": row % 2}} for row in range(9000)])
        store.delete([3])
        assert store.search(vectors[7], 1, {{"odd": 1}}, vectors=True)[0].id == 7
        assert [hits[0].id for hits in store.search(vectors[:3], 5)] == [0, 1, 2]
index = CodecIndex.load({str(FOLDER / "trellis-cosine.index")!r})
index.add_with_ids(index.reconstruct_batch(index.search(np.ones((1, index.d)), 1)[1]), [2**40])
index.search(np.ones((1, index.d)), 3)
"""


def run(code, **variables):
    options = {"cwd": Path(__file__).parents[2], "env": os.environ | variables, "capture_output": True, "text": True}
    return subprocess.run([sys.executable, "-c", code], **options)


def test_a_warmed_cache_serves_read_only_and_on_another_processor_of_its_level(tmp_path):
    warming = run("import vecpress; print(vecpress.warmup())", NUMBA_CACHE_DIR=str(tmp_path / "built"))
    assert Path(warming.stdout.strip()).parent == tmp_path / "built", warming.stderr
    cache = (tmp_path / "built").rename(tmp_path / "shipped")
    files = sorted(cache.rglob("*"))
    other = BASELINES[LEVEL]._replace(features=BASELINES[LEVEL].features + ",-aes").environment
    application = run(APPLICATION, NUMBA_CACHE_DIR=str(cache), **other)
    assert application.returncode == 0, application.stderr
    assert sorted(cache.rglob("*")) == files
    if LEVEL != "portable":  # whose code is another
        assert (
            run(APPLICATION, NUMBA_CACHE_DIR=str(cache), NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="-aes").returncode
            == 3
        )


def test_a_level_that_this_processor_lacks_is_refused():
    with pytest.raises(vecpress.VecpressError, match="portable; got 'sparc'"):
        vecpress.warmup("sparc")
