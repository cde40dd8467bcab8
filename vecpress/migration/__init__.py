"""Copying an index into another store or file, and proving that nothing was lost."""

from vecpress.migration.migration import migrate, read_codec
from vecpress.migration.reports import MigrationReport, Verification
from vecpress.migration.sources import open_source, read_vectors
from vecpress.migration.verification import verify

__all__ = ["MigrationReport", "Verification", "migrate", "open_source", "read_codec", "read_vectors", "verify"]
