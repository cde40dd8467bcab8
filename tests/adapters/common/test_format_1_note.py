import pytest

from vecpress.adapters.common.format_1_note import Note
from vecpress.errors import FormatError


def test_another_format_is_refused_by_name():
    with pytest.raises(FormatError, match="format 3"):
        Note.from_text('{"format": 3, "layout": "payload"}')


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"format": "1"}', '{"format": 1, "other": 0}', 7])
def test_a_damaged_note_is_refused(text):
    with pytest.raises(FormatError):
        Note.from_text(text)


def test_the_description_must_match_its_checksum():
    with pytest.raises(FormatError, match="checksum"):
        Note("payload", "0" * 32).converted(b"other")
