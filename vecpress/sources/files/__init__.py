"""Files and folders of vectors. A format's library is imported only when a file of that format is opened."""

from importlib import import_module
from pathlib import Path

from vecpress.errors import InputError
from vecpress.sources.files.base import FileSource, Picks, reading

__all__ = ["FAISS_SUFFIXES", "PARQUET_SUFFIXES", "FileSource", "Picks", "open_file"]

FAISS_SUFFIXES = (".faiss", ".index", ".idx", ".bin")
PARQUET_SUFFIXES = (".parquet", ".pq")
_READERS = {
    ".npy": "matrix.Npy",
    ".npz": "matrix.Npz",
    ".fvecs": "matrix.Fvecs",
    **dict.fromkeys(PARQUET_SUFFIXES, "parquet.Parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "text.JsonLines"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "delimited.Delimited"),
    **dict.fromkeys(FAISS_SUFFIXES, "faiss_file.FaissFile"),
}


def open_file(path: Path, picks: Picks | None = None, *, faiss: bool = False) -> FileSource:
    """The source in a file or folder. A file's format is told by its suffix, unless `faiss` says what it is."""
    picks = picks or Picks()
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_dir():
        return _open_folder(path, picks)
    suffix = ".faiss" if faiss else path.suffix.lower()
    if suffix in FAISS_SUFFIXES and path.with_suffix(".pkl").exists():
        return _open("langchain.LangChainFolder", path, path)
    if suffix not in _READERS:
        raise InputError(f"cannot tell the format of {path} from its name; vecpress reads {', '.join(_READERS)}")
    return _open(_READERS[suffix], path, picks)


def _open_folder(path: Path, picks: Picks) -> FileSource:
    if (path / "docstore.json").exists():
        return _open("llama_index.LlamaIndexFolder", path, picks)
    indexes = {index.stem: index for index in path.glob("*.faiss") if index.with_suffix(".pkl").exists()}
    if len(indexes) > 1 and picks.vector not in indexes:
        raise InputError(f"{path} holds several LangChain indexes, {sorted(indexes)}; choose one with --vector")
    if indexes:
        return _open("langchain.LangChainFolder", path, indexes.get(picks.vector or "", next(iter(indexes.values()))))
    for marker, scheme in (("chroma.sqlite3", "chroma"), ("meta.json", "qdrant")):
        if (path / marker).exists():
            raise InputError(f"{path} is a database's folder; name a collection in it, as in {scheme}:{path}#name")
    parts = [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in PARQUET_SUFFIXES and file.is_file()
        if not any(name.startswith(("_", ".")) for name in file.relative_to(path).parts)
    ]
    if not parts:
        raise InputError(f"{path} holds no vecpress store, no LangChain or LlamaIndex index, and no Parquet files")
    return _open("parquet.Parquet", path, picks, parts)


def _open(reader: str, path: Path, *arguments: object) -> FileSource:
    module, name = reader.split(".")
    kind: type[FileSource] = getattr(import_module(f"{__name__}.{module}"), name)
    with reading(path, kind.kind):
        return kind(path, *arguments)  # type: ignore[arg-type]
