"""Stand-ins for arrays, which write down as LLVM instructions what is done to them."""

import itertools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

LANES = 8
NUMBERS = f"<{LANES} x double>"
FLAGS = f"<{LANES} x i1>"

_ARITHMETIC = {np.add: "fadd", np.subtract: "fsub", np.multiply: "fmul", np.divide: "fdiv"}
_COMPARISONS = {
    np.less: "olt", np.less_equal: "ole", np.greater: "ogt", np.greater_equal: "oge",
    np.equal: "oeq", np.not_equal: "une",
}  # fmt: skip
_LOGIC = {np.bitwise_and: "and", np.bitwise_or: "or"}
_INTRINSICS = {np.sqrt: "sqrt", np.ceil: "ceil", np.floor: "floor", np.rint: "rint"}

_REWRITTEN: dict[Any, Callable[..., Any]] = {
    np.negative: lambda x: x * -1,
    np.square: lambda x: x * x,
    # These two are exact for whole numbers.
    np.floor_divide: lambda x, y: np.floor(x / y),
    np.remainder: lambda x, y: x - x // y * y,
}

_ELEMENTS = {"float64": ("double", ""), "float32": ("float", "fpext"), "int64": ("i64", "sitofp")}
"""Of each type that columns may have: its name in LLVM, and what makes it a double."""

_BITS = f"<{LANES} x i64>"
_FRACTION_BITS = 52
_EXPONENT_OF_HALF = 1022


