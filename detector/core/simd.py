"""Fixed-width vectors for kernels, where LLVM would not find the vector form of a loop itself.

They are LLVM's portable vectors: 16 floats are one register with AVX-512, two with AVX2 and four
with NEON. `+`, `-`, `*` and `&` work lane by lane, and a number on the right fills every lane.
Indices count elements from an array's first, whatever its shape, and are not checked.

numba's cache does not notice edits here: delete the `__pycache__` folders after one.
"""

import operator
import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model

from detector.core.arrays import Array

LANES = 16
WIDE = 2 * LANES
QUAD = 4
RUN = 8  # neighbouring cells that `run_products` takes at once
LOCAL = 64 * WIDE
LINE = 64  # bytes; a load that straddles two cache lines costs two


def aligned(count: int) -> Array:
    """Allocate `count` uninitialised floats that start on a cache line."""
    raw = np.empty(count + LINE // 4, np.float32)
    start = -np.intp(raw.ctypes.data) % LINE // 4
    return raw[start : start + count]


register_jitable(no_cfunc_wrapper=True)(aligned)  # kernels call it too


class Vector(types.Type):  # type: ignore[misc]
    """The numba type of a vector with `lanes` elements."""

    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        self.real = isinstance(element, types.Float)
        super().__init__(f"{element}x{lanes}")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


register_model(Vector)(_VectorModel)


def _intrinsic(typer: Callable[..., Any]) -> Any:
    return intrinsic(typer)


def _address(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), context.get_value_type(vector).as_pointer())


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """Return `value` itself if it is a vector, or else a `vector` with it in every lane."""
    if isinstance(kind, Vector):
        return value
    blank = ir.Constant(context.get_value_type(vector), None)
    number = context.cast(builder, value, kind, vector.element)
    first = builder.insert_element(blank, number, ir.IntType(32)(0))
    lane_zero = ir.Constant(ir.VectorType(ir.IntType(32), vector.lanes), None)
    return builder.shuffle_vector(first, blank, lane_zero)


def _less(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
    if vector.real:
        return builder.fcmp_ordered("<", a, b)
    return (builder.icmp_signed if vector.element.signed else builder.icmp_unsigned)("<", a, b)


def _call(builder: Any, name: str, result: Any, *args: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **flags)


def _loader(lanes: int) -> Any:
    def load(_: Any, array: Any, index: Any) -> Any:
        vector = Vector(array.dtype, lanes)

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(_address(context, builder, signature, args, vector), align=1)

        return vector(array, index), build

    return _intrinsic(load)


load = _loader(LANES)
load_quad = _loader(QUAD)
load_run = _loader(RUN)
load_wide = _loader(WIDE)


@_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, vector), align=1)

    return (types.void(array, index, vector), build) if array.dtype == vector.element else None


def _broadcaster(lanes: int) -> Any:
    def broadcast(_: Any, number: Any) -> Any:
        vector = Vector(types.float32, lanes)
        return vector(number), lambda c, b, s, args: _spread(c, b, args[0], number, vector)

    return _intrinsic(broadcast)


floats = _broadcaster(LANES)  # puts a number in 16 float lanes
quad = _broadcaster(QUAD)


