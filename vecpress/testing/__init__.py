"""Conformance suites for the authors of adapters, to be run with pytest. docs/extending.md shows how."""

from vecpress.extras import requires_extra

with requires_extra("testing"):
    import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{name}" for name in ("model", "stores", "vectors", "fitting")))

from vecpress.testing.stores import RecordSuite, StoreSuite  # noqa: E402

__all__ = ["RecordSuite", "StoreSuite"]
