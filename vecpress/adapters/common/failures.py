"""A client's exceptions as `StorageError`s that say what was written and hold no secret."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import TracebackType
from urllib.parse import quote

from vecpress.errors import StorageError, VecpressError

MAX_CAUSE_LENGTH = 400
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@")


class Failures:
    """Reports the failures of one collection."""

    def __init__(self, location: str, secrets: Iterable[str | None] = ()) -> None:
        self.location = location
        # Word by word, so that "Bearer KEY", and a key quoted with its stray newline, are covered too.
        words = {word for secret in secrets for word in (secret or "").split()}
        self._secrets = sorted({form for word in words for form in _spellings(word)}, key=len, reverse=True)

    def during(self, action: str, outcome: str = "") -> "_During":
        """Wrap calls to the client, and never a callback of the caller's."""
        return _During(self, action, outcome)

    def in_batches(self, action: str, batches: Sequence[slice], send: Callable[[slice], None]) -> None:
        """Call `send` on each of the consecutive `batches` of records."""
        for batch in batches:
            outcome = (
                f" Of {batches[-1].stop:,} records, the first {batch.start:,} are done, the next"
                f" {batch.stop - batch.start:,} may be, and the rest are not. Repeating the call is safe."
            )
            with self.during(action, outcome):
                send(batch)

    def cause(self, error: BaseException) -> str:
        # Qdrant's errors cut the server's reply short, which could leave half a secret.
        reply = getattr(error, "content", None)
        text = reply.decode(errors="replace") if reply and isinstance(reply, bytes) else str(error)
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return " ".join(_URL_SECRETS.sub("", text).split())[:MAX_CAUSE_LENGTH].rstrip(".") or type(error).__name__

    def may_chain(self, error: BaseException) -> bool:
        """Whether a traceback may print the client's own messages, in which nothing is hidden."""
        return not self._secrets and not _URL_SECRETS.search(str(error))


def _spellings(secret: str) -> set[str]:
    """A secret as it is, and as JSON, Python's `repr` and a URL escape it, also one inside another."""
    forms = {secret, quote(secret, safe="")}
    for _ in range(2):
        forms |= {escaped for form in forms for escaped in (json.dumps(form)[1:-1], repr(form)[1:-1])}
    return forms | {repr(secret.encode(errors="replace"))[2:-1]}


@dataclass(slots=True)
class _During:
    failures: Failures
    action: str
    outcome: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        """Clients raise bare `Exception`s, and a panic in Rust is not even that."""
        if error is None or isinstance(error, VecpressError):
            return
        if isinstance(error, Exception) or type(error).__name__ == "PanicException":
            message = f"cannot {self.action} {self.failures.location}: {self.failures.cause(error)}.{self.outcome}"
            if self.failures.may_chain(error):
                raise StorageError(message) from error
            raise StorageError(message).with_traceback(traceback) from None