class Tape:
    """The instructions so far. One that is there already is not written again."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._numbers = itertools.count()
        self.before_loop: list[str] = []
        self.in_loop: list[str] = []

    def write(self, instruction: str, *, varies: bool, is_flag: bool = False) -> "Traced":
        if (name := self._names.get(instruction)) is None:
            name = self._names[instruction] = f"%v{next(self._numbers)}"
            (self.in_loop if varies else self.before_loop).append(f"{name} = {instruction}")
        return Traced(self, name, varies, is_flag)

    def shared(self, index: int) -> "Traced":
        place = self.write(f"getelementptr double, ptr %shared, i64 {index}", varies=False).name
        return self.spread(
            self.write(f"load <1 x double>, ptr {place}, align 1", varies=False).name
        )

    def constant(self, value: float) -> "Traced":
        return Traced(self, _literal(value), varies=False, is_flag=False)

    def decide(self, flag: "Traced") -> bool:
        raise TypeError("a fused function cannot branch on its inputs; use np.where")

    def spread(self, one: str) -> "Traced":
        lanes = f"<1 x double> {one}, <1 x double> poison, <{LANES} x i32> zeroinitializer"
        return self.write(f"shufflevector {lanes}", varies=False)

    def column(self, row: int, dtype: np.dtype[Any]) -> "Traced":
        element, widening = _ELEMENTS[dtype.name]
        vector, place = f"<{LANES} x {element}>", self._place("%inputs", row, element)
        read = self.write(f"load {vector}, ptr {place}, align 1", varies=True)
        if not widening:
            return read
        return self.write(f"{widening} {vector} {read.name} to {NUMBERS}", varies=True)

    def record(self, index: "Traced", width: int) -> list["Traced"]:
        """The fields of each lane's own record. Loading squares and transposing beats a gather."""
        wholes = f"<{LANES} x i32>"
        indices = self._varying(f"fptosi {NUMBERS} {index.name} to {wholes}")
        starts = []
        for lane in range(LANES):
            own = self._varying(f"extractelement {wholes} {indices}, i32 {lane}")
            record = f"[{width} x double], ptr %records, i32 {own}"
            starts.append(self._varying(f"getelementptr {record}"))
        fields = []
        for first in range(0, width, LANES):
            places = (self._varying(f"getelementptr double, ptr {s}, i64 {first}") for s in starts)
            square = [self._varying(f"load {NUMBERS}, ptr {place}, align 8") for place in places]
            fields += self._transposed(square)
        return [Traced(self, name, varies=True, is_flag=False) for name in fields]

    def _transposed(self, rows: list[str]) -> list[str]:
        """Dealing out the even and the odd elements log2(LANES) times transposes a square."""
        for _ in range(LANES.bit_length() - 1):
            rows = [
                self._varying(
                    f"shufflevector {NUMBERS} {first}, {NUMBERS} {second}, <{LANES} x i32> <"
                    + ", ".join(f"i32 {2 * lane + parity}" for lane in range(LANES))
                    + ">"
                )
                for parity in (0, 1)
                for first, second in zip(rows[::2], rows[1::2], strict=True)
            ]
        return rows

    def _varying(self, instruction: str) -> str:
        return self.write(instruction, varies=True).name

    def output(self, row: int, value: Any) -> None:
        name, place = self.number(value).name, self._place("%outputs", row, "double")
        self.in_loop.append(f"store {NUMBERS} {name}, ptr {place}, align 8")

    def _place(self, matrix: str, row: int, element: str) -> str:
        start = self.write(f"mul i64 %count, {row}", varies=False).name
        line = self.write(f"getelementptr {element}, ptr {matrix}, i64 {start}", varies=False).name
        return self._varying(f"getelementptr {element}, ptr {line}, i64 %first")

    def number(self, value: Any) -> "Traced":
        if not isinstance(value, Traced):
            return self.constant(value)
        if not value.is_flag:
            return value
        return self.write(f"uitofp {FLAGS} {value.name} to {NUMBERS}", varies=value.varies)

    def flag(self, value: Any) -> "Traced":
        if isinstance(value, Traced) and value.is_flag:
            return value
        return self.apply(np.not_equal, value, 0)

    def where(self, condition: Any, first: Any, second: Any) -> "Traced":
        c, a, b = self.flag(condition), self.number(first), self.number(second)
        return self.write(
            f"select {FLAGS} {c.name}, {NUMBERS} {a.name}, {NUMBERS} {b.name}",
            varies=c.varies or a.varies or b.varies,
        )

    def where_needed(
        self, flag: "Traced", work: Callable[[], Sequence[Any]], otherwise: Sequence[Any]
    ) -> list["Traced"]:
        """A turn of the loop jumps over the work if none of its lanes has the flag."""
        flag, others = self.flag(flag), [self.number(each) for each in otherwise]
        is_needed = self._varying(f"call i1 @llvm.vector.reduce.or.v{LANES}i1({FLAGS} {flag.name})")
        b, known = f"block{next(self._numbers)}", dict(self._names)
        self.in_loop += [f"br i1 {is_needed}, label %{b}, label %{b}.skipped", f"{b}:"]
        results = [self.where(flag, *pair) for pair in zip(work(), others, strict=True)]
        self.in_loop += [f"br label %{b}.done", f"{b}.done:", f"br label %{b}.end"]
        self.in_loop += [f"{b}.skipped:", f"br label %{b}.end", f"{b}.end:"]
        self._names = known  # Later instructions cannot count on what may have been skipped.
        return [
            self.write(
                f"phi {NUMBERS} [{result.name}, %{b}.done], [{other.name}, %{b}.skipped]",
                varies=True,
            )
            for result, other in zip(results, others, strict=True)
        ]

    def frexp(self, positive: "Traced") -> tuple["Traced", "Traced"]:
        def let(instruction: str) -> Traced:
            return self.write(instruction, varies=positive.varies)

        bits = let(f"bitcast {NUMBERS} {self.number(positive).name} to {_BITS}").name
        biased = let(f"lshr {_BITS} {bits}, splat (i64 {_FRACTION_BITS})").name
        exponent = let(f"sub {_BITS} {biased}, splat (i64 {_EXPONENT_OF_HALF})").name
        excess = let(f"shl {_BITS} {exponent}, splat (i64 {_FRACTION_BITS})").name
        fraction = let(f"sub {_BITS} {bits}, {excess}").name
        return (
            let(f"bitcast {_BITS} {fraction} to {NUMBERS}"),
            let(f"sitofp {_BITS} {exponent} to {NUMBERS}"),
        )

    def _power_of_two(self, whole: "Traced") -> "Traced":
        # Beside 2**52 a whole number lies in the lowest bits, from where it moves to the exponent.
        biased = self.apply(np.add, whole, 2**_FRACTION_BITS + _EXPONENT_OF_HALF + 1)
        bits = self.write(f"bitcast {NUMBERS} {biased.name} to {_BITS}", varies=whole.varies).name
        moved = self.write(f"shl {_BITS} {bits}, splat (i64 {_FRACTION_BITS})", varies=whole.varies)
        return self.write(f"bitcast {_BITS} {moved.name} to {NUMBERS}", varies=whole.varies)

    def apply(self, ufunc: Any, *inputs: Any) -> "Traced":
        if ufunc is np.ldexp:
            return self.apply(np.multiply, inputs[0], self._power_of_two(inputs[1]))
        if ufunc in _REWRITTEN:
            rewritten: Traced = _REWRITTEN[ufunc](*inputs)
            return rewritten
        if ufunc is np.divide and _is_power_of_two(inputs[1]):
            return self.apply(np.multiply, inputs[0], 1 / inputs[1])
        operands = [(self.flag if ufunc in _LOGIC else self.number)(each) for each in inputs]
        varies = any(each.varies for each in operands)
        names = ", ".join(each.name for each in operands)
        if ufunc in _ARITHMETIC:
            return self.write(f"{_ARITHMETIC[ufunc]} {NUMBERS} {names}", varies=varies)
        if ufunc in _COMPARISONS:
            comparison = f"fcmp {_COMPARISONS[ufunc]} {NUMBERS} {names}"
            return self.write(comparison, varies=varies, is_flag=True)
        if ufunc in _LOGIC:
            return self.write(f"{_LOGIC[ufunc]} {FLAGS} {names}", varies=varies, is_flag=True)
        if ufunc in _INTRINSICS:
            call = f"call {NUMBERS} @llvm.{_INTRINSICS[ufunc]}.v{LANES}f64({NUMBERS} {names})"
            return self.write(call, varies=varies)
        if ufunc in (np.minimum, np.maximum):
            keeps_first = self.apply(np.less if ufunc is np.minimum else np.greater, *operands)
            return self.where(keeps_first, *operands)
        raise TypeError(f"np.{ufunc.__name__} cannot be fused")


