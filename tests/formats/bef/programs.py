"""Small programs for the BEF tests, and a generator of random ones."""

import warnings

from befit.formats import text
from befit.formats.bef.disassembler import disassemble
from befit.formats.bef.emitter import emit
from befit.formats.bef.reader import BefFile
from befit.runtime.executor import Executable

EVERYTHING = """
module @unit attributes {tfrt.compiled} { func.func @kernel() { func.return } }
func.func private @outside(i32) -> i32 attributes {tfrt.native}
func.func @plain(%x: i32) -> i32 attributes {tfrt.sync} {
  %y = tfrt.add.i32 %x, %x
  tfrt.return %y : i32
}
func.func @main(%flag: i1, %x: i32) -> (i32, !tfrt.chain) {
  %count = tfrt.constant.i32 3 loc(callsite("inner"("a.py":1:2) at fused["b.py":3:4, "c"]))
  %y = tfrt.if %flag, %x : (i32) -> i32 {
    %z = tfrt.call @outside(%x) : (i32) -> i32
    tfrt.return %z : i32
  } else {
    tfrt.return %x : i32
  }
  %sum = tfrt.repeat.i32 %count, %y : i32 {
    %next = tfrt.case %y [@plain, @outside] (%y) : (i32) -> i32
    tfrt.return %next : i32
  }
  %done = "test.attributes"() {
    a = [1, 2], b = ["s", [1.5 : f32], #corert.shape<2x?>, i32], c = dense<[[1, 2]]> : tensor<1x2xi16>,
    d = @unit::@kernel, e = "text", f = true
  } : () -> !tfrt.chain
  tfrt.return %sum, %done : i32, !tfrt.chain
}
"""


def to_bef(source, strip=False):
    return emit(text.parse(source, "test.mlir"), strip)


def to_text(data, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return text.print_module(disassemble(data), **options)


def load(source, kernels=None, threads=1, strip=False):
    return Executable(BefFile(to_bef(source, strip)), kernels, threads).functions


def wrap(value):
    return (value + 2**31) % 2**32 - 2**31


class RandomProgram:
    """A function `main(i32, i32) -> i32` as text, with a Python function that gives the same, or None for an error.

    With `copy`, the name of a kernel that returns its operand, some values pass through that kernel.
    """

    def __init__(self, random, copy=None):
        self._random, self._copy, self._functions, self._names = random, copy, [], 0
        self.expected = self._function("main", depth=2)
        self.source = "\n".join(self._functions)

    def _name(self):
        self._names += 1
        return f"v{self._names}"

    def _function(self, name, depth):
        body, evaluate = self._body("%a", "%b", depth)
        options = self._random.choice(["", "tfrt.cost_threshold = 1", "tfrt.merge_inter_dependent_streams = true"])
        self._functions.append(f"func.func @{name}(%a: i32, %b: i32) -> i32 attributes {{{options}}} {body}")
        return evaluate

    def _body(self, first, second, depth):
        values, lines, steps = [first, second], [], []
        for _ in range(self._random.randint(1, 7)):
            left, right = self._random.sample(range(len(values)), 2)
            result = f"%{self._name()}"
            line, step = self._op(result, values[left], values[right], depth)
            lines.append(line)
            steps.append((step, left, right))
            values.append(result)

        def evaluate(*known):
            known = list(known)
            for step, left, right in steps:
                known.append(step(known[left], known[right]))
            return known[-1]

        return "{{\n{}\ntfrt.return {} : i32\n}}".format("\n".join(lines), values[-1]), evaluate

    def _op(self, result, x, y, depth):
        def strict(function):
            return lambda a, b: None if a is None or b is None else function(a, b)

        kinds = ["constant", "add", "minus", "mul", "div", *["copy"] * 2 * bool(self._copy)]
        kind = self._random.choice(kinds + ["call", "cond", "if", "repeat"] * bool(depth))
        test = f"{result}_test = tfrt.lessequal.i32 {x}, {y}\n"
        match kind:
            case "constant":
                value = self._random.choice([0, 1, -7, 2**31 - 1, self._random.randint(-99, 99)])
                return f"{result} = tfrt.constant.i32 {value}", lambda a, b: value
            case "copy":
                return f'{result} = "{self._copy}"({x}) {{tag = [1, 2]}} : (i32) -> i32', lambda a, b: a
            case "div":
                divide = strict(lambda a, b: wrap(int(a / b)) if b else None)
                return f"{result}, {result}_rest = tfrt.div.i32 {x}, {y}", divide
            case "call" | "cond":
                names = [self._name() for _ in range(1 + (kind == "cond"))]
                callees = [self._function(name, depth - 1) for name in names]
                head = "tfrt.call" if kind == "call" else f"tfrt.cond {result}_test"
                line = f"{test}{result} = {head} @{' @'.join(names)}({x}, {y}) : (i32, i32) -> i32"
                return line, strict(lambda a, b: callees[0 if a <= b else -1](a, b))
            case "if":
                (then, on_true), (otherwise, on_false) = self._body(x, y, depth - 1), self._body(x, y, depth - 1)
                line = f"{test}{result} = tfrt.if {result}_test, {x}, {y} : (i32, i32) -> i32 {then} else {otherwise}"
                return line, strict(lambda a, b: (on_true if a <= b else on_false)(a, b))
            case "repeat":
                name = self._name()
                step = strict(self._function(name, depth - 1))
                body = f"%n = tfrt.call @{name}({x}, {y}) : (i32, i32) -> i32 tfrt.return %n, {y} : i32, i32"
                line = f"{result}, {result}_y = tfrt.repeat.i32 {result}_n, {x}, {y} : i32, i32 {{ {body} }}"
                return f"{result}_n = tfrt.constant.i32 2\n{line}", lambda a, b: step(step(a, b), b)
        function = {"add": int.__add__, "minus": int.__sub__, "mul": int.__mul__}[kind]
        return f"{result} = tfrt.{kind}.i32 {x}, {y}", strict(lambda a, b: wrap(function(a, b)))
