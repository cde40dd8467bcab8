"""Where a store's description is kept.

Chroma reads a collection's metadata again for every call, at over a millisecond a megabyte. So a fitted state goes
into the metadata of companion collections, which hold no records and are read only on opening.
"""

import base64
from dataclasses import replace
from typing import Any

from vecpress import blobs
from vecpress.adapters.chroma.connect import ClientAPI, NotFoundError
from vecpress.adapters.common.batches import by_count
from vecpress.adapters.common.note import NOTE_KEY, STATE_PART_LENGTH, Note
from vecpress.errors import FormatError

STATE_KEY = "vecpress_state"
MAX_INLINE_LENGTH = 8192


def save_state(client: ClientAPI, state: bytes, note: Note) -> dict[str, Any]:
    """Returns the store's own metadata. Companions are named by their contents, so writers can race."""
    text = base64.b64encode(state).decode()
    if len(text) <= MAX_INLINE_LENGTH:
        return {NOTE_KEY: note.to_text(), STATE_KEY: text}
    parts = by_count(len(text), STATE_PART_LENGTH)
    for number, part in enumerate(parts):
        get_or_create(client, _companion(note.digest, number), metadata={STATE_KEY: text[part]})
    return {NOTE_KEY: replace(note, companions=len(parts)).to_text()}


def load_state(client: ClientAPI, metadata: dict[str, Any], note: Note) -> bytes:
    with blobs.malformed("collection note"):
        texts = [metadata.get(STATE_KEY, "")]
        for number in range(note.companions):
            name = _companion(note.digest, number)
            try:
                texts.append(client.get_collection(name, embedding_function=None).metadata[STATE_KEY])
            except NotFoundError:
                raise FormatError(
                    f"the collection {name}, which holds this store's codec, is gone; restore it"
                ) from None
        return base64.b64decode("".join(texts))


def get_or_create(client: ClientAPI, name: str, **settings: Any) -> None:
    """Chroma's own call can fail when another process creates the collection at the same moment."""
    try:
        client.get_or_create_collection(name, embedding_function=None, **settings)
    except Exception as error:
        if "already exists" not in str(error):
            raise


def _companion(digest: str, number: int) -> str:
    return f"vecpress-codec-{digest}-{number}"
