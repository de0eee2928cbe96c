"""Writing LLVM IR as text.

A `Register` is a scalar or a vector, and its operators emit instructions. Where a scalar or a Python number meets a
vector it is repeated across the lanes, so one piece of generating code serves every width.

LLVM takes a wide vector apart, lane by lane, wherever it passes between basic blocks, unless its length is a power of
two. So in the text every length above four is one, and the lanes that fill it up hold poison.
"""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from befit.errors import Error
from befit.kernels.indices import Division, Index
from befit.runtime.convention import Context
from befit.sizes import Size, is_open, outermost_step, surely, symbols_in

_BITS = {"float": 32, "double": 64, "half": 16, "ptr": 64}
_SUFFIXES = {"float": "f32", "double": "f64", "half": "f16", "ptr": "p0"}
_FLOAT_PREDICATES = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge"}
_MAY_TRAP = ("sdiv", "udiv", "srem", "urem")
_INTEGER_PREDICATES = {"lt": "slt", "le": "sle", "gt": "sgt", "ge": "sge"}


def _filled_up(lanes: int) -> int:
    return lanes if lanes <= 4 else 1 << (lanes - 1).bit_length()


def _pieces(lanes: int) -> list[range]:
    """Runs that need no filling up, the longest first."""
    pieces, start = [], 0
    while rest := lanes - start:
        pieces.append(range(start, start := start + (rest if rest <= 4 else 1 << rest.bit_length() - 1)))
    return pieces


def vector_type(scalar: str, lanes: int) -> str:
    return scalar if lanes == 1 else f"<{_filled_up(lanes)} x {scalar}>"


def bits_of(scalar: str) -> int:
    return _BITS.get(scalar) or int(scalar[1:])


def literal(scalar: str, value: float) -> str:
    if scalar in ("float", "double"):
        if scalar == "float":
            value = struct.unpack("f", struct.pack("f", value))[0]
        return f"0x{struct.pack('>d', value).hex().upper()}"
    if scalar == "ptr":
        return "null"
    half = 1 << bits_of(scalar) - 1
    return str((int(value) + half) % (2 * half) - half)


