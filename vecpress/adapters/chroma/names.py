"""The names of the collections that vecpress keeps beside a store's own."""

import re
import uuid
from collections.abc import Iterable

import xxhash

_BOOKKEEPING = re.compile(r"vecpress-((codec|lock|draft|retired)-[0-9a-f]{32}|probe-[0-9a-f]{16}|[0-9a-f]{32})(-.*)?")
_RETIRED = re.compile(r"vecpress-retired-[0-9a-f]{32}-(.{1,399})")
_OWNED = re.compile(r"vecpress-([0-9a-f]{32})(-.*)?")


def is_bookkeeping(name: str) -> bool:
    """Whether a collection of that name is vecpress's own, and no store."""
    return _BOOKKEEPING.fullmatch(name) is not None


def companion_name(collection_id: uuid.UUID | str) -> str:
    """Of the collection that holds a store's manifest. All else that it owns has this and a dash as a prefix."""
    return f"vecpress-{uuid.UUID(str(collection_id)).hex}"


def owner_of(name: str) -> uuid.UUID | None:
    """The id of the collection to which one of that name belongs."""
    return uuid.UUID(found[1]) if (found := _OWNED.fullmatch(name)) else None


def key_of(name: str) -> str:
    return xxhash.xxh3_128_hexdigest(name.encode())


def draft_name(name: str) -> str:
    """Of a collection while it is being made."""
    return _beside(name, "draft")


def retired_name(name: str) -> str:
    """Of a collection while its copy takes its name."""
    return _beside(name, "retired")


def listed(names: Iterable[str]) -> list[str]:
    """The collections' names without the bookkeeping. A store that has been left retired counts under its own."""
    own = {found[1] if (found := _RETIRED.fullmatch(name)) else name for name in names}
    return sorted(name for name in own if not is_bookkeeping(name))


def _beside(name: str, role: str) -> str:
    return f"{name}-{role}" if owner_of(name) else f"vecpress-{role}-{key_of(name)}-{name[:400].rstrip('._-')}"
