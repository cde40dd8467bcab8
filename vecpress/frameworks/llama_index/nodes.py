"""Nodes as records, in the layout of LlamaIndex's own database stores, so that a migrated index reads the same.

The node's metadata lies flat, for filters, beside the whole node as JSON. Ours leaves default values out of that JSON:
they would take more bytes than the vector's code.
"""

import orjson
from jiter import from_json
from llama_index.core.schema import BaseNode, ImageNode, IndexNode, MetadataMode, TextNode
from llama_index.core.vector_stores.utils import metadata_dict_to_node

from vecpress.records import Hit, Metadata, Record

CONTENT, KIND, SOURCE = "_node_content", "_node_type", "ref_doc_id"
LISTED_KINDS = [IndexNode.class_name(), ImageNode.class_name()]  # a VectorStoreIndex keeps its own list of these


def node_text(node: BaseNode) -> str:
    """The record's document."""
    return node.get_content(MetadataMode.NONE)


def node_metadata(node: BaseNode) -> Metadata:
    """The record's metadata."""
    fields = node.model_dump(mode="json", exclude_defaults=True, exclude={"embedding", "text", "text_resource"})
    fields.pop("class_name", None)
    source = dict.fromkeys((SOURCE, "doc_id", "document_id"), node.ref_doc_id or "None")
    content = orjson.dumps(fields)
    flat = orjson.loads(content).get("metadata", {})  # NaN has become None
    return {**source, **flat, SOURCE: source[SOURCE], CONTENT: content.decode(), KIND: node.class_name()}


def chunk_key(node: BaseNode) -> tuple[str, int, str, frozenset[str]] | None:
    """What is equal only for the same chunk of the same document. None for a node that no splitter made."""
    if node.ref_doc_id is None or (start := getattr(node, "start_char_idx", None)) is None:
        return None
    return node.ref_doc_id, start, node.get_content(MetadataMode.ALL), frozenset(node.relationships)


def to_node(record: Hit | Record) -> BaseNode:
    """The node that a record holds, or a plain text node if LlamaIndex did not write it."""
    metadata, text = record.metadata, record.document
    if CONTENT not in metadata:  # written by something other than LlamaIndex
        return TextNode(id_=str(record.id), text=text or "", metadata=metadata)
    if metadata.get(KIND) == "TextNode" and text:  # the common case, at half the cost
        fields = from_json(metadata[CONTENT].encode(), cache_mode="keys")  # not orjson: LlamaIndex writes NaN
        fields["text"] = text
        return TextNode(**fields)
    return metadata_dict_to_node(metadata, text or None)
