"""A client's exceptions as `StorageError`s that say what was written and hold no secret."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from vecpress.errors import StorageError, VecpressError

MAX_CAUSE_LENGTH = 400
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@")


class Failures:
    """Reports the failures of one collection."""

    def __init__(self, location: str, secrets: Iterable[str | None] = ()) -> None:
        self.location = location
        # Word by word, so that "Bearer KEY", and a key quoted with its stray newline, are covered too.
        self._secrets = {word for secret in secrets for word in (secret or "").split()}

    @contextmanager
    def during(self, action: str, outcome: str = "") -> Iterator[None]:
        """Wrap calls to the client. Clients raise bare `Exception`s, and a panic in Rust is not even that."""
        try:
            yield
        except BaseException as error:
            foreign = isinstance(error, Exception) or type(error).__name__ == "PanicException"
            if isinstance(error, VecpressError) or not foreign:
                raise
            # Not chained: a traceback would print the client's message with any secret still in it.
            raise StorageError(f"cannot {action} {self.location}: {self._cause(error)}.{outcome}") from None

    def in_batches(self, action: str, batches: Sequence[slice], send: Callable[[slice], None]) -> None:
        """Call `send` on each of the consecutive `batches` of records."""
        for batch in batches:
            outcome = (
                f" Of {batches[-1].stop:,} records, the first {batch.start:,} are done, the next"
                f" {batch.stop - batch.start:,} may be, and the rest are not. Repeating the call is safe."
            )
            with self.during(action, outcome):
                send(batch)

    def _cause(self, error: BaseException) -> str:
        # Qdrant's errors cut the server's reply short, which could leave half a secret.
        reply = getattr(error, "content", None)
        text = reply.decode(errors="replace") if reply and isinstance(reply, bytes) else str(error)
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return " ".join(_URL_SECRETS.sub("", text).split())[:MAX_CAUSE_LENGTH].rstrip(".") or type(error).__name__
