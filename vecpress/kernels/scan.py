"""The scan: sixteen rows at a time, by looking up half-bytes in small tables made from the query.

It gives each row an upper bound on its score: an estimate from the head, which is the first columns, plus a margin
of so many standard deviations of that estimate's error.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Bytes, Floats
from vecpress.kernels.blocks import LINE, SPAN, TILE_BYTES
from vecpress.kernels.jit import inlined, step
from vecpress.kernels.planes import BINARY_DIGITS, GROUP, TERNARY_DIGITS
from vecpress.kernels.simd import (
    Lanes,
    convert,
    largest,
    load,
    lower,
    maximum,
    minimum,
    multiply_add,
    smallest,
    splat,
    store,
    total,
    upper,
)
from vecpress.kernels.targets import column_sums, lookup

# For each table of a byte [tables, 4 digits, 16 entries], what each digit is at each entry. Binary tables start at
# digits 0 and 4 of a group. The first ternary one has two digits, and the others share the 27 values of the last three:
# the second reads them up to 15, and the third adds what lies beyond.
BINARY_PATTERNS = np.ascontiguousarray([BINARY_DIGITS[:16, :4].T] * 2)
TERNARY_PATTERNS = np.zeros((3, 4, 16), np.float32)
TERNARY_PATTERNS[0, :2, :9] = TERNARY_DIGITS[:9, :2].T
TERNARY_PATTERNS[1, :3] = TERNARY_DIGITS[:16, :3].T
TERNARY_PATTERNS[2, :3, :12] = (TERNARY_DIGITS[15:27, :3] - TERNARY_DIGITS[15, :3]).T
# Added before entries are cut to whole numbers, so that equal tables do not round alike. Each 16 average a half.
DITHER = ((np.arange(3 * SPAN) * 7 % 16 + 0.5) / 16).astype(np.float32)


class Head(NamedTuple):
    """How the first columns estimate a score."""

    groups: NDArray[np.uint32]  # [head columns], the group of each
    factors: Floats  # [head columns], the weight of its digits in the best linear estimate of the group's coordinates
    shares: Floats  # [2, groups], the variance of a group's unstretched coordinates that the head holds, and the rest
    stretch: Floats  # [width]
    patterns: Floats


@step
def make_tables(weights: Floats, head: Head, margin: float, exact: Floats, tables: Bytes, scales: Floats) -> None:
    """Fill `tables` [spans, tables, TILE_BYTES] and `scales` [spans + 2] for a query's `weights`.

    After the spans' scales come the sum's starting value, and the margin in it. `exact` is scratch for one span.
    """
    seen = unseen = energy = captured = peaks = splat(np.float32(0), GROUP)
    for at in range(0, len(head.stretch), GROUP):
        stretched = load(weights, at, GROUP) * load(head.stretch, at, GROUP)
        peaks = maximum(peaks, maximum(stretched, stretched * -1))
    unit = max(largest(peaks), np.float32(1e-37))  # in which squares neither overflow nor vanish
    for group in range(head.shares.shape[1]):
        held, missed = head.shares[0, group], head.shares[1, group]
        plain = load(weights, group * GROUP, GROUP)
        stretched = plain * load(head.stretch, group * GROUP, GROUP) * (np.float32(1) / unit)
        squares = stretched * stretched
        seen, unseen = seen + squares * held, unseen + squares * missed
        energy, captured = energy + plain * plain, captured + plain * plain * (held / (held + missed))
    # A neighbour resembles the query in the planes that are not read as well, so the head's part is scaled up.
    gain = min(total(energy) / max(total(captured), np.float32(1e-37)), np.float32(8))
    gain = max(gain, np.float32(1))
    variance = (np.float64(total(seen)) * (gain - 1) ** 2 + total(unseen)) * np.float64(unit) ** 2

    kinds, spans = len(head.patterns), len(tables)
    start = 0.0
    for span in range(spans):
        widest = np.float32(1e-35)
        for lane in range(4):  # a byte lane adds up every fourth column of a span, and must not overflow
            reach = np.float32(0)
            for column in range(lane, SPAN, 4):
                index = min(span * SPAN + column, len(head.groups) - 1)
                factor = head.factors[index] * gain if index == span * SPAN + column else np.float32(0)
                for kind in range(kinds):
                    table, first = splat(np.float32(0), 16), head.groups[index] * GROUP + min(kind, 1) * (8 - 2 * kinds)
                    for digit in range(4):
                        pattern = load(head.patterns, (kind * 4 + digit) * 16, 16)
                        position = np.uint64(first + digit)
                        table = multiply_add(pattern, weights[position] * head.stretch[position], table)
                    table *= factor
                    most = largest(table)
                    least = -most if kinds == 2 else smallest(table)
                    store(exact, (kind * SPAN + column) * 16, table - least)
                    reach, start = reach + (most - least), start + least
            widest = max(widest, reach)
        scale = scales[span] = widest / np.float32(255 - 4 * kinds)
        for index in range(kinds * SPAN):
            entries = multiply_add(load(exact, index * 16, 16), np.float32(1) / scale, DITHER[index])
            store(tables[span], index * 16, convert(convert(entries, np.int32), np.uint8))
        variance += np.float64(scale) ** 2 * kinds * SPAN / 12
    scales[spans + 1] = margin * np.sqrt(variance)
    scales[spans] = start + scales[spans + 1]


@inlined
def _sum_line(planes: Lanes, tables: Bytes, at: int) -> Lanes:
    if tables.shape[1] == 2 * TILE_BYTES:
        low = lookup(load(tables, at, LINE), planes & 15)
        return low + lookup(load(tables, at + TILE_BYTES, LINE), planes >> 4)
    ninths = planes // 9
    capped = minimum(ninths, 15)
    sums = lookup(load(tables, at, LINE), planes - ninths * 9)
    sums += lookup(load(tables, at + TILE_BYTES, LINE), capped)
    return sums + lookup(load(tables, at + 2 * TILE_BYTES, LINE), ninths - capped)


@inlined
def sum_tile(tile: Lanes, tables: Bytes, span: int) -> Lanes:
    """The sums [BLOCK] of the table entries for a tile."""
    at, front, back = span * tables.shape[1], lower(tile), upper(tile)
    sums = _sum_line(lower(front), tables, at) + _sum_line(upper(front), tables, at + LINE)
    sums += _sum_line(lower(back), tables, at + 2 * LINE) + _sum_line(upper(back), tables, at + 3 * LINE)
    return convert(column_sums(sums), np.float32)
