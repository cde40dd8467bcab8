"""A vector type for Numba, so that kernels spell out their vector instructions in plain Python.

Vectors have any power-of-two length: LLVM splits them into the target's registers. The arithmetic, bitwise and
comparison operators work lane by lane, and a number on the right stands for a vector of itself. Float operations
round the same way on every target. The operations that need a named instruction are in `targets`.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Lanes: TypeAlias = Any  # a vector value inside a kernel
INT32 = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def primitive(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Define an operation by `result(*types)`, its type, and a body `(context, builder, signature, *values)`."""

    def define(body: Callable[..., Any]) -> Callable[..., Any]:
        def typing(_: Any, *arguments: Any) -> Any:
            return result(*arguments)(types.StarArgTuple(arguments)), lowering

        def lowering(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            plain = signature.return_type(*signature.args[0])
            value = body(context, builder, plain, *cgutils.unpack_tuple(builder, packed[0]))
            return context.get_dummy_value() if value is None else value

        typing.__name__ = typing.__qualname__ = body.__name__
        return cast(Callable[..., Any], intrinsic(prefer_literal=True)(typing))

    return define


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call one of LLVM's intrinsic functions."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def pick(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    """The given lanes of two vectors laid end to end."""
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes)))


def joined(builder: Any, low: Any, high: Any) -> Any:
    return pick(builder, low, high, range(2 * low.type.count))


def _suffix(vector: Vector) -> str:
    return f"v{vector.lanes}{'f' if _is_float(vector) else 'i'}{vector.dtype.bitwidth}"


def _is_float(vector: Vector) -> bool:
    return isinstance(vector.dtype, types.Float)


def _by_kind(vector: Vector, choices: Sequence[Any]) -> Any:
    """The choice for float, signed or unsigned lanes."""
    return choices[0] if _is_float(vector) else choices[1] if getattr(vector.dtype, "signed", False) else choices[2]


