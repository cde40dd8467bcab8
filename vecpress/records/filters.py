"""The filter language: its tree, its parser, and the evaluator that defines what a filter means.

- A missing key and a null are the same. `$ne`, `$nin` and `$not` are exact negations, so they pass both.
- A test passes a list if it passes the whole list or one of its elements, as in Qdrant and MongoDB.
- 1 equals 1.0; True equals neither.
- A range compares numbers with numbers, dates with dates and other text with text. All else fails it.
- A date is ISO 8601 text that begins YYYY-MM-DD. It stands for an instant, in UTC unless it says otherwise.
- `a.b` is key `b` inside `a` or, where that is null, a top-level key spelled "a.b".
"""

import operator
import re
import reprlib
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from dataclasses import field as attribute
from datetime import UTC, date, datetime
from itertools import islice
from typing import Any, Literal

import numpy as np
import orjson

from vecpress.errors import InputError
from vecpress.records.types import Content, Id
from vecpress.records.validation import INTEGERS, checked_value

MAX_FILTER_DEPTH = 32
MAX_FILTER_TERMS = 10_000
MAX_FILTER_VALUES = 1_000_000  # in one `$in` or `$nin`
ID, DOCUMENT = "$id", "$document"  # the two fields that are not metadata

Where = Mapping[str, Any]
Operator = Literal[
    "eq", "in", "gt", "gte", "lt", "lte", "contains", "substring", "isubstring", "regex", "is_list", "is_int"
]
ORDERS: dict[str, Callable[[Any, Any], Any]] = {
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}
_OTHER_SYNTAX = ("must", "must_not", "should", "min_should", "has_id", "#document", "#id")
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]|$)", re.ASCII)


@dataclass(frozen=True, slots=True)
class Comparison:
    """A test of one field.

    `value` is any JSON value for eq and contains, a tuple of them for in, and text for the substring tests.
    For a range it is a number, a datetime with a time zone, or text that is not a date. Only the drop-in clients use
    regex, whose value is a compiled pattern that is searched for, and is_list and is_int, which have none.
    """

    field: str  # a dotted path, ID or DOCUMENT
    operator: Operator
    value: Any = attribute(compare=False)
    identity: Hashable = attribute(repr=False)  # `value` in a form that compares as filters do; a frozenset for in


@dataclass(frozen=True, slots=True)
class And:
    """With no parts, it passes everything."""

    parts: tuple["Filter", ...]


@dataclass(frozen=True, slots=True)
class Or:
    """With no parts, it passes nothing."""

    parts: tuple["Filter", ...]


@dataclass(frozen=True, slots=True)
class Not:
    part: "Filter"


@dataclass(frozen=True, slots=True)
class Native:
    """A filter in the database's own language, which only its adapter can apply. It is never inside `Or` or `Not`."""

    condition: Any = attribute(compare=False)
    identity: Hashable  # equal only for conditions that mean the same


Filter = Comparison | And | Or | Not | Native


def parse_filter(where: Where | Filter | None) -> Filter | None:
    """The tree of a filter, or None for no filter. `$ne` and `$nin` become `Not`. A tree is returned as it is."""
    if where is None or isinstance(where, Filter):
        return where
    if isinstance(where, Mapping) and not where:
        return None
    return _Parser().clauses(where, 1)


def matches(tree: Filter, content: Content) -> bool:
    """Whether a record passes. A `Native` part is taken to have been applied."""
    match tree:
        case Native():
            return True
        case Comparison():
            return passes(tree, field_value(content, tree.field))
        case And():
            return all(matches(part, content) for part in tree.parts)
        case Or():
            return any(matches(part, content) for part in tree.parts)
        case Not():
            return not matches(tree.part, content)


