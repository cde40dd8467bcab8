"""Copying an index into another store or file, keeping the copy current, and proving that nothing was lost."""

from vecpress.migration.migration import migrate, read_codec
from vecpress.migration.reports import DatabaseReport, MigrationReport, Verification
from vecpress.migration.sources import SourceOptions, open_source, read_vectors
from vecpress.migration.verification import verify

__all__ = [
    "DatabaseReport",
    "MigrationReport",
    "SourceOptions",
    "Verification",
    "migrate",
    "open_source",
    "read_codec",
    "read_vectors",
    "verify",
]
