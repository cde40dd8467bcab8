"""Imports of optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from vecpress.errors import MissingExtraError


@contextmanager
def requires_extra(extra: str) -> Iterator[None]:
    """Wrap the imports that `extra` provides, so that a missing one names its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'{error.name} is not installed: run pip install ".[{extra}]" in the vecpress checkout'
        ) from error
