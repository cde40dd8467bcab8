import pytest

from vecpress.units import format_bytes, parse_bytes


@pytest.mark.parametrize(
    ("text", "size"), [("5000", 5000), ("500mb", 5 * 10**8), ("1.5 GB", 15 * 10**8), ("2GiB", 2**31)]
)
def test_parse_bytes(text, size):
    assert parse_bytes(text) == size


def test_format_bytes():
    assert [format_bytes(size) for size in (0, 999, 999_999, 1_540_000)] == ["0 B", "999 B", "1 MB", "1.54 MB"]
