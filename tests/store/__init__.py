import pytest

pytest.register_assert_rewrite("tests.store.model", "tests.store.suite", "tests.store.vector_suite")
