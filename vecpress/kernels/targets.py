"""The vector operations whose instructions depend on the target, with a body for each kind of processor.

Every body gives the same integers.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from vecpress.kernels.processors import HOST, LEVEL
from vecpress.kernels.simd import INT32, Vector, call, joined, pick, primitive

INT8, INT16 = ir.IntType(8), ir.IntType(16)

CONVERTS_HALVES = "+f16c" in HOST.features or LEVEL.startswith("neon")
REGISTER_BYTES = {"avx512-vnni": 64, "avx2": 32}.get(LEVEL, 16)


def _by_register(builder: Any, body: Callable[..., Any], *vectors: Any) -> Any:
    """Apply `body` to each register's worth of `vectors`, which have one size in bytes, and join the results."""
    if vectors[0].type.count * vectors[0].type.element.width // 8 <= REGISTER_BYTES:
        return body(*vectors)
    halves = []
    for side in (0, 1):
        lanes = [range(side * v.type.count // 2, (side + 1) * v.type.count // 2) for v in vectors]
        parts = [pick(builder, vector, vector, half) for vector, half in zip(vectors, lanes, strict=True)]
        halves.append(_by_register(builder, body, *parts))
    return joined(builder, *halves)


def _portable_dot(builder: Any, sums: Any, left: Any, right: Any) -> Any:
    count = left.type.count
    products = builder.mul(*(builder.sext(vector, ir.VectorType(INT32, count)) for vector in (left, right)))
    terms = count // sums.type.count
    for term in range(terms):
        sums = builder.add(sums, pick(builder, products, products, range(term, count, terms)))
    return sums


@primitive(lambda tables, indices: tables)
def lookup(context: Any, builder: Any, signature: Any, tables: Any, indices: Any) -> Any:
    """Each 16 bytes of `indices`, all below 16, looked up in the 16 bytes of `tables` at the same place."""

    def body(table: Any, index: Any) -> Any:
        if LEVEL == "portable":
            found = table
            for lane in map(INT32, range(16)):
                entry = builder.extract_element(table, builder.extract_element(index, lane))
                found = builder.insert_element(found, entry, lane)
            return found
        names = {"avx512-vnni": "llvm.x86.avx512.pshuf.b.512", "avx2": "llvm.x86.avx2.pshuf.b"}
        return call(builder, names.get(LEVEL, "llvm.aarch64.neon.tbl1.v16i8"), table.type, table, index)

    return _by_register(builder, body, tables, indices)


@primitive(lambda sums, left, right: sums)
def dot(context: Any, builder: Any, signature: Any, *vectors: Any) -> Any:
    """To each int32 lane of `sums`, add the products of the four bytes or two int16 at its place in `left` and `right`.

    Bytes of `left` must lie in 0 to 127, where they are signed and unsigned alike and no instruction saturates.
    """

    def of_bytes(sums: Any, left: Any, right: Any) -> Any:
        if LEVEL == "avx512-vnni":
            return _vnni(builder, "vpdpbusd", sums, left, right)
        if LEVEL == "avx2":
            pairs = call(builder, "llvm.x86.avx2.pmadd.ub.sw", ir.VectorType(INT16, 16), left, right)
            return of_words(sums, pairs, pairs.type([1] * 16))
        if LEVEL == "neon-dot":
            return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, left, right)
        return _portable_dot(builder, sums, left, right)

    def of_words(sums: Any, left: Any, right: Any) -> Any:
        if LEVEL == "avx512-vnni":
            return _vnni(builder, "vpdpwssd", sums, left, right)
        if LEVEL == "avx2":
            return builder.add(sums, call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, left, right))
        return _portable_dot(builder, sums, left, right)

    sums, left, right = vectors
    return _by_register(
        builder, of_bytes if left.type.element == INT8 else of_words, sums, left, builder.bitcast(right, left.type)
    )


@primitive(lambda rows: Vector(types.int32, 16))
def column_sums(context: Any, builder: Any, signature: Any, rows: Any) -> Any:
    """Of four rows of 16 unsigned bytes."""
    sums = ir.VectorType(INT32, 16)
    if LEVEL == "avx512-vnni":
        columns = pick(builder, rows, rows, [lane % 4 * 16 + lane // 4 for lane in range(64)])
        return _vnni(builder, "vpdpbusd", sums(None), columns, rows.type([1] * 64))
    wide = builder.zext(rows, ir.VectorType(INT16, 64))
    for half in (32, 16):
        wide = builder.add(*(pick(builder, wide, wide, range(start, start + half)) for start in (0, half)))
    return builder.zext(wide, sums)


@primitive(lambda square: square)
def transposed(context: Any, builder: Any, signature: Any, square: Any) -> Any:
    """Of 16 by 16 bytes. Each stage rotates five bits of a byte's place, which costs one instruction a register."""
    size = REGISTER_BYTES
    parts = [pick(builder, square, square, range(start, start + size)) for start in range(0, 256, size)]
    for bit in (7, 6, 5, 4):
        places = [at & 0xF0 & ~(1 << bit) | (at & 1) << bit | (at >> bit & 1) << 3 | at >> 1 & 7 for at in range(256)]
        former, parts = parts, []
        for start in range(0, 256, size):
            wanted = places[start : start + size]
            first, second = min(wanted) // size, max(wanted) // size
            lanes = [place % size + size * (place // size != first) for place in wanted]
            parts.append(pick(builder, former[first], former[second], lanes))
    while len(parts) > 1:
        parts = [joined(builder, *pair) for pair in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


@primitive(lambda halves: Vector(types.float32, halves.lanes))
def from_halves(context: Any, builder: Any, signature: Any, halves: Any) -> Any:
    """The floats whose float16 bits are in the lanes. Only where CONVERTS_HALVES."""
    as_halves = builder.bitcast(halves, ir.VectorType(ir.HalfType(), halves.type.count))
    return builder.fpext(as_halves, context.get_value_type(signature.return_type))


def _vnni(builder: Any, name: str, sums: Any, *factors: Any) -> Any:
    # Older LLVMs take the factors as int32 lanes, and newer ones upgrade that form.
    return call(
        builder, f"llvm.x86.avx512.{name}.512", sums.type, sums, *(builder.bitcast(f, sums.type) for f in factors)
    )
