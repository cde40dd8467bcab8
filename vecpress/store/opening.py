"""From a location to a `Store`."""

from collections.abc import Mapping
from typing import Any, Unpack, cast

from vecpress.adapters.registry import Place, connect
from vecpress.store.settings import Options
from vecpress.store.store import Store


def open(
    location: Place | None = None, *, adapter_options: Mapping[str, Any] = {}, **options: Unpack[Options]
) -> Store:
    """Open the store at `location`, creating it if need be.

    Args:
        location: Such as `faiss:./store` or `SCHEME:FOLDER_OR_URL#name`. With None the store lives in memory.
        adapter_options: The database's own options, which its page in the manual lists. It refuses others.
        **options: Those of `Options`. The database's own may be passed here too, where no type checker minds.

    Returns:
        The store. Close it, or use it in a `with` block.

    Raises:
        InputError: An option cannot be used, or `create=False` and there is no store.
        MismatchError: The location holds plain vectors, an unfinished migration, or a store with other settings.
        FormatError: The store is damaged, or in a newer format.
        StorageError: The disk or the database failed.

    Examples:
        >>> import vecpress
        >>> with vecpress.open(metric="l2") as store:
        ...     store.upsert(["a", "b"], [[0.0, 1.0], [5.0, 5.0]], ["near", "far"])
        ...     store.search([0.0, 0.0], k=1)[0].document
        'near'
    """
    ours, theirs = split_options(options)
    return Store(connect(location, read_only=ours.get("read_only", False), **{**adapter_options, **theirs}), **ours)


def split_options(options: Mapping[str, Any]) -> tuple[Options, dict[str, Any]]:
    """The options that `Store` takes, and the others, which are its adapter's."""
    ours = {name: value for name, value in options.items() if name in Options.__annotations__}
    return cast(Options, ours), {name: value for name, value in options.items() if name not in ours}
