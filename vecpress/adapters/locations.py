"""Locations: one string that says where vectors live."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast
from urllib.parse import urlsplit

from vecpress.errors import InputError

Kind = Literal["faiss", "qdrant", "chroma", "file"]
_SCHEME = re.compile(r"(faiss|qdrant|chroma):(.*)", re.IGNORECASE | re.DOTALL)
_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)


@dataclass(frozen=True)
class Location:
    """A parsed location. Exactly one of `path` and `url` is set. It never holds a secret."""

    kind: Kind  # "file" is a plain path
    path: Path | None = None
    url: str | None = None
    name: str | None = None  # the collection, for Qdrant and Chroma

    def __str__(self) -> str:
        scheme = "" if self.kind == "file" else f"{self.kind}:"
        return f"{scheme}{self.url or self.path}" + (f"#{self.name}" if self.name else "")


def parse_location(location: str | os.PathLike[str] | Location) -> Location:
    """Read `faiss:PATH`, `qdrant:DIR#name`, `qdrant:URL#name`, the same for `chroma:`, or a plain path."""
    if isinstance(location, Location):
        return location
    if isinstance(location, os.PathLike):
        return Location("file", _path(os.fspath(location)))
    if not isinstance(location, str):
        raise InputError(f"a location must be a string or a path, not {type(location).__name__}")
    found = _SCHEME.fullmatch(location)
    if not found:
        return Location("file", _path(location))
    kind, rest = cast(Kind, found[1].lower()), found[2]
    if kind == "faiss":
        return Location(kind, _path(rest))
    place, mark, name = rest.rpartition("#")
    if not mark or not name or not name.isprintable():
        raise InputError(f"a {kind} location ends in its collection's name: {kind}:DIR#name or {kind}:URL#name")
    if _URL.match(place):
        return Location(kind, url=_url(place), name=name)
    return Location(kind, _path(place), name=name)


def _path(text: str) -> Path:
    if _URL.match(text) or text.startswith("//"):
        raise InputError("only Qdrant and Chroma are reached by URL, as in qdrant:http://host:6333#name")
    if not text or "\0" in text:
        raise InputError("the location needs a path, as in faiss:./store")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def _url(text: str) -> str:
    """The messages never repeat the URL, which may hold a secret."""
    if "@" in text or "?" in text or "#" in text:
        raise InputError(
            "a location's URL cannot hold a user, a password or a query; API keys come from the environment"
        )
    try:
        parts = urlsplit(text)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and text.isprintable()
    except ValueError:
        usable = False
    if not usable:
        raise InputError("a server's URL must look like http://host:port or https://host:port")
    return text.rstrip("/")
