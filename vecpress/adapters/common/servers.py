"""How long a server is waited for, and what is done when it is too busy."""

import logging
from collections.abc import Callable
from typing import TypeVar

import tenacity

from vecpress.errors import InputError

DEFAULT_TIMEOUT = 60.0  # seconds without a byte from the server
MAX_ATTEMPTS, MAX_BUSY_SECONDS = 12, 120
_BACKOFF = tenacity.wait_random_exponential(multiplier=0.25, max=20)
_logger = logging.getLogger(__name__)

Result = TypeVar("Result")


def checked_timeout(timeout: float) -> float:
    """The option `timeout`, in seconds."""
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not 0 < timeout < float("inf"):
        raise InputError(f"timeout must be a positive number of seconds; got {timeout!r}")
    return float(timeout)


def retry_while_busy(call: Callable[[], Result], retry_after: Callable[[BaseException], float | None]) -> Result:
    """`call()`, repeated while the server refuses it for its rate limit.

    Args:
        call: One request.
        retry_after: For an error of that kind, the seconds that the server asks for, or 0 if it does not say. None for
            any other error.
    """

    def wait(state: tenacity.RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        seconds = (error and retry_after(error)) or _BACKOFF(state)
        _logger.info("the server is busy, and is asked again in %.1f s", seconds)
        return seconds

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: retry_after(error) is not None),
        wait=wait,
        stop=tenacity.stop_after_attempt(MAX_ATTEMPTS) | tenacity.stop_before_delay(MAX_BUSY_SECONDS),
        reraise=True,
    )(call)