def _spread(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    """`value` if it is a vector, or else a vector of it."""
    if isinstance(given, Vector):
        return value
    number = context.cast(builder, value, given, vector.dtype)
    first = builder.insert_element(context.get_value_type(vector)(ir.Undefined), number, INT32(0))
    return pick(builder, first, first, [0] * vector.lanes)


def _address(context: Any, builder: Any, signature: Any, array: Any, index: Any, vector: Vector | None) -> Any:
    """The address of element `index` of a C array, counted through all its axes."""
    view = context.make_array(signature.args[0])(context, builder, array)
    index = context.cast(builder, index, signature.args[1], types.intp)
    if vector is None:
        return builder.gep(view.data, [index])
    if context.enable_boundscheck:
        length = vector.lanes * vector.dtype.bitwidth // signature.args[0].dtype.bitwidth
        for end in (index, builder.add(index, index.type(length - 1))):
            cgutils.do_boundscheck(context, builder, end, view.nitems)
    return builder.bitcast(builder.gep(view.data, [index]), context.get_value_type(vector).as_pointer())


def _load(context: Any, builder: Any, signature: Any, array: Any, index: Any, count: Any) -> Any:
    return builder.load(_address(context, builder, signature, array, index, signature.return_type), align=1)


load = primitive(lambda array, index, lanes: Vector(array.dtype, lanes.literal_value))(_load)
# The same, counted in 32-bit words, for code that serves several element types.
load_words = primitive(
    lambda array, index, words: Vector(array.dtype, words.literal_value * 32 // array.dtype.bitwidth)
)(_load)


@primitive(lambda array, index: array.dtype)
def item(context: Any, builder: Any, signature: Any, array: Any, index: Any) -> Any:
    """One element, counted through all axes. Unlike a subscript it needs no stride, and no test for a sign."""
    address = _address(context, builder, signature, array, index, Vector(signature.return_type, 1))
    return builder.load(builder.bitcast(address, context.get_value_type(signature.return_type).as_pointer()))


@primitive(lambda array, index: types.uint32)
def load_word(context: Any, builder: Any, signature: Any, array: Any, index: Any) -> Any:
    """Four bytes as one number."""
    address = _address(context, builder, signature, array, index, Vector(types.uint32, 1))
    return builder.load(builder.bitcast(address, INT32.as_pointer()), align=1)


@primitive(lambda array, index, vector: types.void)
def store(context: Any, builder: Any, signature: Any, array: Any, index: Any, vector: Any) -> None:
    builder.store(vector, _address(context, builder, signature, array, index, signature.args[2]), align=1)


@primitive(lambda array, index: types.void)
def prefetch(context: Any, builder: Any, signature: Any, array: Any, index: Any) -> None:
    """Start reading an element's cache line. An index past the end is harmless."""
    address = builder.bitcast(_address(context, builder, signature, array, index, None), cgutils.voidptr_t)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(3), INT32(1))


@primitive(lambda: types.void)
def keep_loops_rolled(context: Any, builder: Any, signature: Any) -> None:
    """For the calling function. Its loops are short, so an unrolled one would spend its time on the remainder."""
    builder.function.attributes.add("optsize")


@primitive(lambda: types.void)
def keep_apart(context: Any, builder: Any, signature: Any) -> None:
    """Never inline the calling function, whose loops need the registers that its caller would take."""
    builder.function.attributes.discard("alwaysinline")  # Numba hands that down from an inlined caller
    builder.function.attributes.add("noinline")


@primitive(lambda number, lanes: Vector(types.unliteral(number), lanes.literal_value))
def splat(context: Any, builder: Any, signature: Any, number: Any, lanes: Any) -> Any:
    return _spread(context, builder, number, signature.args[0], signature.return_type)


@primitive(lambda vector, dtype: Vector(dtype.instance_type, vector.lanes))
def convert(context: Any, builder: Any, signature: Any, vector: Any, dtype: Any) -> Any:
    """Each lane as another type. Floats lose their fraction, and narrower integers their high bits."""
    source, target = signature.args[0], signature.return_type
    if _is_float(source):
        cast_lanes = builder.fptosi
    elif _is_float(target):
        cast_lanes = _by_kind(source, (None, builder.sitofp, builder.uitofp))
    elif target.dtype.bitwidth < getattr(source.dtype, "bitwidth", 1):
        cast_lanes = builder.trunc
    else:
        cast_lanes = _by_kind(source, (None, builder.sext, builder.zext))
    return cast_lanes(vector, context.get_value_type(target))


@primitive(
    lambda vector, dtype: Vector(
        dtype.instance_type, vector.lanes * vector.dtype.bitwidth // dtype.instance_type.bitwidth
    )
)
def reinterpret(context: Any, builder: Any, signature: Any, vector: Any, dtype: Any) -> Any:
    return builder.bitcast(vector, context.get_value_type(signature.return_type))


@primitive(lambda vector: Vector(vector.dtype, vector.lanes // 2))
def lower(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    return pick(builder, vector, vector, range(vector.type.count // 2))


@primitive(lambda vector: Vector(vector.dtype, vector.lanes // 2))
def upper(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    return pick(builder, vector, vector, range(vector.type.count // 2, vector.type.count))


@primitive(lambda low, high: Vector(low.dtype, low.lanes * 2))
def join(context: Any, builder: Any, signature: Any, low: Any, high: Any) -> Any:
    return joined(builder, low, high)


@primitive(lambda even, odd: Vector(even.dtype, even.lanes * 2))
def interleave(context: Any, builder: Any, signature: Any, even: Any, odd: Any) -> Any:
    count = even.type.count
    return pick(builder, even, odd, [lane // 2 + lane % 2 * count for lane in range(2 * count)])


@primitive(lambda vector: vector)
def deinterleave(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    """The even lanes, then the odd ones."""
    return pick(builder, vector, vector, [*range(0, vector.type.count, 2), *range(1, vector.type.count, 2)])


@primitive(lambda mask: types.int64)
def mask_bits(context: Any, builder: Any, signature: Any, mask: Any) -> Any:
    """A comparison of up to 64 lanes as an integer, the first lane in the lowest bit."""
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))


@primitive(lambda bits, vector, other: vector)
def where(context: Any, builder: Any, signature: Any, bits: Any, vector: Any, other: Any) -> Any:
    """The lanes of `vector` that `bits` names, as `mask_bits` gives them, and `other` in the rest."""
    count = vector.type.count
    mask = builder.bitcast(builder.trunc(bits, ir.IntType(count)), ir.VectorType(ir.IntType(1), count))
    return builder.select(mask, vector, _spread(context, builder, other, signature.args[2], signature.return_type))


@primitive(lambda number: types.int64)
def lowest_bit(context: Any, builder: Any, signature: Any, number: Any) -> Any:
    """The position of an int64's lowest set bit."""
    return builder.cttz(number, cgutils.false_bit)


@primitive(lambda vector, factor, addend: vector)
def multiply_add(context: Any, builder: Any, signature: Any, *operands: Any) -> Any:
    """Fused where the target can, so its last bit varies: for scores, never for codes."""
    vector = signature.return_type
    spread = [_spread(context, builder, *operand, vector) for operand in zip(operands, signature.args, strict=True)]
    return call(builder, f"llvm.fmuladd.{_suffix(vector)}", spread[0].type, *spread)


@primitive(lambda vector: vector)
def square_root(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    return call(builder, f"llvm.sqrt.{_suffix(signature.return_type)}", vector.type, vector)


@primitive(lambda vector: vector)
def rounded(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    return call(builder, f"llvm.rint.{_suffix(signature.return_type)}", vector.type, vector)


Emit = Callable[[Any, Vector, Any, Any], Any]  # (builder, type, left, right) -> value


def _instruction(*names: str) -> Emit:
    return lambda builder, vector, left, right: getattr(builder, _by_kind(vector, names))(left, right)


def _comparison(symbol: str) -> Emit:
    names = ("fcmp_ordered", "icmp_signed", "icmp_unsigned")
    return lambda builder, vector, left, right: getattr(builder, _by_kind(vector, names))(symbol, left, right)


def _extreme(symbol: str) -> Emit:
    compare = _comparison(symbol)
    return lambda builder, vector, left, right: builder.select(compare(builder, vector, left, right), left, right)


def _define_binary(function: Callable[..., Any], emit: Emit, compares: bool = False) -> None:
    def typer(left: Any, right: Any) -> Vector | None:
        if isinstance(left, Vector) and (right == left or isinstance(right, types.Number)):
            return Vector(types.boolean, left.lanes) if compares else left
        return None

    def lowering(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        vector, given = signature.args
        return emit(builder, vector, operands[0], _spread(context, builder, operands[1], given, vector))

    type_callable(function)(lambda _: typer)
    for right in (Vector, types.Number):
        lower_builtin(function, Vector, right)(lowering)


def _reduction(emit: Emit) -> Callable[..., Any]:
    """All lanes folded into one number, half against half."""

    def fold(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
        while (half := vector.type.count // 2) > 0:
            halves = (pick(builder, vector, vector, range(start, start + half)) for start in (0, half))
            vector = emit(builder, signature.args[0], *halves)
        return builder.extract_element(vector, INT32(0))

    return primitive(lambda vector: vector.dtype)(fold)


def _capped_sum(builder: Any, vector: Vector, left: Any, right: Any) -> Any:
    """Of unsigned lanes."""
    return call(builder, f"llvm.uadd.sat.{_suffix(vector)}", left.type, left, right)


def _operation(emit: Emit) -> Callable[..., Any]:
    return primitive(lambda vector, other: vector)(
        lambda context, builder, signature, left, right: emit(
            builder, signature.args[0], left, _spread(context, builder, right, signature.args[1], signature.args[0])
        )
    )


_INSTRUCTIONS = {  # for float, signed and unsigned lanes
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "truediv": ("fdiv", "", ""),
    "floordiv": ("", "", "udiv"),
    "and": ("", "and_", "and_"),
    "or": ("", "or_", "or_"),
    "lshift": ("", "shl", "shl"),
    "rshift": ("", "ashr", "lshr"),
}
for _name, _names in _INSTRUCTIONS.items():
    for _form in (f"__{_name}__", f"__i{_name}__"):
        _define_binary(getattr(operator, _form), _instruction(*_names))
for _operator, _symbol in ((operator.lt, "<"), (operator.eq, "=="), (operator.gt, ">"), (operator.ge, ">=")):
    _define_binary(_operator, _comparison(_symbol), compares=True)

minimum, maximum = _operation(_extreme("<")), _operation(_extreme(">"))
capped_sum = _operation(_capped_sum)
total = _reduction(_instruction(*_INSTRUCTIONS["add"]))
largest, smallest = _reduction(_extreme(">")), _reduction(_extreme("<"))
