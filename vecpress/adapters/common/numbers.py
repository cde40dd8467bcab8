"""Numbers in databases that hold them only nearly.

Qdrant and Chroma both parse JSON in a way that changes the last bit of some floats, and may cut the fraction off a
filter's bound to compare it with an integer. So a number at risk also gets an exact copy, and bounds get some slack.
"""

import math

SMALLEST, LARGEST = 1e-300, 1e300
SLACK = 1e-12  # relative; far more than the databases' error
WHOLE_LIMIT = 2**40  # below this, a whole number is more than `SLACK` away from the next
INT64 = range(-(2**63), 2**63)

Number = int | float


def survives(number: Number) -> bool:
    """Whether a database gives `number` back unchanged."""
    if isinstance(number, int):
        return number in INT64
    text = repr(number)
    return len(text) <= 16 and "e" not in text and text != "-0.0"


def stand_in(number: Number) -> float:
    """What the database holds for a number that may not survive. No error can move it past a whole number."""
    size = min(max(float(abs(number)), SMALLEST), LARGEST) if number else 0.0
    whole = round(size)
    if whole < WHOLE_LIMIT and 0 < abs(size - whole) < whole * SLACK / 10:
        size = whole + math.copysign(whole * SLACK / 10, size - whole)
    return math.copysign(size, number)


def is_small_whole(number: Number) -> bool:
    """Whether the databases compare every stored number with this one correctly."""
    return abs(number) < WHOLE_LIMIT and number == int(number)


def number_range(operator: str, bound: Number, sure: bool) -> dict[str, Number] | None:
    """A comparison as {"gte": low, ...}: a range that holds all that pass it or, if `sure`, only those that do.

    None if there is no useful one. A wider range is inclusive and a narrower one strict, so that each remains so
    when its bounds lose their fractions.
    """
    sides = ("gte", "lte") if operator == "eq" else (operator,)
    if is_small_whole(bound):
        return dict.fromkeys(sides, int(bound))
    if abs(bound) > LARGEST / 10 or (sure and operator == "eq"):
        return None
    inward = max(abs(bound) * SLACK, SMALLEST * 10) * (1 if sure else -1)
    return {side[:2] + ("" if sure else "e"): bound + (inward if side[0] == "g" else -inward) for side in sides}
