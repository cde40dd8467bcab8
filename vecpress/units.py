"""Sizes as people write them."""

import math
import re

from vecpress.errors import InputError

_PREFIXES = "kmgtp"
_SIZE = re.compile(r"\s*(\d{1,20}(?:\.\d+)?)\s*(?:([kmgtp])(i?))?b?\s*", re.IGNORECASE)


def format_bytes(count: float | None) -> str:
    """Such as "1.54 MB", in powers of 1,000."""
    if count is None:
        return "unknown"
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.2f} PB"


def parse_bytes(size: int | str) -> int:
    """The bytes in 5000, "500MB", "1.5 GB" or "2GiB"."""
    if not (found := _SIZE.fullmatch(str(size))):
        raise InputError(f"{size!r} is not a size such as 500MB or 2GB")
    number, prefix, binary = found.groups()
    power = _PREFIXES.index(prefix.lower()) + 1 if prefix else 0
    return round(float(number) * math.pow(1024 if binary else 1000, power))
