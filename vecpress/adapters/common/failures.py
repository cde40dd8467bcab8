"""A client's exceptions as `StorageError`s that say what was written and hold no secret."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from vecpress.errors import StorageError, VecpressError

MAX_CAUSE_LENGTH = 400
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@")


class Failures:
    """Reports the failures of one collection."""

    def __init__(self, location: str, secrets: Iterable[str | None] = ()) -> None:
        self.location = location
        # Word by word, so that "Bearer KEY", and a key quoted with its stray newline, are covered too.
        self._secrets = {word for secret in secrets for word in (secret or "").split()}

    def during(self, action: str, outcome: str = "") -> "_During":
        """Wrap calls to the client."""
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
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return " ".join(_URL_SECRETS.sub("", text).split())[:MAX_CAUSE_LENGTH].rstrip(".") or type(error).__name__


@dataclass(slots=True)
class _During:
    failures: Failures
    action: str
    outcome: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        """Clients raise bare `Exception`s, and a panic in Rust is not even that."""
        if error is None or isinstance(error, VecpressError):
            return
        if isinstance(error, Exception) or type(error).__name__ == "PanicException":
            # Not chained: a traceback would print the client's message with any secret still in it.
            cause = self.failures.cause(error)
            raise StorageError(f"cannot {self.action} {self.failures.location}: {cause}.{self.outcome}") from None
