from pathlib import Path

import pytest

import vecpress
from vecpress.adapters.backend import Location
from vecpress.adapters.registry import parse_location
from vecpress.errors import InputError, MismatchError


@pytest.mark.parametrize(
    ("text", "location"),
    [
        ("faiss:./a#b", Location("faiss", Path("a#b"))),
        ("FAISS:~/a", Location("faiss", Path.home() / "a")),
        ("chroma:C:\\a#1\\db#docs", Location("chroma", Path("C:\\a#1\\db"), name="docs")),
        ("qdrant:https://[::1]:6333/#docs", Location("qdrant", url="https://[::1]:6333", name="docs")),
        ("C:\\vectors.npy", Location("file", Path("C:\\vectors.npy"))),
    ],
)
def test_parsing(text, location):
    assert parse_location(text) == parse_location(str(location)) == location


@pytest.mark.parametrize(
    "text",
    [
        "",
        7,
        "faiss:",
        "faiss:a\0",
        "chroma:./db#",
        "chroma:#docs",
        "chroma:ftp://localhost#docs",
        "qdrant:http://localhost:port#docs",
        "qdrant:http://user:secret@localhost#docs",
        "qdrant:http://localhost?api-key=secret#docs",
        "http://user:secret@localhost",
    ],
)
def test_refusals_repeat_no_secret(text):
    with pytest.raises(InputError) as refusal:
        parse_location(text)
    assert "secret" not in str(refusal.value)


def test_what_is_not_a_store_is_refused_and_left_alone(tmp_path):
    (tmp_path / "index.faiss").write_bytes(b"theirs")
    for location in f"faiss:{tmp_path}", f"faiss:{tmp_path / 'index.faiss'}", tmp_path / "index.faiss":
        with pytest.raises(MismatchError, match="vecpress migrate"):
            vecpress.open(location)
    with pytest.raises(InputError, match="begins with one of faiss:"):
        vecpress.open(tmp_path / "new")
    assert [path.name for path in tmp_path.iterdir()] == ["index.faiss"]


@pytest.mark.parametrize(
    "options",
    [{"codex": "int4"}, {"codec": "int5"}, {"codec": "int4:no=1"}, {"metric": "euclid"}, {"dim": 0}, {"sample": []}],
    ids=str,
)
def test_bad_options_create_nothing(tmp_path, options):
    with pytest.raises(InputError):
        vecpress.open(f"faiss:{tmp_path / 'store'}", **options)
    assert not list(tmp_path.iterdir())


def test_a_collection_must_be_named_to_be_opened(tmp_path):
    with pytest.raises(InputError, match="#name"):
        vecpress.open(f"chroma:{tmp_path}")
