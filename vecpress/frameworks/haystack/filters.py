"""Haystack's filters in the store's filter language, with the meaning that `InMemoryDocumentStore` gives them."""

import reprlib
from datetime import date
from typing import Any

from haystack.errors import FilterError

from vecpress.errors import InputError
from vecpress.records import Where
from vecpress.records.filters import DOCUMENT, ID, MAX_FILTER_DEPTH, as_instant

_FIELDS = {"id": ID, "content": DOCUMENT}
_UNFILTERABLE = ("blob", "embedding", "meta", "score", "sparse_embedding")
_RANGES = {">": "$gt", ">=": "$gte", "<": "$lt", "<=": "$lte"}


class InvalidFilterError(InputError, FilterError):
    """Both the error that Haystack's callers catch and ours."""


def to_where(filters: dict[str, Any] | None) -> Where | None:
    return _condition(filters, 1) if filters else None


def _condition(condition: Any, depth: int) -> Where:
    if not isinstance(condition, dict):
        raise InvalidFilterError(f"a filter must be a dict, not {type(condition).__name__}")
    if depth > MAX_FILTER_DEPTH:
        raise InvalidFilterError(f"the filter is nested more than {MAX_FILTER_DEPTH} deep")
    for key in ("operator", "value" if "field" in condition else "conditions"):
        if key not in condition:
            raise InvalidFilterError(f"{key!r} is missing in the filter {reprlib.repr(condition)}")
    operator = condition["operator"]
    if "field" in condition:
        return _comparison(_field(condition["field"]), operator, condition["value"])
    if operator not in ("AND", "OR", "NOT"):
        raise InvalidFilterError(f"unknown logical operator {operator!r}; use AND, OR or NOT")
    joined = {"$or" if operator == "OR" else "$and": [_condition(part, depth + 1) for part in condition["conditions"]]}
    return {"$not": joined} if operator == "NOT" else joined


def _field(name: str) -> str:
    if name in _UNFILTERABLE:
        raise InvalidFilterError(f"cannot filter on {name!r}; use id, content or meta.KEY")
    return _FIELDS.get(name) or name.removeprefix("meta.")


def _comparison(field: str, operator: str, value: Any) -> Where:
    if operator in _RANGES:
        if not (value is None or isinstance(value, int | float | date) or as_instant(value)):
            raise InvalidFilterError(f"{operator} takes a number or an ISO 8601 date; got {reprlib.repr(value)}")
        return {field: {_RANGES[operator]: value}}
    if operator not in ("==", "!=", "in", "not in"):
        raise InvalidFilterError(f"unknown operator {operator!r}; use ==, !=, >, >=, <, <=, in or not in")
    values = [value] if operator in ("==", "!=") else value
    if not isinstance(values, list):
        raise InvalidFilterError(f"{operator!r} takes a list, not {type(value).__name__}")
    # Two spellings of one instant are equal.
    instants = [as_instant(item.isoformat() if isinstance(item, date) else item) for item in values]
    others = [item for item, instant in zip(values, instants, strict=True) if instant is None]
    one_of = {"$or": [{field: {"$in": others}}, *({field: instant} for instant in instants if instant)]}
    return one_of if operator in ("==", "in") else {"$not": one_of}
