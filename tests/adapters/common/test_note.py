import pytest

from vecpress.adapters.common.note import Note, digest_of
from vecpress.errors import FormatError


def test_a_newer_format_is_refused_by_name():
    with pytest.raises(FormatError, match="format 2"):
        Note.from_text(Note("payload").to_text().replace('"format": 1', '"format": 2'))


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"format": "1"}', '{"format": 1, "other": 0}', 7])
def test_a_damaged_note_is_refused(text):
    with pytest.raises(FormatError):
        Note.from_text(text)


def test_the_state_must_match_its_checksum():
    with pytest.raises(FormatError, match="checksum"):
        Note("payload", digest_of(b"one")).description(b"other")