@dataclass(slots=True, unsafe_hash=True)  # never changed, but a frozen one takes three times as long to make
class Register:
    """An SSA value or a constant. Integer comparisons and `>>` are signed; `compare` and `lshr` give the others."""

    code: Function
    name: str
    scalar: str
    """The element type in LLVM's spelling: `float`, `i32`, `ptr`."""
    lanes: int = 1

    @property
    def type(self) -> str:
        return vector_type(self.scalar, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.scalar in ("float", "double", "half")

    @property
    def bits(self) -> int:
        return bits_of(self.scalar)

    @property
    def suffix(self) -> str:
        """How the name of an overloaded intrinsic spells this type."""
        return ("" if self.lanes == 1 else f"v{_filled_up(self.lanes)}") + _SUFFIXES.get(self.scalar, self.scalar)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a register has no value until the code runs: use select or Function.when")

    @property
    def whole(self) -> Register:
        """With the lanes that fill it up."""
        return Register(self.code, self.name, self.scalar, _filled_up(self.lanes))

    def like(self, value: float) -> Register:
        return self.code.constant(self.scalar, value, self.lanes)

    def binary(self, opcode: str, other: Operand) -> Register:
        left, right = self.code.unify(self, other)
        if opcode in _MAY_TRAP and is_open(other):  # an open size may be 0, and then nothing needs the quotient
            right = right.intrinsic("umax", 1)
        if opcode in _MAY_TRAP and right.lanes < right.whole.lanes:
            repeated = [lane % right.lanes for lane in range(right.whole.lanes)]
            whole = left.shuffle(repeated).binary(opcode, right.shuffle(repeated))
            return whole.shuffle(range(left.lanes))
        return self.code.value(f"{opcode} {left}, {right.name}", left.scalar, left.lanes)

    def compare(self, predicate: str, other: Operand) -> Register:
        """Takes LLVM's predicates, and eq, ne, lt, le, gt, ge with the meaning that C gives them."""
        left, right = self.code.unify(self, other)
        opcode, table = ("fcmp", _FLOAT_PREDICATES) if self.is_float else ("icmp", _INTEGER_PREDICATES)
        return self.code.value(f"{opcode} {table.get(predicate, predicate)} {left}, {right.name}", "i1", left.lanes)

    def select(self, chosen: Operand, otherwise: Operand) -> Register:
        yes, no = self.code.unify(chosen, otherwise, lanes=self.lanes)
        if yes.name[0] == no.name[0] == "%":  # between `x - 1` and `x`, LLVM would add the mask instead
            yes = yes._fenced()
        return self.code.value(f"select {self}, {yes}, {no}", yes.scalar, yes.lanes)

    def cast(self, opcode: str, scalar: str) -> Register:
        if scalar == self.scalar:
            return self
        result = self.code.value(f"{opcode} {self} to {vector_type(scalar, self.lanes)}", scalar, self.lanes)
        return result._fenced() if self.scalar == "i1" and self.name[0] == "%" else result

    def _fenced(self) -> Register:
        """Hides where integers come from, if they fill several vectors and the last only in part. It emits no code.

        With AVX-512, LLVM 22 can turn the sum of such a vector and a mask into a difference and back, for ever.
        """
        if self.scalar not in ("i32", "i64") or self.lanes == self.whole.lanes or self.lanes * self.bits <= 512:
            return self
        return self.bitcast("float" if self.bits == 32 else "double").intrinsic("arithmetic.fence").bitcast(self.scalar)

    def resize(self, scalar: str, signed: bool = True) -> Register:
        """Truncate or extend an integer."""
        return self.cast("trunc" if bits_of(scalar) < self.bits else "sext" if signed else "zext", scalar)

    def bitcast(self, scalar: str) -> Register:
        """The same bits as other elements; the number of lanes changes if their width does."""
        lanes = self.lanes * self.bits // bits_of(scalar)
        if scalar == self.scalar:
            return self
        if lanes == self.lanes or (self.lanes, lanes) == (self.whole.lanes, _filled_up(lanes)):
            return self.code.value(f"bitcast {self} to {vector_type(scalar, lanes)}", scalar, lanes)
        source = str(self)
        if self.lanes > 1:  # no poison may reach the result, so this goes through the exact lengths
            text = _shuffle_text(source, f"{self.type} poison", range(self.lanes), self.lanes)
            source = f"<{self.lanes} x {self.scalar}> {self.code.value(text, self.scalar).name}"
        type = f"<{lanes} x {scalar}>" if lanes > 1 else scalar
        exact = self.code.value(f"bitcast {source} to {type}", scalar, lanes)
        if lanes == 1:
            return exact
        return self.code.value(_shuffle_text(f"{type} {exact.name}", f"{type} poison", range(lanes)), scalar, lanes)

    def intrinsic(self, name: str, *others: Operand) -> Register:
        """Call `llvm.NAME` on operands of one type, for a result of that type."""
        operands = self.code.unify(self, *others)
        first = operands[0]
        return self.code.call(f"llvm.{name}.{first.suffix}", operands, first.scalar, first.lanes)

    def splat(self, lanes: int) -> Register:
        if lanes == self.lanes:
            return self
        assert self.lanes == 1, f"{self} cannot fill {lanes} lanes"
        type = vector_type(self.scalar, lanes)
        if self.name[0] not in "%@":
            return Register(self.code, f"splat ({self})", self.scalar, lanes)
        first = self.code.value(f"insertelement {type} poison, {self}, i64 0", self.scalar, lanes)
        text = f"shufflevector {first}, {type} poison, {vector_type('i32', lanes)} zeroinitializer"
        return self.code.value(text, self.scalar, lanes)

    def lane(self, index: int | Register) -> Register:
        if self.lanes == 1:
            return self
        return self.code.value(f"extractelement {self}, {self.code.index(index)}", self.scalar)

    def with_lane(self, index: int | Register, element: Register) -> Register:
        if self.lanes == 1:
            return element
        return self.code.value(f"insertelement {self}, {element}, {self.code.index(index)}", self.scalar, self.lanes)

    def shuffle(self, picks: Sequence[int], other: Register | None = None) -> Register:
        """Choose lanes from this register followed by `other`, which may have another width."""
        if max(picks) < self.lanes:
            if _filled_up(len(picks)) == _filled_up(self.lanes) and list(picks) == list(range(len(picks))):
                return Register(self.code, self.name, self.scalar, len(picks))
            if len(picks) == 1 or self.lanes == 1:
                return self.lane(picks[0]).splat(len(picks))
            return self._shuffled(picks, f"{self.type} poison")
        assert other is not None
        if len(picks) == 1:
            return other.lane(picks[0] - self.lanes)
        width = _filled_up(max(self.lanes, other.lanes, 2))
        left, right = (
            part if part.whole.lanes == width else part.shuffle([min(i, part.lanes - 1) for i in range(width)])
            for part in (self, other)
        )
        return left._shuffled([pick if pick < self.lanes else pick - self.lanes + width for pick in picks], str(right))

    def _shuffled(self, picks: Sequence[int], second: str) -> Register:
        return self.code.value(_shuffle_text(str(self), second, picks), self.scalar, len(picks))

    def offset(self, count: int | Register, scalar: str = "i8") -> Register:
        """This pointer advanced by `count` elements. A vector of counts gives a vector of pointers."""
        if isinstance(count, int) and count == 0:
            return self
        index = self.code.index(count)
        return self.code.value(f"getelementptr {scalar}, {self}, {index}", "ptr", max(self.lanes, index.lanes))

    def word(self, number: int | Register, scalar: str = "ptr") -> Register:
        """An entry of the table of pointers and 64-bit integers that this points at."""
        return self.offset(number, scalar).load(scalar, align=8)

    def store_words(self, words: Sequence[int | Register]) -> Register:
        for number, word in enumerate(words):
            self.offset(number, "i64").store(self.code.index(word), align=8)
        return self

    def load(self, scalar: str, lanes: int = 1, align: int = 1) -> Register:
        if lanes < _filled_up(lanes):
            return concatenate([self.offset(piece.start, scalar).load(scalar, len(piece)) for piece in _pieces(lanes)])
        align = self._alignment(scalar, align)
        return self.code.value(f"load {vector_type(scalar, lanes)}, {self}, align {align}", scalar, lanes)

    def store(self, value: Register, align: int = 1) -> None:
        pieces, align = _pieces(value.lanes), self._alignment(value.scalar, align)
        if value.scalar == "i8" and len(last := pieces[-1]) == 3:  # for AArch64, LLVM aborts on three truncated i64
            pieces[-1:] = last[:2], last[2:]
        for piece in pieces:
            self.code.emit(f"store {value.shuffle(piece)}, {self.offset(piece.start, value.scalar)}, align {align}")

    def _alignment(self, scalar: str, least: int) -> int:
        return max(least, min(bits_of(scalar) // 8, 8)) if self.code.unit.is_aligned else least

    def fill(self, byte: int, length: int | Register) -> None:
        code = self.code
        arguments = [self, code.constant("i8", byte), code.index(length), code.constant("i1", 0)]
        code.call("llvm.memset.p0.i64", arguments, "void")

    def lshr(self, other: Operand) -> Register:
        return self.binary("lshr", other)

    def __add__(self, other: Operand) -> Register:
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Operand) -> Register:
        return self.binary("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Operand) -> Register:
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Operand) -> Register:
        return self.binary("fdiv", other)

    def __and__(self, other: Operand) -> Register:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Register:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Register:
        return self.binary("xor", other)

    def __lshift__(self, other: Operand) -> Register:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Register:
        return self.binary("ashr", other)

    def __radd__(self, other: float) -> Register:
        return self + other

    def __rmul__(self, other: float) -> Register:
        return self * other

    def __rsub__(self, other: float) -> Register:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Register:
        return self.like(other) / self

    def __neg__(self) -> Register:
        return self.code.value(f"fneg {self}", self.scalar, self.lanes) if self.is_float else 0 - self

    def __invert__(self) -> Register:
        return self ^ -1

    def __lt__(self, other: Operand) -> Register:
        return self.compare("lt", other)

    def __le__(self, other: Operand) -> Register:
        return self.compare("le", other)

    def __gt__(self, other: Operand) -> Register:
        return self.compare("gt", other)

    def __ge__(self, other: Operand) -> Register:
        return self.compare("ge", other)


Operand = Register | float


def _shuffle_text(first: str, second: str, picks: Sequence[int], length: int | None = None) -> str:
    length = length or _filled_up(len(picks))
    mask = ", i32 ".join([*map(str, picks), *["poison"] * (length - len(picks))])
    return f"shufflevector {first}, {second}, <{length} x i32> <i32 {mask}>"


def concatenate(parts: Sequence[Register]) -> Register:
    """The lanes of all the parts, in order."""
    if len(parts) == 1:
        return parts[0]
    half = 1 << (len(parts) - 1).bit_length() - 1
    left, right = concatenate(parts[:half]), concatenate(parts[half:])
    return left.shuffle(range(left.lanes + right.lanes), right)


class Variable:
    """A register that can be assigned: a stack slot, which LLVM turns into phi nodes."""

    def __init__(self, code: Function, scalar: str, lanes: int = 1) -> None:
        self.scalar, self.lanes = scalar, lanes
        self.slot = code.stack_slot(vector_type(scalar, lanes))

    def get(self) -> Register:
        return self.slot.load(self.scalar, _filled_up(self.lanes)).shuffle(range(self.lanes))

    def set(self, value: Operand) -> None:
        register = value if isinstance(value, Register) else self.slot.code.constant(self.scalar, value)
        self.slot.store(register.splat(self.lanes).whole)


class Function:
    """One function being written. Instructions go to the end of the current basic block."""

    def __init__(self, unit: Unit, name: str, parameters: Sequence[str], returns: str, header: str) -> None:
        """A parameter is a type, maybe with attributes after it: `i64`, `ptr noalias`, `<8 x float>`."""
        self.unit, self.name = unit, name
        self.arguments = [self._parameter(f"%a{i}", parameter) for i, parameter in enumerate(parameters)]
        listed = ", ".join(f"{parameter} %a{i}" for i, parameter in enumerate(parameters))
        self._signature = header.format(f"{returns} @{name}({listed})")
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self.context = self.arguments[0] if parameters else None
        """Where it finds the open sizes. It must be known from the first instruction on."""
        self._sizes: dict[object, Register] = {}
        self._own_sizes: dict[str, Register] = {}

    def _parameter(self, name: str, spelling: str) -> Register:
        words = spelling.replace("<", "").replace(">", "").split()
        return Register(self, name, words[2], int(words[0])) if spelling[0] == "<" else Register(self, name, words[0])

    def text(self) -> str:
        return "\n".join([self._signature + " {", *self._slots, *self._lines, "}"])

    def fresh(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def emit(self, instruction: str) -> None:
        self._lines.append("  " + instruction)

    def value(self, instruction: str, scalar: str, lanes: int = 1) -> Register:
        name = self.fresh()
        self._lines.append(f"  {name} = {instruction}")
        return Register(self, name, scalar, lanes)

    def constant(self, scalar: str, value: float, lanes: int = 1) -> Register:
        if isinstance(value, Size):
            return self._size(value).resize(scalar).splat(lanes)
        return Register(self, literal(scalar, value), scalar).splat(lanes)

    @contextmanager
    def at_start(self) -> Iterator[None]:
        """What is written inside runs once, ahead of all else."""
        lines, self._lines = self._lines, self._slots
        yield
        self._lines = lines

    def name_size(self, size: int, value: Register) -> int:
        """Lets a symbol stand for a register in the code that follows."""
        self._own_sizes[repr(size)] = value
        return size

    def _size(self, size: int) -> Register:
        """Worked out at the start, unless it depends on a size that the function has named itself."""
        if size in self._sizes:
            return self._sizes[size]
        if not symbols_in(size).isdisjoint(self._own_sizes):
            return self._evaluated(size)
        with self.at_start():
            self._sizes[size] = self._evaluated(size)
        return self._sizes[size]

    def _evaluated(self, size: int) -> Register:
        name, operands = outermost_step(size)
        values = [self.index(operand) for operand in operands]
        match name:
            case "add" | "mul":
                return values[0].binary(name, values[1])
            case "max":
                return values[0].intrinsic("smax", 0)
            case "floordiv" if surely(operands[0] >= 0):
                return values[0].binary("udiv", operands[1])
            case "floordiv":
                return (values[0] ^ (sign := values[0] >> 63)).binary("udiv", operands[1]) ^ sign
        if repr(size) in self._own_sizes:
            return self._own_sizes[repr(size)]
        if repr(size) not in self.unit.sizes or self.context is None:
            raise Error(f"the size {size!r} follows from no argument")
        return self.context.word(Context.SIZES).word(self.unit.sizes.index(repr(size)), "i64")

    def constants(self, scalar: str, values: Sequence[float]) -> Register:
        if len(values) == 1:
            return self.constant(scalar, values[0])
        if is_open(*values):
            return concatenate([self.constant(scalar, value) for value in values])
        listed = ", ".join(f"{scalar} {literal(scalar, value)}" for value in values)
        listed += f", {scalar} poison" * (_filled_up(len(values)) - len(values))
        return Register(self, f"<{listed}>", scalar, len(values))

    def undefined(self, scalar: str, lanes: int = 1) -> Register:
        return Register(self, "poison", scalar, lanes)

    def index(self, value: int | Register | Index) -> Register:
        if not isinstance(value, Index):
            return value if isinstance(value, Register) else self.constant("i64", value)
        total = None
        for atom, factor in value.terms:
            if isinstance(atom, Division):
                term = self.index(atom.dividend).binary("urem" if atom.is_remainder else "udiv", atom.divisor)
            else:
                term = atom.register
            term = term if factor == 1 else term.binary("mul nsw", factor)
            total = term if total is None else total.binary("add nsw", term)
        offsets = self.constants("i64", value.offsets)
        return offsets if total is None else total.binary("add nsw", offsets) if value.offsets != (0,) else total

    def address_of(self, symbol: str) -> Register:
        return Register(self, f"@{symbol}", "ptr")

    def function_in(self, unit: Unit, symbol: str) -> Register:
        """The address of a function that this unit or another defines."""
        parameters = ", ".join(argument.type for argument in unit.functions[symbol].arguments)
        self.unit.declarations.setdefault(symbol, f"declare hidden void @{symbol}({parameters})")
        return self.address_of(symbol)

    def unify(self, *operands: Operand, lanes: int = 1) -> list[Register]:
        """The operands as registers of one type. At least one must be a register already."""
        registers = [operand for operand in operands if isinstance(operand, Register)]
        scalar, lanes = registers[0].scalar, max(lanes, *(register.lanes for register in registers))
        return [x.splat(lanes) if isinstance(x, Register) else self.constant(scalar, x, lanes) for x in operands]

    def call(self, callee: str | Register, arguments: Sequence[Register], scalar: str, lanes: int = 1) -> Register:
        """Call a symbol or a pointer; `scalar` may be `void`. A symbol that the unit lacks gets declared."""
        returns = vector_type(scalar, lanes)
        if isinstance(callee, str):
            parameters = ", ".join(argument.type for argument in arguments)
            self.unit.declarations.setdefault(callee, f"declare {returns} @{callee}({parameters})")
            callee = self.address_of(callee)
        instruction = f"call {returns} {callee.name}({', '.join(map(str, arguments))})"
        if scalar == "void":
            self.emit(instruction)
            return self.undefined("void")
        return self.value(instruction, scalar, lanes)

    def string(self, text: str) -> Register:
        """The address of the text as C has it."""
        return self.address_of(self.unit.table(text.encode(errors="replace") + b"\0"))

    def stack_slot(self, type: str, align: int | None = None) -> Register:
        name = self.fresh()
        self._slots.append(f"  {name} = alloca {type}" + (f", align {align}" if align else ""))
        return Register(self, name, "ptr")

    def stack_bytes(self, size: int, align: int = 64) -> Register:
        return self.stack_slot(f"[{size} x i8]", align)

    def words(self, words: Sequence[int | Register]) -> Register:
        """A table of them on the stack."""
        return self.stack_bytes(8 * len(words), 8).store_words(words)

    def variable(self, initial: Register) -> Variable:
        variable = Variable(self, initial.scalar, initial.lanes)
        variable.set(initial)
        return variable

    def label(self) -> str:
        return self.fresh("b")

    def place(self, label: str) -> None:
        """Begin the block `label`. The block before it must have ended."""
        self._lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        self.emit(f"br label %{label}")

    def branch(self, condition: Register, then: str, otherwise: str) -> None:
        self.emit(f"br {condition}, label %{then}, label %{otherwise}")

    def leave(self, value: Register | None = None) -> None:
        """Return. Code may follow; it is unreachable until the enclosing construct ends."""
        self.emit("ret void" if value is None else f"ret {value}")
        self.place(self.label())

    def finish(self, value: Register | None = None) -> None:
        self.emit("ret void" if value is None else f"ret {value}")

    @contextmanager
    def when(self, condition: Register, rarely: bool = False) -> Iterator[None]:
        then, after = self.label(), self.label()
        if rarely:
            condition = condition.intrinsic("expect", 0)
        self.branch(condition, then, after)
        self.place(then)
        yield
        self.jump(after)
        self.place(after)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """An endless loop. Gives the label after it, for `exit_if`."""
        head, after = self.label(), self.label()
        self.jump(head)
        self.place(head)
        yield after
        self.jump(head)
        self.place(after)

    def exit_if(self, condition: Register, label: str) -> None:
        onward = self.label()
        self.branch(condition, label, onward)
        self.place(onward)

    @contextmanager
    def loop(self, start: int | Register, stop: int | Register, step: int | Register = 1) -> Iterator[Register]:
        """`for i in range(start, stop, step)` over i64, for a positive step."""
        counter = self.variable(self.index(start))
        known_to_run = isinstance(start, int) and isinstance(stop, int) and start < stop
        head, after = self.label(), self.label()
        self.branch(self.constant("i1", 1) if known_to_run else counter.get() < stop, head, after)
        self.place(head)
        index = counter.get()
        yield index
        following = index.binary("add nsw", step)
        counter.set(following)
        self.branch(following < stop, head, after)
        self.place(after)


class Unit:
    """One LLVM module. Symbols are made by the compiler: no name from a model ever enters the text."""

    def __init__(self, sizes: Sequence[str] = (), is_aligned: bool = False) -> None:
        self.is_aligned = is_aligned
        """Whether each element lies at a multiple of its size. A GPU would load any other byte by byte."""
        self.sizes = sizes
        """The names of the open sizes, in the order of the context's table."""
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}
        self.globals: list[str] = []
        self.calls: Counter[str] = Counter()
        """How often each helper function is called, for those who ration inlining."""
        self._tables: dict[bytes, str] = {}

    def function(
        self, name: str, parameters: Sequence[str], returns: str = "void", exported: bool = False, attributes: str = ""
    ) -> Function:
        header = f"define {'' if exported else 'internal '}{{}} nounwind {attributes} #0"
        self.functions[name] = Function(self, name, parameters, returns, header)
        return self.functions[name]

    def table(self, data: bytes) -> str:
        """The symbol of read-only data, aligned to a cache line."""
        if data not in self._tables:
            name = self._tables[data] = f"table{len(self._tables)}"
            escaped = "\\" + data.hex("\\") if data else ""
            self.globals.append(f'@{name} = private unnamed_addr constant [{len(data)} x i8] c"{escaped}", align 64')
        return self._tables[data]

    def text(self) -> str:
        declared = [text for name, text in self.declarations.items() if name not in self.functions]
        defined = [function.text() for function in self.functions.values()]
        # Without these, LLVM splits 512-bit vectors in two on some CPUs.
        widths = 'attributes #0 = { "min-legal-vector-width"="512" "prefer-vector-width"="512" }'
        return "\n".join([*self.globals, *declared, *defined, widths, ""])
