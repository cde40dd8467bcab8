"""A folder from LangChain's `FAISS.save_local`: NAME.faiss, and NAME.pkl with the documents."""

import datetime
import decimal
import pickle
import uuid
from collections.abc import Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np

from vecpress.adapters.files.base import FileSource
from vecpress.adapters.files.cells import json_value
from vecpress.adapters.files.faiss_index import StockIndex
from vecpress.errors import FormatError
from vecpress.records import Batch, Content

NO_LABEL = -1  # no index has it, so a record given with it is reported as unreadable


class LangChainFolder(FileSource):
    kind = "a LangChain FAISS folder"

    def __init__(self, path: Path, index: Path) -> None:
        pickled = index.with_suffix(".pkl")
        super().__init__(path, [index, pickled])
        with pickled.open("rb") as file:
            docstore, ids = _Unpickler(file).load()
        self._stock = StockIndex(index)
        self.dim, self.metric, self.lossy = self._stock.dim, self._stock.metric, self._stock.lossy
        documents = {id: document.state["__dict__"] for id, document in docstore.state["_dict"].items()}
        contents = {id: (id, it["page_content"], _plain(it["metadata"])) for id, it in documents.items()}
        self._records = joined(self._stock, ids, contents)
        self._records += [(NO_LABEL, contents[id]) for id in sorted(contents.keys() - set(ids.values()), key=str)]

    def __len__(self) -> int:
        return len(self._records)

    def _batches(self, batch_size: int) -> Iterator[Batch]:
        return self._stock.with_records(self._records, batch_size)


def joined(stock: StockIndex, ids: dict[int, Any], contents: dict[Any, Content]) -> list[tuple[int, Content]]:
    """Each label with its record. A vector without an id, or an id without a record, cannot be read."""
    records = [(label, contents[id]) if id in contents else (NO_LABEL, (id, None, {})) for label, id in ids.items()]
    orphans = np.setdiff1d(stock.labels, list(ids)).tolist()
    return records + [(NO_LABEL, (f"row {label} (no id)", None, {})) for label in orphans]


class _StandIn:
    """Takes the place of a pickled object, and only keeps its arguments and its state."""

    state: Any

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Uuid(_StandIn):
    pass


def _numpy_scalar(dtype: _StandIn, data: bytes) -> Any:
    kind = np.dtype(str(dtype.arguments[0]))
    if kind.kind not in "biufU":
        raise FormatError(f"the documents hold a NumPy value of type {kind}, which vecpress does not load")
    return np.frombuffer(data, kind).item()


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(uuid.UUID(int=value.state["int"])) if isinstance(value, _Uuid) else json_value(value)


class _Unpickler(pickle.Unpickler):
    """Builds plain values only. It imports nothing that the pickle names, not even LangChain."""

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if package in ("langchain", "langchain_core", "langchain_community", "langchain_classic"):
            package = "langchain"
        match package, name:
            case ("langchain", "InMemoryDocstore" | "Document") | ("numpy", "dtype"):
                return type(name, (_StandIn,), {})
            case "uuid", "UUID":
                return type(name, (_Uuid,), {})
            case "datetime", "datetime" | "date" | "time" | "timedelta" | "timezone":
                return getattr(datetime, name)
            case "decimal", "Decimal":
                return decimal.Decimal
            case "builtins", "set":
                return set
            case "collections", "OrderedDict":
                return dict
            case "pathlib", "PosixPath" | "WindowsPath":
                return lambda *parts: str((PurePosixPath if name == "PosixPath" else PureWindowsPath)(*parts))
            case "numpy", "scalar":
                return lambda dtype, data: _numpy_scalar(dtype, data)
        raise FormatError(f"the pickled documents name {module}.{name}, which vecpress does not load; nothing was run")
