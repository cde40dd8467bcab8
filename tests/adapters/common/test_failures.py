import json
import traceback
from urllib.parse import quote

import pytest

from vecpress.adapters.common.failures import Failures
from vecpress.adapters.common.servers import MAX_ATTEMPTS, retry_while_busy
from vecpress.errors import StorageError

KEY = "sk-SECRET\"a'b\\c/é"


def failure(failures, message):
    def innermost():
        raise KeyError(message)

    with pytest.raises(StorageError) as caught, failures.during("read"):
        innermost()
    return "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("spell", [str, json.dumps, lambda key: quote(key, safe="")])
def test_a_secret_is_hidden_however_it_is_escaped_and_the_traceback_stays(spell):
    printed = failure(Failures("here", [f"Bearer {KEY}"]), f"bad key {spell(KEY)}")
    assert "SECRET" not in printed
    assert "in innermost" in printed


def test_without_secrets_the_cause_is_chained():
    assert "KeyError: 'ours'" in failure(Failures("here"), "ours")


@pytest.mark.parametrize(("error", "attempts"), [(BlockingIOError, MAX_ATTEMPTS), (ValueError, 1)])
def test_only_a_busy_server_is_asked_again_and_not_for_ever(error, attempts):
    calls = []

    def call():
        calls.append(1)
        raise error

    with pytest.raises(error):
        retry_while_busy(call, lambda error: 1e-6 if isinstance(error, BlockingIOError) else None)
    assert len(calls) == attempts