def named_ids(tree: Filter | None) -> list[Id] | None:
    """The distinct ids to which a filter confines itself, if it does."""
    match tree:
        case Comparison(field, "eq" | "in") if field == ID:
            values = tree.value if tree.operator == "in" else (tree.value,)
            ids = (int(value) if type(value) is float and value.is_integer() else value for value in values)
            return list({id for id in ids if (type(id) is str and id) or (type(id) is int and id in INTEGERS)})
        case And():
            return next((ids for ids in map(named_ids, tree.parts) if ids is not None), None)
    return None


def leaves(tree: Filter) -> list[Comparison | Native]:
    """The tests that a filter is made of."""
    if isinstance(tree, Comparison | Native):
        return [tree]
    return [leaf for part in ([tree.part] if isinstance(tree, Not) else tree.parts) for leaf in leaves(part)]


def field_value(content: Content, name: str) -> Any:
    """What a record holds in a field; None if nothing."""
    id, document, metadata = content
    if name in (ID, DOCUMENT):
        return id if name == ID else document
    if "." not in name:
        return metadata.get(name)
    value: Any = metadata
    for key in name.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return metadata.get(name) if value is None else value


def passes(test: Comparison, value: Any) -> bool:
    """Whether a field's value passes one comparison."""
    if type(value) is not list:
        return passes_whole(test, value)
    if test.operator == "contains":
        return test.identity in map(identity, value)
    return any(passes_whole(test, each) for each in (value, *value))


def passes_whole(test: Comparison, value: Any) -> bool:
    """The same, without a look at a list's elements."""
    match test.operator:
        case "eq":
            return identity(value) == test.identity
        case "in":
            return identity(value) in test.identity  # type: ignore[operator]
        case "contains":
            return False
        case "is_list" | "is_int":
            return type(value) is (list if test.operator == "is_list" else int)
        case "regex":
            return isinstance(value, str) and test.value.search(value) is not None
        case "substring":
            return isinstance(value, str) and test.value in value
        case "isubstring":
            return isinstance(value, str) and test.value.casefold() in value.casefold()
    if isinstance(test.value, datetime):
        value = as_instant(value)
        comparable = value is not None
    else:
        comparable = type(value) in ((str,) if isinstance(test.value, str) else (int, float))
    return comparable and ORDERS[test.operator](value, test.value)


def identity(value: Any) -> Hashable:
    """A hashable stand-in for a JSON value. Two are equal exactly when `$eq` holds."""
    kind = type(value)
    if kind is bool:
        return bool, value
    if kind is list:
        return list, *map(identity, value)
    if kind is dict:
        return frozenset((key, identity(item)) for key, item in value.items())
    return value  # type: ignore[no-any-return]


def as_instant(value: Any) -> datetime | None:
    """The instant that a date's text stands for; None for any other value."""
    if not isinstance(value, str) or not _DATE.match(value):
        return None
    try:
        instant = datetime.fromisoformat(value)
        return instant.astimezone(UTC) if instant.tzinfo else instant.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


