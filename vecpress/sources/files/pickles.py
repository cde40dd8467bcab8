"""Reading a pickle without importing or running anything that it names.

Loading gives only Python's containers, scalars and `Inert` objects. `plain_value` then rebuilds the values of an
allow-list of types from their pickled parts.
"""

import datetime
import decimal
import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePosixPath, PureWindowsPath
from typing import IO, Any, ClassVar
from zoneinfo import ZoneInfo

import numpy as np

from vecpress.sources.files.cells import json_value

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_PANDAS_TICKS = {7: 1, 8: 10**3, 9: 10**6, 10: 10**9}  # in a second, by NumPy's number for a unit of time


class Inert:
    """Takes the place of a pickled object, and only keeps what the pickle says of it."""

    name: ClassVar[str]  # the top-level package and the class or function, such as "uuid.UUID"
    arguments: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]  # of a mapping
    elements: list[Any]  # of a sequence; of a callable, the arguments that it was called with

    def __new__(cls, *arguments: Any, **_: Any) -> "Inert":
        self = super().__new__(cls)
        self.arguments, self.state, self.items, self.elements = arguments, None, {}, []
        return self

    @property
    def fields(self) -> dict[str, Any]:
        """The attributes of a plain object or of a pydantic model."""
        return self.state.get("__dict__", self.state) if isinstance(self.state, dict) else {}

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def extend(self, elements: list[Any]) -> None:
        """Keep the `elements` that the pickle appends."""
        self.elements += elements

    def __call__(self, *arguments: Any) -> "Inert":
        called = type(self)(*self.arguments)
        called.elements = list(arguments)
        return called


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        full = f"{module.partition('.')[0]}.{name}"
        return None if full == "pandas.NA" else type(full, (Inert,), {"name": full})


def load_inert(file: IO[bytes]) -> Any:
    """Load a pickle, with an `Inert` in the place of each object.

    Args:
        file: The pickle, open for reading bytes.

    Returns:
        What was pickled. Nothing that it names has been imported or called.
    """
    return _InertUnpickler(file).load()


def plain_value(value: Any) -> Any:
    """Convert what `load_inert` gave to JSON's types.

    Args:
        value: Any part of the loaded pickle.

    Returns:
        The value, with dates as ISO 8601 text, and arrays and sets as lists. An object of any type that is not on
        the allow-list stays an `Inert`, which no store accepts.
    """
    value = _rebuilt(value)
    if isinstance(value, dict):
        return {key: plain_value(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(plain_value, value), key=repr)
    if isinstance(value, list | tuple):
        return [plain_value(item) for item in value]
    return json_value(value)


def _rebuilt(value: Any) -> Any:
    if isinstance(value, Inert) and value.name in _BUILDERS:
        with suppress(TypeError, ValueError, LookupError, ArithmeticError):
            return _BUILDERS[value.name](value, *map(_rebuilt, value.arguments))
    return value


def _array(data: Any, dtype: Inert, shape: Any = (), order: Any = "C") -> Any:
    if isinstance(data, list):  # of objects
        return data
    kind = np.dtype(str(dtype.state[1] + dtype.arguments[0]))
    if kind.kind not in "biufU":
        raise TypeError(kind)
    return np.frombuffer(data, kind).reshape(shape, order=order).tolist()


def _timestamp(_: Inert, ticks: int, frequency: Any, zone: Any, unit: int = 10) -> datetime.datetime:
    moment = _EPOCH + datetime.timedelta(microseconds=ticks * 10**6 // _PANDAS_TICKS[unit])
    return moment.replace(tzinfo=None) if zone is None else moment.astimezone(zone)


def _zone(method: Inert, owner: Any, _: str) -> ZoneInfo:
    """A ZoneInfo is pickled as a call of one of its class's methods."""
    if getattr(owner, "name", None) != "zoneinfo.ZoneInfo":
        raise TypeError(owner)
    return ZoneInfo(method.elements[0])


def _offset(seconds: int) -> datetime.timezone:
    return datetime.timezone(datetime.timedelta(seconds=seconds))


def _calling(kind: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *arguments: kind(*arguments)


# Each takes the Inert and then its arguments.
_BUILDERS: dict[str, Callable[..., Any]] = {
    "builtins.frozenset": _calling(frozenset),
    "builtins.getattr": _zone,
    "builtins.set": _calling(set),
    "collections.OrderedDict": lambda it: it.items,
    "collections.defaultdict": lambda it, *_: it.items,
    "datetime.date": _calling(datetime.date),
    "datetime.datetime": _calling(datetime.datetime),
    "datetime.time": _calling(datetime.time),
    "datetime.timedelta": _calling(datetime.timedelta),
    "datetime.timezone": _calling(datetime.timezone),
    "dateutil.tzutc": lambda _: datetime.UTC,
    "decimal.Decimal": _calling(decimal.Decimal),
    "numpy._frombuffer": _calling(_array),
    "numpy._reconstruct": lambda it, *_: _array(it.state[4], it.state[2], it.state[1], "CF"[it.state[3]]),
    "numpy.scalar": lambda _, dtype, data: _array(data, dtype),
    "pandas.__nat_unpickle": lambda *_: None,
    "pandas._nat_unpickle": lambda *_: None,
    "pandas._unpickle_timestamp": _timestamp,
    "pathlib.PosixPath": lambda _, *parts: str(PurePosixPath(*parts)),
    "pathlib.WindowsPath": lambda _, *parts: str(PureWindowsPath(*parts)),
    "pytz._UTC": lambda _: datetime.UTC,
    "pytz._p": lambda _, name, seconds=None, *rest: ZoneInfo(name) if seconds is None else _offset(seconds),
    "uuid.UUID": lambda it: uuid.UUID(int=it.state["int"]),
}