class Traced(NDArrayOperatorsMixin):
    def __init__(self, tape: Tape, name: str, varies: bool, is_flag: bool) -> None:
        self.tape, self.name, self.varies, self.is_flag = tape, name, varies, is_flag

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        # On a number, unlike an array, `+=` only gives the name another value.
        if method != "__call__" or (options and (self.varies or list(options) != ["out"])):
            raise TypeError(f"np.{ufunc.__name__} can be fused only as a plain call, not in place")
        return self.tape.frexp(self) if ufunc is np.frexp else self.tape.apply(ufunc, *inputs)

    def gcd(self, power_of_two: int) -> Any:
        """Of a whole number."""
        common = self * 0 + 1
        for power in range(1, power_of_two.bit_length()):
            common = np.where(self % 2**power, common, 2**power)
        return common

    def astype(self, _: Any) -> "Traced":
        """For whole numbers, which NumPy's `ldexp` takes only as integers."""
        return self

    def __array_function__(
        self, function: Callable[..., Any], types: Any, arguments: Sequence[Any], options: Any
    ) -> "Traced":
        if function is not np.where:
            raise TypeError(f"np.{function.__name__} cannot be fused")
        return self.tape.where(*arguments)

    def __bool__(self) -> bool:
        return self.tape.decide(self)


def _is_power_of_two(value: Any) -> bool:
    return not isinstance(value, Traced) and math.frexp(value)[0] == 0.5


def _literal(value: float) -> str:
    bits = struct.pack(">d", value).hex()
    return "<" + ", ".join([f"double 0x{bits}"] * LANES) + ">"