class _Parser:
    def __init__(self) -> None:
        self._terms = 0

    def clauses(self, where: Any, depth: int) -> Filter:
        if type(where) is not dict and not isinstance(where, Mapping):
            raise InputError(f"a filter must be a dict, not {type(where).__name__}")
        self._count(depth, not where)
        return _all_of([self._clause(key, operand, depth) for key, operand in where.items()])

    def _clause(self, key: Any, operand: Any, depth: int) -> Filter:
        if not isinstance(key, str) or not key:
            raise InputError(f"a filter's keys must be field names or operators; got {reprlib.repr(key)}")
        if key in ("$and", "$or"):
            if not isinstance(operand, list | tuple):
                raise InputError(f"{key} takes a list of filters, not {type(operand).__name__}")
            self._count(depth, not operand)
            return (And if key == "$and" else Or)(tuple(self.clauses(part, depth + 1) for part in operand))
        if key == "$not":
            return Not(self.clauses(operand, depth + 1))
        if key[0] == "$" and key not in (ID, DOCUMENT):
            raise InputError(f"unknown filter operator {reprlib.repr(key)}: expected a field, $and, $or or $not")
        if key in _OTHER_SYNTAX and (key[0] == "#" or isinstance(operand, list | tuple)):
            raise InputError(
                f"{key!r} belongs to another database's filters: write $and, $or, $not, {ID} or {DOCUMENT}, or use "
                "that database's client in vecpress.clients"
            )
        return self._tests(key, operand, depth)

    def _tests(self, name: str, tests: Any, depth: int) -> Filter:
        if type(tests) is not dict and not isinstance(tests, Mapping):
            tests = {"$eq": tests}
        if not tests:
            raise InputError(f"the filter on {name!r} has no operator")
        parts: list[Filter] = []
        for symbol, operand in tests.items():
            self._count(depth, symbol != "$not")
            if symbol == "$not":
                parts.append(Not(self._tests(name, operand, depth + 1)))
                continue
            try:
                parts.append(_test(name, symbol, operand))
            except InputError as error:
                raise InputError(f"the filter on {reprlib.repr(name)}: {error}") from None
        return _all_of(parts)

    def _count(self, depth: int, is_term: bool) -> None:
        self._terms += is_term
        if depth > MAX_FILTER_DEPTH:
            raise InputError(f"the filter is nested more than {MAX_FILTER_DEPTH} deep")
        if self._terms > MAX_FILTER_TERMS:
            raise InputError(f"the filter has more than {MAX_FILTER_TERMS:,} terms; list values with $in")


def _all_of(parts: list[Filter]) -> Filter:
    return parts[0] if len(parts) == 1 else And(tuple(parts))


def _test(name: str, symbol: Any, operand: Any) -> Filter:
    match symbol:
        case "$eq" if isinstance(operand, date):
            return And((_range(name, "gte", operand), _range(name, "lte", operand)))
        case "$contains" if name in (ID, DOCUMENT):
            return _test(name, "$substring", operand)
        case "$eq" | "$contains":
            value = _operand(operand)
            return Comparison(name, symbol[1:], value, identity(value))
        case "$gt" | "$gte" | "$lt" | "$lte":
            return _range(name, symbol[1:], operand)
        case "$in":
            return _one_of(name, operand)
        case "$ne":
            return Not(_test(name, "$eq", operand))
        case "$nin":
            return Not(_one_of(name, operand))
        case "$substring" | "$isubstring":
            if not isinstance(operand, str):
                raise InputError(f"{symbol} takes text, not {type(operand).__name__}")
            return Comparison(name, symbol[1:], _operand(operand), operand)
    raise InputError(
        f"unknown operator {reprlib.repr(symbol)}; use $eq, $ne, $gt, $gte, $lt, $lte, $in, $nin, $not, $contains, "
        "$substring or $isubstring, and a dotted path for nested keys"
    )


def _operand(operand: Any) -> Any:
    value = checked_value(operand)
    try:
        orjson.dumps(value)
    except orjson.JSONEncodeError:
        raise InputError("its text is not valid Unicode") from None
    return value


def _one_of(name: str, operand: Any) -> Filter:
    if isinstance(operand, np.ndarray):
        operand = operand.tolist()
    if not isinstance(operand, list | tuple | set | frozenset | range):
        raise InputError(f"$in and $nin take a list, not {type(operand).__name__}")
    listed = list(islice(operand, MAX_FILTER_VALUES + 1))
    if len(listed) > MAX_FILTER_VALUES:
        raise InputError(f"$in and $nin take at most {MAX_FILTER_VALUES:,} values")
    values = tuple(_operand(listed))
    return Comparison(name, "in", values, frozenset(map(identity, values))) if values else Or(())


def _range(name: str, order: Any, operand: Any) -> Filter:
    bound = _operand(operand.isoformat() if isinstance(operand, date) else operand)
    if bound is None:
        return Or(())
    if type(bound) not in (int, float, str):
        raise InputError(f"${order} takes a number, a date or text, not {type(bound).__name__}")
    bound = as_instant(bound) or bound
    return Comparison(name, order, bound, bound)
