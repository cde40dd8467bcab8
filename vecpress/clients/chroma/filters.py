"""Chroma's `where` and `where_document` as filter trees that pass the same records.

Chroma's Python classes have checked their shape already. What only its engine refuses is refused here.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from chromadb.api.types import Where, WhereDocument
from chromadb.errors import InvalidArgumentError
from pydantic_core import SchemaError, SchemaValidator, core_schema

from vecpress.records.filters import DOCUMENT, And, Comparison, Filter, Not, Operator, Or, identity

INT64 = range(-(2**63), 2**63)
_JOINS: dict[str, type[And] | type[Or]] = {"$and": And, "$or": Or}
_NEGATIONS = {"$ne": "$eq", "$nin": "$in", "$not_contains": "$contains", "$not_regex": "$regex"}
_RANGES: dict[str, Operator] = {"$gt": "gt", "$gte": "gte", "$lt": "lt", "$lte": "lte"}
_SCHEMA_TYPES = {str: "string", int: "int", float: "float", bool: "bool"}


@dataclass(frozen=True)
class RustRegex:
    """A pattern run by the engine that Chroma uses, which has its own syntax and takes linear time."""

    pattern: str
    _validator: SchemaValidator = field(compare=False, repr=False)

    @classmethod
    def compile(cls, pattern: str) -> "RustRegex":
        """Raises Chroma's `InvalidArgumentError` for a `pattern` that is not valid."""
        try:
            return cls(pattern, SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")))
        except SchemaError as error:
            raise InvalidArgumentError(f"Regex syntax error: {str(error).partition('SchemaError: ')[2]}") from None

    def search(self, text: str) -> bool | None:
        """Like `re.Pattern.search`, this gives None unless the pattern is found in `text`."""
        return self._validator.isinstance_python(text) or None


def all_of(parts: Iterable[Filter | None]) -> Filter | None:
    """The filter that passes what all of `parts` pass. None stands for no filter."""
    given = tuple(part for part in parts if part is not None)
    return And(given) if len(given) > 1 else next(iter(given), None)


def one_of(name: str, values: Iterable[Any]) -> Filter:
    """The filter that passes the records whose field `name` is among `values`."""
    listed = tuple(values)
    return Comparison(name, "in", listed, frozenset(map(identity, listed))) if listed else Or(())


def translate(where: Where | None, where_document: WhereDocument | None, schema: dict[str, Any]) -> Filter | None:
    """The tree of both filters together, for a collection with the serialized `schema`."""
    return all_of([_where(where, schema) if where else None, _text(where_document, schema) if where_document else None])


def _where(where: Any, schema: dict[str, Any]) -> Filter:
    [(key, operand)] = where.items()
    if key in _JOINS:
        return _JOINS[key](tuple(_where(part, schema) for part in operand))
    [(operator, value)] = operand.items() if isinstance(operand, dict) else [("$eq", operand)]
    if key == "#document" and operator in ("$contains", "$not_contains"):
        return _text(operand, schema)
    if key.startswith("$") or isinstance(value, list) != (operator in ("$in", "$nin")):
        raise _invalid()
    values = [_scalar(each) for each in (value if isinstance(value, list) else [value])]
    kind = type(values[0])
    if any(type(each) is not kind for each in values) or (operator in _RANGES and kind is bool):
        raise _invalid()
    if not _is_indexed(schema, key, _SCHEMA_TYPES[kind], f"{_SCHEMA_TYPES[kind]}_inverted_index"):
        raise InvalidArgumentError(
            f"Cannot filter using metadata key '{key}' with type '{kind.__name__.title()}' because indexing is disabled"
        )
    test = _metadata_test(key, _NEGATIONS.get(operator, operator), values)
    return Not(test) if operator in _NEGATIONS else test


def _metadata_test(key: str, operator: str, values: list[Any]) -> Filter:
    kind, is_int = type(values[0]), Comparison(key, "is_int", None, None)
    if operator == "$contains":  # the one test that tells 1 from 1.0
        found = Comparison(key, "contains", values[0], identity(values[0]))
        return And((found, is_int if kind is int else Not(is_int))) if kind in (int, float) else found
    test = _compared(key, operator, values)
    if kind is float and not all(value.is_integer() for value in values):
        # Chroma cuts off an operand's fraction before it compares it with an integer.
        test = Or((And((test, Not(is_int))), And((_compared(key, operator, list(map(int, values))), is_int))))
    return And((test, Not(Comparison(key, "is_list", None, None))))


def _compared(key: str, operator: str, values: list[Any]) -> Filter:
    if operator == "$in":
        return one_of(key, values)
    return Comparison(key, _RANGES.get(operator, "eq"), values[0], identity(values[0]))


def _text(where: Any, schema: dict[str, Any]) -> Filter:
    [(operator, operand)] = where.items()
    if operator in _JOINS:
        return _JOINS[operator](tuple(_text(part, schema) for part in operand))
    if not _is_indexed(schema, "#document", "string", "fts_index"):
        raise InvalidArgumentError("Cannot filter using full-text search because FTS indexing is disabled")
    if _NEGATIONS.get(operator, operator) == "$regex":
        test = Comparison(DOCUMENT, "regex", RustRegex.compile(operand), operand)
    else:
        test = Comparison(DOCUMENT, "substring", operand, operand)
    return Not(test) if operator in _NEGATIONS else test


def _scalar(value: Any) -> Any:
    """An operand as Chroma's engine reads it from JSON. Enums and NumPy's floats become Python's own types."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bool):
        return value
    if isinstance(value, int) and int(value) in INT64:
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    raise _invalid()


def _is_indexed(schema: dict[str, Any], key: str, kind: str, index: str) -> bool:
    for types in (schema["keys"].get(key, {}), schema["defaults"]):
        if setting := (types.get(kind) or {}).get(index):
            return bool(setting["enabled"])
    return True


def _invalid() -> InvalidArgumentError:
    return InvalidArgumentError("Invalid where clause")
