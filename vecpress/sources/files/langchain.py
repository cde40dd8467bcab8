"""A folder from LangChain's `FAISS.save_local`: NAME.faiss, and NAME.pkl with the documents."""

import re
from pathlib import Path
from typing import Any

from vecpress.errors import FormatError
from vecpress.records import Content, Id
from vecpress.sources.files.base import MENDED
from vecpress.sources.files.documents import IndexWithDocuments
from vecpress.sources.files.labelled import NO_LABEL
from vecpress.sources.files.pickles import Inert, load_inert, plain_value

_SURROGATE = re.compile("[\ud800-\udfff]")


class LangChainFolder(IndexWithDocuments):
    """Every document had a vector, so one without a label cannot be read."""

    kind, framework, suffix, unlabelled = "a LangChain FAISS folder", "langchain", ".pkl", NO_LABEL
    may_normalize = True  # `normalize_L2` is not saved

    def _load(self, documents: Path) -> tuple[dict[int, Any], dict[Any, Content]]:
        with documents.open("rb") as file:
            match load_inert(file):
                case Inert(fields={"_dict": dict(by_id)}), dict(labels):
                    ids = {int(label): self._plain(id) for label, id in labels.items()}
                    return ids, {id: self._content(id, it) for id, it in self._plain(by_id).items()}
        raise FormatError(
            f"{documents} is not what FAISS.save_local writes: an InMemoryDocstore, and the id of each vector. "
            "To read the index's vectors alone, move it away"
        )

    def _content(self, id: Id, document: Any) -> Content:
        if not isinstance(document, Inert) or "page_content" not in document.fields:
            raise FormatError(f"the id {id!r} of {self.location} holds a {type(document).__name__}, not a Document")
        return id, self._plain(document.fields["page_content"]), self._plain(document.fields.get("metadata") or {})

    def _plain(self, value: Any) -> Any:
        return self._mended(plain_value(value))

    def _mended(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._mended(plain_value(key)): self._mended(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._mended, value))
        if isinstance(value, str) and not value.isascii() and _SURROGATE.search(value):
            self._note(MENDED)
            return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return value
