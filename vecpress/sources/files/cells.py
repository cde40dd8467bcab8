"""Single values, as files spell them: vectors, numbers in text, and metadata that JSON has no type for."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any
from uuid import UUID

import numpy as np
import orjson

from vecpress.arrays import Floats
from vecpress.sources.files.base import as_floats, unreadable_rows

_WRAPPER = re.compile(r"np\.float\d+|array|tensor|,\s*dtype=[\w.]+")  # what NumPy and torch print round the numbers
_BRACKETS = str.maketrans("[](){}\N{MINUS SIGN}", "      -")
_SPREADSHEET = str.maketrans(",\N{MINUS SIGN}", ".-")
_AS_THEY_ARE = frozenset({str, int, bool, type(None)})
INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
NUMBER = re.compile(r"\s*[-+\N{MINUS SIGN}]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?\s*")
FRACTION = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+([eE][-+]?[0-9]+)?|[eE][-+][0-9]+)?|NaN|nan")

# A column of text takes the first of these types that all of its cells have. "007" and "+44" have none.
TEXT_TYPES: dict[re.Pattern[str], Callable[[str], Any]] = {
    INTEGER: int,
    FRACTION: float,
    re.compile("true|false", re.IGNORECASE): lambda text: text.lower() == "true",
}
# Only in a file with semicolons. "1,234" could also be a thousand, and stays text.
DECIMAL_COMMA = re.compile(r"(?!-?[1-9][0-9]{0,2},[0-9]{3}$)-?(0|[1-9][0-9]{0,14})(,[0-9]+)?")


def typed(text: str) -> Any:
    return next((convert(text) for pattern, convert in TEXT_TYPES.items() if pattern.fullmatch(text)), text)


def parse_number(cell: Any) -> float | None:
    """The number in a cell, which may be text with a decimal comma. None if it holds anything else."""
    if isinstance(cell, str):
        return float(cell.translate(_SPREADSHEET)) if NUMBER.fullmatch(cell) else None
    return float(cell) if isinstance(cell, int | float | Decimal) and not isinstance(cell, bool) else None


def parse_vector(cell: Any) -> Floats | None:
    """The numbers in a list, or in text such as "[0.1, 0.2]" or "0.1 0.2". None if it holds anything else."""
    try:
        if isinstance(cell, str):
            numbers = _numbers_in(cell)
        elif isinstance(cell, list | np.ndarray) and not isinstance(cell[0], bool):
            numbers = cell
        else:
            return None
        vector = as_floats(numbers)
    except (ValueError, TypeError, IndexError, OverflowError):
        return None
    vector = vector[0] if vector.ndim == 2 and len(vector) == 1 else vector
    return vector if vector.ndim == 1 and len(vector) else None


def _numbers_in(text: str) -> Any:
    if text.startswith("["):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(text)
    text = _WRAPPER.sub("", text).translate(_BRACKETS).strip()
    if ";" in text or "|" in text:  # then a comma can only be a decimal mark
        return re.split("[;|]", text.replace(",", "."))
    return text.split("," if "," in text else None)


def usual_length(cells: Sequence[Any]) -> int | None:
    """The commonest length of the vectors in `cells`; None unless at least half of the filled cells are vectors."""
    filled = [cell for cell in cells if cell is not None]
    lengths = [len(vector) for vector in map(parse_vector, filled) if vector is not None]
    return Counter(lengths).most_common(1)[0][0] if lengths and 2 * len(lengths) >= len(filled) else None


def stack_vectors(cells: Sequence[Any], dim: int) -> Floats:
    """[n, dim], with NaN in the row of each cell that is not a vector of that length."""
    vectors = unreadable_rows(len(cells), dim)
    for row, vector in enumerate(map(parse_vector, cells)):
        if vector is not None and len(vector) == dim:
            vectors[row] = vector
    return vectors


def json_values(values: list[Any]) -> list[Any]:
    """`json_value` of each, which most columns do not need."""
    return values if _AS_THEY_ARE.issuperset(map(type, values)) else list(map(json_value, values))


def json_objects(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The same for the cells of rows."""
    cells = chain.from_iterable(map(dict.values, rows))
    return rows if _AS_THEY_ARE.issuperset(map(type, cells)) else list(map(json_value, rows))


def json_value(value: Any) -> Any:
    """`value` in JSON's types: dates in ISO 8601, and None for NaN. What has no faithful form is left as it is."""
    if isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if isinstance(value, dict):
        return {key: json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Decimal):
        return float(value) if Decimal(repr(float(value))) == value else str(value)
    return str(value) if isinstance(value, UUID) else value
