"""The files of Haystack's `FAISSDocumentStore.save`: NAME.faiss, and NAME.json with the documents."""

import base64
from pathlib import Path
from typing import Any

from vecpress.records import Content
from vecpress.sources.files.base import ATTACHMENTS
from vecpress.sources.files.cells import json_value
from vecpress.sources.files.documents import IndexWithDocuments
from vecpress.sources.files.labelled import NO_VECTOR

ATTACHED = ("blob", "sparse_embedding", "multivector_embedding")
FIELDS = ("id", "content", "meta", "score", "embedding", *ATTACHED)  # any other key is metadata


class HaystackFolder(IndexWithDocuments):
    """Documents without an embedding are records without a vector."""

    kind, framework, suffix, unlabelled = "a Haystack FAISS store", "haystack", ".json", NO_VECTOR

    def _load(self, documents: Path) -> tuple[dict[int, Any], dict[Any, Content]]:
        saved = self._parse_json(documents.read_bytes())
        ids = {int(label): id for label, id in saved["id_map"].items()}
        return ids, {document["id"]: _content(document) for document in saved["documents"]}


def _content(document: dict[str, Any]) -> Content:
    metadata = {key: value for key, value in document.items() if key not in FIELDS} | (document.get("meta") or {})
    attachments = {key: document[key] for key in ATTACHED if document.get(key)}
    if blob := attachments.get("blob"):
        attachments["blob"] = blob | {"data": base64.b64encode(bytes(blob["data"])).decode()}
    return (
        document["id"],
        document["content"],
        json_value(metadata | ({ATTACHMENTS: attachments} if attachments else {})),
    )
