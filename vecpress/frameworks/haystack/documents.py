"""Haystack's documents as records. A blob or further embedding travels in the metadata, under one reserved key."""

from base64 import b64decode, b64encode
from typing import Any

from haystack.dataclasses import ByteStream, Document, SparseEmbedding

from vecpress.frameworks.shell import as_json
from vecpress.records import Hit, Record
from vecpress.sources.files.base import ATTACHMENTS

MULTIVECTOR = "multivector_embedding"  # a field that early releases of Haystack 3 lack


def document_metadata(document: Document) -> Any:
    """The record's metadata, in JSON's types."""
    attachments: dict[str, Any] = {}
    if (blob := document.blob) is not None:
        attachments["blob"] = {"data": b64encode(blob.data).decode(), "meta": blob.meta, "mime_type": blob.mime_type}
    if document.sparse_embedding is not None:
        attachments["sparse_embedding"] = document.sparse_embedding.to_dict()
    if (vectors := getattr(document, MULTIVECTOR, None)) is not None:
        attachments[MULTIVECTOR] = vectors
    return as_json(document.meta | {ATTACHMENTS: attachments} if attachments else document.meta)


def to_document(record: Hit | Record, score: float | None = None) -> Document:
    """The document that a record holds, with this `score`."""
    attachments = record.metadata.pop(ATTACHMENTS, {})
    blob, sparse = attachments.get("blob"), attachments.get("sparse_embedding")
    return Document(
        id=str(record.id),
        content=record.document,
        blob=blob and ByteStream(b64decode(blob["data"]), blob["meta"], blob["mime_type"]),
        meta=record.metadata,
        score=score,
        embedding=record.vector.tolist() if record.vector is not None else None,
        sparse_embedding=sparse and SparseEmbedding.from_dict(sparse),
        **({MULTIVECTOR: attachments[MULTIVECTOR]} if MULTIVECTOR in attachments else {}),
    )
