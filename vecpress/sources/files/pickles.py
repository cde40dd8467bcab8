"""Reading LangChain's pickle without importing or running anything that it names."""

import datetime
import decimal
import pickle
import uuid
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np

from vecpress.errors import FormatError
from vecpress.sources.files.cells import json_value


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


def plain_value(value: Any) -> Any:
    """An unpickled value in JSON's types."""
    if isinstance(value, dict):
        return {key: plain_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_value(item) for item in value]
    return str(uuid.UUID(int=value.state["int"])) if isinstance(value, _Uuid) else json_value(value)


class PlainUnpickler(pickle.Unpickler):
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