def _repeater(element: Any) -> Any:
    def repeat(_: Any, number: Any) -> Any:
        whole, parts = Vector(types.int32, WIDE * element.bitwidth // 32), Vector(element, WIDE)

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            spread = _spread(context, builder, args[0], number, whole)
            return builder.bitcast(spread, context.get_value_type(parts))

        return parts(number), build

    return _intrinsic(repeat)


repeat_shorts = _repeater(types.int16)  # repeats an int32's two shorts over 32 lanes
repeat_bytes = _repeater(types.uint8)  # repeats an int32's four bytes over 32 lanes


@_intrinsic
def local_shorts(_: Any) -> Any:
    """Return a pointer to `LOCAL` shorts on the stack, which LLVM can keep in registers."""
    short = ir.IntType(16)
    return types.CPointer(types.int16)(), lambda c, b, s, a: cgutils.alloca_once(b, short, LOCAL)


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch the cache line that holds a byte array's `index`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        for_reading, into_level_two, data = map(ir.IntType(32), (0, 2, 1))
        _call(
            builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, into_level_two, data
        )

    return (types.void(array, types.intp), build) if array.dtype == types.uint8 else None


def _converter(element: Any) -> Any:
    def convert(_: Any, vector: Any) -> Any:
        result = Vector(element, vector.lanes)

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            target = context.get_value_type(result)
            if vector.real:
                whole = builder.fptosi(args[0], ir.VectorType(ir.IntType(32), vector.lanes))
                return builder.trunc(whole, target)
            return builder.sext(args[0], target)

        return result(vector), build

    return _intrinsic(convert)


to_bytes = _converter(types.uint8)  # from floats in 0..255, rounding down
to_ints = _converter(types.int32)  # from shorts


@_intrinsic
def where_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Compute `then if a < b else otherwise` in each lane. All but `a` may be numbers."""
    result = then if isinstance(then, Vector) else a

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        each = zip(args, signature.args, (a, a, result, result), strict=True)
        left, right, *choices = (_spread(context, builder, *operand) for operand in each)
        return builder.select(_less(builder, a, left, right), *choices)

    return result(a, b, then, otherwise), build


@_intrinsic
def excess(_: Any, a: Any, b: Any) -> Any:
    """Compute `max(a - b, 0)` in each lane of two byte vectors."""
    name = f"llvm.usub.sat.v{a.lanes}i8"
    return a(a, a), lambda c, builder, s, args: _call(builder, name, args[0].type, *args)


@_intrinsic
def count_less(_: Any, a: Any, b: Any) -> Any:
    """Count the lanes in which `a < b`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = _less(builder, a, args[0], _spread(context, builder, args[1], b, a))
        return builder.zext(builder.ctpop(builder.bitcast(mask, ir.IntType(a.lanes))), _INTP)

    return types.intp(a, b), build


@_intrinsic
def total(_: Any, vector: Any) -> Any:
    """Sum the lanes of a float vector."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name, real = f"llvm.vector.reduce.fadd.v{vector.lanes}f32", ir.FloatType()
        return _call(builder, name, real, real(0), args[0], fastmath=("reassoc", "nsz"))

    return types.float32(vector), build


@_intrinsic
def totals(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Return a vector of four lanes that holds the `total` of each of four float vectors."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def folded(x: Any) -> Any:
            half = x.type.count // 2
            return builder.fadd(*(_lanes(builder, x, range(k, k + half)) for k in (0, half)))

        def paired(x: Any, y: Any) -> Any:  # one instruction on x86
            evens = (0, 2, 8, 10, 4, 6, 12, 14)
            return builder.fadd(*(_lanes(builder, x, (n + k for n in evens), y) for k in (0, 1)))

        w, x, y, z = map(folded, args)
        return folded(paired(paired(w, x), paired(y, z)))

    return Vector(types.float32, 4)(a, b, c, d), build


@_intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    name = f"llvm.sqrt.v{vector.lanes}f32"
    return vector(vector), lambda c, builder, s, args: _call(builder, name, args[0].type, args[0])


@_intrinsic
def transpose_bytes(
    _: Any, source: Any, starts: Any, shift: Any, target: Any, at: Any, stride: Any
) -> Any:
    """Set `target[at + k * stride + n] = source[starts[n] + shift + k]` for k < 16, n < 32."""
    run, row = Vector(types.uint8, LANES), Vector(types.uint8, WIDE)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def address(array: int, index: Any, vector: Vector) -> Any:
            data = context.make_array(signature.args[array])(context, builder, args[array]).data
            pointer = context.get_value_type(vector).as_pointer()
            return builder.bitcast(builder.gep(data, [index]), pointer)

        firsts = context.make_array(starts)(context, builder, args[1]).data
        runs = []
        for n in range(row.lanes):
            first = builder.add(builder.load(builder.gep(firsts, [_INTP(n)])), args[2])
            runs.append(builder.load(address(0, first, run), align=1))
        rows = [_lanes(builder, runs[n], range(row.lanes), runs[LANES + n]) for n in range(LANES)]
        # Interleaving within each 16 bytes is one instruction on any CPU; four rounds transpose.
        low = [half + k + b for half in (0, LANES) for k in range(8) for b in (0, row.lanes)]
        for _round in range(4):
            rows = [
                _lanes(builder, rows[n], (lane + high for lane in low), rows[n + 8])
                for n in range(8)
                for high in (0, 8)
            ]
        for k, vector in enumerate(rows):
            index = builder.add(args[4], builder.mul(args[5], _INTP(k)))
            builder.store(vector, address(3, index, row), align=1)

    fits = source.dtype == target.dtype == types.uint8 and starts.dtype == types.intp
    index = types.intp
    return (types.void(source, starts, index, target, index, index), build) if fits else None


_PAIRED = {"zmm": ("avx512.pmaddubs.w.512", 64), "ymm": ("avx2.pmadd.ub.sw", 32)}
_ADDS_BYTES = """define <64 x i8> @f(<64 x i8> %a, <64 x i8> %b) {
%c = add <64 x i8> %a, %b
ret <64 x i8> %c }"""


@cache
def _paired_multiply(triple: str, cpu: str, features: str) -> tuple[str, int]:
    """Return the x86 instruction that multiplies bytes in pairs, and its width in bytes.

    LLVM does not find that instruction itself. A CPU's name implies features, so LLVM is asked in
    which registers it would add bytes.
    """
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, features)
    code = machine.emit_assembly(binding.parse_assembly(_ADDS_BYTES))
    return next((_PAIRED[k] for k in _PAIRED if re.search(f"vpaddb.*{k}", code)), ("", WIDE))


def _lanes(builder: Any, a: Any, lanes: Iterable[int], b: Any = None) -> Any:
    order = list(lanes)
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order)
    return builder.shuffle_vector(a, a if b is None else b, mask)


def _pair_sums(builder: Any, values: Any) -> Any:
    return builder.add(*(_lanes(builder, values, range(k, values.type.count, 2)) for k in (0, 1)))


def _multiplier(count: int) -> tuple[Any, Any, Any]:
    """Return the intrinsics that start, add to and finish sums for `count` neighbouring cells."""
    sums = Vector(types.int16, count * LANES)

    def zeros(_: Any) -> Any:
        return sums(), lambda c, b, s, a: ir.Constant(c.get_value_type(sums), None)

    def products(_: Any, cells: Any, index: Any, weights: Any) -> Any:
        """Multiply each cell's 32 unsigned bytes by the 32 signed `weights`, and add in pairs."""

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            name, size = _paired_multiply(*context.codegen().magic_tuple())
            name, size = _PAIRED["ymm"] if size > count * WIDE else (name, size)
            first = _address(context, builder, signature, args, Vector(types.uint8, size))
            signed, parts = _lanes(builder, args[2], [k % WIDE for k in range(size)]), []
            for n in range(count * WIDE // size):
                unsigned = builder.load(builder.gep(first, [_INTP(n)]), align=1)
                if name:
                    pairs = ir.VectorType(ir.IntType(16), size // 2)
                    parts.append(_call(builder, f"llvm.x86.{name}", pairs, unsigned, signed))
                else:
                    shorts = ir.VectorType(ir.IntType(16), size)
                    each = builder.mul(builder.zext(unsigned, shorts), builder.sext(signed, shorts))
                    parts.append(_pair_sums(builder, each))
            while len(parts) > 1:
                both, halves = range(2 * parts[0].type.count), (parts[::2], parts[1::2])
                parts = [_lanes(builder, a, both, b) for a, b in zip(*halves, strict=True)]
            return parts[0]

        return sums(cells, index, weights), build

    def totals(_: Any, vector: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            wide = builder.sext(args[0], ir.VectorType(ir.IntType(32), vector.lanes))
            while wide.type.count > count:
                wide = _pair_sums(builder, wide)
            return wide

        return Vector(types.int32, count)(vector), build

    return _intrinsic(zeros), _intrinsic(products), _intrinsic(totals)


no_run_products, run_products, run_totals = _multiplier(RUN)
no_cell_products, cell_products, cell_total = _multiplier(1)


def _define(operations: tuple[Any, ...], on_floats: str, on_integers: str) -> None:
    def generic(self: Any, args: Any, keywords: Any) -> Any:
        ours = len(args) == 2 and isinstance(args[0], Vector)
        return args[0](*args) if ours else None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = signature.return_type
        right = _spread(context, builder, args[1], signature.args[1], vector)
        return getattr(builder, on_floats if vector.real else on_integers)(args[0], right)

    for operation in operations:
        infer_global(operation)(type("Lanewise", (AbstractTemplate,), {"generic": generic}))
        lower_builtin(operation, Vector, Vector)(build)
        lower_builtin(operation, Vector, types.Number)(build)


_INTP = cgutils.intp_t
_define((operator.add, operator.iadd), "fadd", "add")
_define((operator.sub,), "fsub", "sub")
_define((operator.mul,), "fmul", "mul")
_define((operator.and_,), "and_", "and_")
