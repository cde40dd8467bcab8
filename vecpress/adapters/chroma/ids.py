"""How a record's id is spelled in Chroma."""

import re

from vecpress.records import Id


class Ids:
    """Chroma's ids are text, and 7 must differ from "7". One kind is written as it is, and the other gets a mark."""

    _NUMERAL = re.compile(r"#*(0|-?[1-9][0-9]{0,19})")

    def __init__(self, integer_marks: int = 1) -> None:
        """`integer_marks` is how many # stand before an integer. Text that could pass for one gets one more."""
        self._integer_marks = integer_marks

    def to_text(self, id: Id) -> str:
        if isinstance(id, int):
            return f"{'#' * self._integer_marks}{id}"
        return f"#{id}" if self._marks(id) >= self._integer_marks else id

    def from_text(self, text: str) -> Id:
        if self._integer_marks and not text.startswith("#"):
            return text
        marks = self._marks(text)
        if marks == self._integer_marks:
            return int(text[marks:])
        return text[1:] if marks > self._integer_marks else text

    def _marks(self, text: str) -> int:
        """How many marks stand before a numeral; -1 for other text."""
        found = self._NUMERAL.fullmatch(text)
        return found.start(1) if found else -1


class TextIds(Ids):
    """The ids of an ordinary collection, which are all text."""

    def to_text(self, id: Id) -> str:
        return id if isinstance(id, str) else f"\0{id}"

    def from_text(self, text: str) -> Id:
        return text


# By their names in a layout. In "numerals", the id "7" stands for 7.
SPELLINGS = {"marked": Ids(1), "numerals": Ids(0), "text": TextIds()}
