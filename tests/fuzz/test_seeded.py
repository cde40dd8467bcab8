"""The fuzzer's targets on seeded random changes to its starting inputs."""

import random

import pytest

from tests.fuzz import targets

ROUNDS = {
    "spec": 500,
    "location": 5000,
    "where": 5000,
    "codec_state": 1500,
    "description": 300,
    "manifest": 300,
    "index_file": 300,
}


def mutated(draw, seeds):
    data = bytearray(draw.choice(seeds))
    for _ in range(draw.randint(1, 3)):
        start, other = draw.randrange(len(data) + 1), draw.choice(seeds)
        piece = draw.choice([draw.randbytes(1), other[draw.randrange(len(other)) :][:6], b"9" * draw.randint(0, 9)])
        data[start : start + draw.choice([0, len(piece), 1])] = piece
    return bytes(data)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # changed numbers may overflow
@pytest.mark.parametrize("name", targets.TARGETS)
def test_any_input_works_or_is_refused(name):
    draw, outcomes = random.Random(0), set()
    for _ in range(ROUNDS[name]):
        data = mutated(draw, targets.TARGETS[name][1])
        try:
            outcomes.add(targets.run(name, data))
        except Exception as error:
            error.add_note(f"targets.run({name!r}, {data!r})")
            raise
    assert outcomes == {True, False}
