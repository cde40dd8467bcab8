"""The words that every layer shares: records, hits, batches and filters."""

from vecpress.records.filters import Filter, Where, matches, parse_filter
from vecpress.records.types import Batch, Content, Hit, Id, Metadata, MigrationState, Record
from vecpress.records.validation import checked_contents, checked_ids, checked_value, checked_vectors, packed_floats

__all__ = [
    "Batch",
    "Content",
    "Filter",
    "Hit",
    "Id",
    "Metadata",
    "MigrationState",
    "Record",
    "Where",
    "checked_contents",
    "checked_ids",
    "checked_value",
    "checked_vectors",
    "matches",
    "packed_floats",
    "parse_filter",
]
