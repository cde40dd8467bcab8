"""LlamaIndex's `MetadataFilters` in the store's filter language, meaning what they mean to `SimpleVectorStore`."""

from typing import Any

from llama_index.core.vector_stores.types import FilterCondition, FilterOperator, MetadataFilter, MetadataFilters

from vecpress.records import Where

_ONE_TO_ONE = {
    FilterOperator.GT: "$gt",
    FilterOperator.GTE: "$gte",
    FilterOperator.LT: "$lt",
    FilterOperator.LTE: "$lte",
    FilterOperator.TEXT_MATCH: "$substring",
    FilterOperator.TEXT_MATCH_INSENSITIVE: "$isubstring",
}


def to_where(filters: MetadataFilters | None) -> Where:
    if filters is None or not filters.filters:
        return {}
    parts = [to_where(part) if isinstance(part, MetadataFilters) else _test(part) for part in filters.filters]
    if filters.condition == FilterCondition.NOT:
        return {"$not": {"$or": parts}}
    return {"$or" if filters.condition == FilterCondition.OR else "$and": parts}


def _test(test: MetadataFilter) -> Where:
    key, value = test.key, test.value
    values: list[Any] = value if isinstance(value, list) else [value]
    match test.operator:
        case FilterOperator.EQ:
            return {key: {"$in": _with_booleans([value])}}
        case FilterOperator.NE:
            return {key: {"$nin": _with_booleans([value])}}
        case FilterOperator.IN:
            return {key: {"$in": _with_booleans(values)}}
        case FilterOperator.NIN:
            return {key: {"$nin": _with_booleans(values)}}
        case FilterOperator.IS_EMPTY:
            return {key: {"$in": [None, "", []]}}
        case FilterOperator.CONTAINS:
            return _contains(key, value)
        case FilterOperator.ANY:
            return {"$or": [_contains(key, item) for item in values]}
        case FilterOperator.ALL:
            return {"$and": [_contains(key, item) for item in values]}
    return {key: {_ONE_TO_ONE[test.operator]: value}}


def _with_booleans(values: list[Any]) -> list[Any]:
    """A `MetadataFilter` cannot hold a bool, so 1 and 0 are how LlamaIndex asks for True and False."""
    return values + [bool(value) for value in values if value in (0, 1)]


def _contains(key: str, value: Any) -> Where:
    """Python's `in`: an element of a list, or a part of a text."""
    element = {key: {"$contains": value}}
    return {"$or": [element, {key: {"$substring": value}}]} if isinstance(value, str) else element
