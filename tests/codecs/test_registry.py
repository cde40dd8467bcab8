import subprocess
import sys

import numpy as np
import pytest

import vecpress
from tests.vectors import SPECS, gaussian, ready
from vecpress import VecpressError, blobs


@pytest.mark.parametrize(
    ("spec", "canonical"),
    [
        (" INT4 : Scale = Rolling ,", "int4:scale=rolling"),
        ("int4:scale=auto,query=float", "int4"),
        ("clark:b=6,m=128,c=3.0,seed=0x5EEDCAFE12345678", "clark:m=128,b=6"),
        ("trellis:bits=4", "trellis"),
    ],
)
def test_one_codec_has_one_spec(spec, canonical):
    assert vecpress.codec(spec, 64).spec == canonical
    assert vecpress.codec(spec, 64) == vecpress.codec(canonical, 64)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("int5", "unknown codec 'int5'.*int4"),
        ("int4:size=3", "unknown key 'size'.*scale"),
        ("int4:scale", "key=value"),
        ("int4:scale=big", "auto or minmax"),
        ("clark:b=2,b=3", "twice"),
        ("clark:c=nan", "a number from"),
        ("float16:x=1", "takes none"),
        (4, "spec string"),
    ],
)
def test_a_bad_spec_is_explained(spec, cause):
    with pytest.raises(VecpressError, match=cause):
        vecpress.codec(spec, 64)


@pytest.mark.parametrize("arguments", [(0, "dot"), (10**6, "dot"), (1.5, "dot"), (None, "dot"), (8, "hamming")])
def test_a_bad_dimension_or_metric_is_refused(arguments):
    with pytest.raises(VecpressError, match=r"dimension|metric"):
        vecpress.codec("int4", *arguments)


@pytest.mark.parametrize("spec", SPECS)
def test_damaged_state_is_refused(spec):
    data = ready(spec, gaussian(50, 20)).to_bytes()
    for place in np.random.default_rng(0).integers(len(data), size=40):
        for damaged in (data[:place], data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]):
            with pytest.raises(VecpressError, match="codec"):
                vecpress.load_codec(damaged)
    with pytest.raises(VecpressError, match="format version 2"):
        vecpress.load_codec(data[:8] + b"\2" + data[9:])


@pytest.mark.parametrize("spec", ["int4", "int8:scale=rolling", "trellis"])
def test_state_of_the_wrong_shape_is_refused(spec):
    header, state = blobs.unpack("codec", ready(spec, gaussian(50, 20)).to_bytes())
    for name, array in state.items():
        with pytest.raises(VecpressError, match="malformed"):
            vecpress.load_codec(blobs.pack("codec", header, {**state, name: array[:-1]}))


PLUGIN = """
import numpy as np, vecpress
class Tenths(vecpress.Codec):
    name = "tenths"
    def _set_up(self): self.code_size = self.dim
    def _encode(self, vectors, lengths, codes): codes.view(np.int8)[:] = np.rint(10 * vectors)
    def _decode(self, codes): return codes.view(np.int8) / np.float32(10)
"""


def test_another_package_adds_a_codec(tmp_path, monkeypatch):
    (tmp_path / "tenths.py").write_text(PLUGIN)
    (tmp_path / "tenths-1.dist-info").mkdir()
    (tmp_path / "tenths-1.dist-info/METADATA").write_text("Name: tenths\nVersion: 1\n")
    (tmp_path / "tenths-1.dist-info/entry_points.txt").write_text("[vecpress.codecs]\ntenths = tenths:Tenths\n")
    monkeypatch.syspath_prepend(tmp_path)
    codec = vecpress.load_codec(vecpress.codec("tenths", 2, "dot").to_bytes())
    assert codec.score([1, 1], codec.encode([0.5, 0.21])) == pytest.approx(0.7)


def test_importing_loads_no_heavy_library():
    code = "import sys, vecpress, vecpress.codecs; assert not {'numba', 'faiss'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
