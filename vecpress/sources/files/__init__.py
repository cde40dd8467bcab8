"""Files and folders of vectors. A format's library is imported only when a file of that format is opened."""

import re
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from vecpress.errors import InputError
from vecpress.sources.base import Picks
from vecpress.sources.files.base import FileSource, listed, reading
from vecpress.sources.files.quantized import with_bytes_read_as

__all__ = ["FAISS_SUFFIXES", "INDEX_SUFFIX", "PARQUET_SUFFIXES", "FileSource", "open_file"]

FAISS_SUFFIXES = (".faiss", ".index", ".idx", ".bin")
INDEX_SUFFIX = ".vecpress"  # of a file that `CodecIndex.load` opens
PARQUET_SUFFIXES = (".parquet", ".pq")
_READERS = {
    ".npy": "matrix.Npy",
    ".npz": "matrix.Npz",
    ".fvecs": "matrix.Fvecs",
    **dict.fromkeys(PARQUET_SUFFIXES, "parquet.Parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json_table.JsonTable"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "delimited.Delimited"),
    **dict.fromkeys((*FAISS_SUFFIXES, INDEX_SUFFIX), "faiss_file.FaissFile"),
}
# The file beside a FAISS index, what its two ends match if a framework wrote it, and the reader of the two.
_FRAMEWORKS = (
    (".pkl", re.compile(rb"(?s).{0,200}Docstore"), "langchain.LangChainFolder"),
    (".json", re.compile(rb'(?s){"documents": \[.*"next_id": \d+}$'), "haystack.HaystackFolder"),
)
_END_BYTES = 256


def open_file(path: Path, picks: Picks | None = None, *, faiss: bool = False) -> FileSource:
    """Open a file or folder of vectors for reading.

    Args:
        path: The file, whose suffix tells its format, or the folder.
        picks: What the user says of its columns.
        faiss: Whether a file is an index, whatever its suffix.

    Returns:
        The source, which the caller closes.

    Raises:
        InputError: The format is unknown, the file can be read in two ways, or it has no use for one of `picks`.
        FormatError: The file is damaged.
    """
    picks = picks or Picks()
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_dir():
        return _open_folder(path, picks)
    suffix = ".faiss" if faiss else path.suffix.lower()
    if suffix in FAISS_SUFFIXES and (reader := _framework_reader(path)):
        return _open(reader, path, picks, path)
    if suffix not in _READERS:
        raise InputError(f"cannot tell the format of {path} from its name; vecpress reads {', '.join(_READERS)}")
    return _open(_READERS[suffix], path, picks)


def _open_folder(path: Path, picks: Picks) -> FileSource:
    if (path / "docstore.json").exists() or (path / "doc_store.json").exists():
        return _open("llama_index.LlamaIndexFolder", path, picks)
    if indexes := {index.stem: index for index in sorted(path.glob("*.faiss")) if _framework_reader(index)}:
        name = picks.vector or next(iter(indexes))
        if name not in indexes or (len(indexes) > 1 and not picks.vector):
            raise InputError(f"{path} holds the indexes {listed(list(indexes))}; choose one with --vector")
        return _open(str(_framework_reader(indexes[name])), path, replace(picks, vector=None), indexes[name])
    for marker, scheme in (("chroma.sqlite3", "chroma"), ("meta.json", "qdrant")):
        if (path / marker).exists():
            raise InputError(f"{path} is a database's folder; name a collection in it, as in {scheme}:{path}#name")
    parts = [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in PARQUET_SUFFIXES and file.is_file()
        if not any(name.startswith(("_", ".")) for name in file.relative_to(path).parts)
    ]
    if parts:
        return _open("parquet.Parquet", path, picks, parts)
    readable = sorted(file.name for file in path.iterdir() if file.suffix.lower() in _READERS)
    raise InputError(
        f"{path} holds no vecpress store, no framework's index, and no Parquet files"
        + (f". To read one of {listed(readable)}, name that file" if readable else "")
    )


def _framework_reader(index: Path) -> str | None:
    for suffix, pattern, reader in _FRAMEWORKS:
        if (beside := index.with_suffix(suffix)).is_file():
            with reading(beside, "an index's documents"), beside.open("rb") as file:
                start = file.read(_END_BYTES)
                file.seek(max(beside.stat().st_size - _END_BYTES, 0))
                if pattern.match(start + file.read()):
                    return reader
    return None


def _open(reader: str, path: Path, picks: Picks, *arguments: object) -> FileSource:
    module, name = reader.split(".")
    kind = getattr(import_module(f"{__name__}.{module}"), name)
    with reading(path, kind.kind):
        return with_bytes_read_as(kind(path, picks, *arguments), picks.bytes_as)
