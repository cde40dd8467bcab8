"""Filters as SQL conditions that pass at least the records that the filter does. The store checks what comes back."""

from typing import Any

from vecpress.adapters.common.filter_translation import listed_values
from vecpress.adapters.postgres.values import escaped, key_of, text_array, to_json
from vecpress.errors import UnsupportedError
from vecpress.records import Filter
from vecpress.records.filters import DOCUMENT, ID, And, Comparison, Native, Or, leaves, named_ids
from vecpress.records.validation import MAX_METADATA_DEPTH

MAX_TERMS = 200  # of a filter, and values of an `$in`: beyond that, testing in Python is faster
SLACK = 1e-12  # relative. `jsonb` compares decimals, which are not quite the floats that they stand for
SMALLEST = 1e-300


def condition(where: Filter | None, parameters: list[Any]) -> str:
    """The SQL for `where`. Its values are appended to `parameters`, and numbered accordingly."""
    tests = leaves(where) if where else []
    if any(isinstance(test, Native) for test in tests):
        raise UnsupportedError("PostgreSQL takes no filter in another database's language")
    return _translated(where, parameters) if where and len(tests) <= MAX_TERMS else "true"


def _translated(where: Filter, parameters: list[Any]) -> str:
    match where:
        case And():
            return "(" + (" AND ".join([_translated(part, parameters) for part in where.parts]) or "true") + ")"
        case Or():
            return "(" + (" OR ".join([_translated(part, parameters) for part in where.parts]) or "false") + ")"
        case Comparison() if (found := _comparison(where)) is not None:
            parameters.append(found[1])
            return found[0].format(f"${len(parameters)}")
    return "true"


def _comparison(test: Comparison) -> tuple[str, Any] | None:
    """A condition with {} for its one parameter, and that parameter."""
    if test.field == ID:
        ids = named_ids(test)
        return None if ids is None else ("id = ANY({}::text[])", text_array(list(map(key_of, ids))))
    if test.field == DOCUMENT:
        return ("strpos(document, {}) > 0", escaped(test.value)) if test.operator == "substring" else None
    paths = {(test.field,), tuple(test.field.split("."))}
    values = listed_values(test)
    if len(values) > MAX_TERMS or test.field.count(".") > MAX_METADATA_DEPTH:
        return None
    if test.operator in ("eq", "in", "contains") and all(isinstance(value, str | bool) for value in values):
        objects = [_nested(path, held) for path in paths for value in values for held in (value, [value])]
        return "metadata @> ANY({}::text[]::jsonb[])", [to_json(each).decode() for each in objects]
    if test.operator in ("eq", "in", "gt", "gte", "lt", "lte") and all(type(value) in (int, float) for value in values):
        low, high = min(values), max(values)
        bounds = [] if test.operator[0] == "l" else [f"@ >= {low - abs(low) * SLACK - SMALLEST!r}"]
        bounds += [] if test.operator[0] == "g" else [f"@ <= {high + abs(high) * SLACK + SMALLEST!r}"]
        if max(abs(low), abs(high)) < 1e308:
            steps = ("".join(f".{to_json(key).decode()}" for key in path) for path in paths)
            tests = (f"exists(${step} ? ({' && '.join(bounds)}))" for step in steps)
            return "metadata @@ {}::text::jsonpath", " || ".join(tests)
    return None


def _nested(path: tuple[str, ...], value: Any) -> Any:
    for key in reversed(path):
        value = {key: value}
    return value
