import json
from pathlib import Path

import numpy as np
import pytest

import vecpress

# Inputs, with the bytes and scores that the Rust crate clark-hash 0.1 gave for them.
CASES = json.loads((Path(__file__).parent / "clark_golden.json").read_text(encoding="utf-8"))["cases"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['metric']}-{case['b']}")
def test_bytes_and_scores_are_the_crates(case):
    spec = "clark:" + ",".join(f"{key}={case[key]}" for key in ("m", "b", "s", "c", "seed"))
    codec = vecpress.codec(spec, case["dim"], case["metric"])
    codes = codec.encode(case["vectors"])
    expected = [bytes.fromhex(levels) for levels in case["codes_hex"]]
    if case["metric"] == "dot":
        expected = [code + norm.to_bytes(2, "little") for code, norm in zip(expected, case["norm_u16"], strict=True)]
    assert [bytes(code) for code in codes] == expected
    np.testing.assert_allclose(codec.score(case["query"], codes)[0], case["scores"], rtol=2e-5, atol=1e-6)


def test_the_default_is_48_bytes_and_refuses_a_zero_vector():
    assert vecpress.codec("clark", 384).code_size == 48
    with pytest.raises(vecpress.VecpressError, match=r"row 1 .*zero"):
        vecpress.codec("clark", 4, "dot").encode([[1, 2, 3, 4], [0, 1e-8, 0, 0]])
