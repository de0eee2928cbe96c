"""Each pass keeps the bytes that a program reads and writes, whatever ran before it."""

import itertools
import random

import pytest

import befit
from befit.dialects import registry
from befit.formats.text import parse, print_module
from befit.ir.verifier import verify
from tests.stream_machine import Machine

R = "!stream.resource<staging>"
CLEAN_UPS = [
    "iree-stream-fold-subviews",
    "iree-util-simplify-global-accesses",
    "iree-util-apply-patterns",
    "iree-util-fold-globals",
    "iree-util-fuse-globals",
    "iree-util-ipo",
]
GLOBALS = {"plain": R, "twin": R, "preset": R, "pointed": R, "fixed": R, "n": "index", "m": "index", "k": "index"}
PRELUDE = f"""
util.global private mutable @plain : {R}
util.global private mutable @twin : {R}
util.global private mutable @preset : {R} = dense<0> : tensor<64xi8>
util.global private mutable @pointed : {R}
util.global private mutable @fixed : {R}
util.global private mutable @n = 1 : index
util.global private mutable @m = 1 : index
util.global private mutable @k : index
util.func private @external({R}) -> {R}
util.initializer {{
  %c2 = arith.constant 2 : index
  %c32 = arith.constant 32 : index
  %c64 = arith.constant 64 : index
  %whole = stream.resource.alloc uninitialized : {R}{{%c64}}
  %part = stream.resource.subview %whole[%c2] : {R}{{%c64}} -> {R}{{%c32}}
  util.global.store %part, @plain : {R}
  util.global.store %part, @twin : {R}
  util.global.store %whole, @pointed : {R}
  util.global.store %part, @fixed : {R}
  util.global.store %c2, @k : index
  util.return
}}
"""


def typed(values, types, brackets=""):
    text = f"{', '.join(values)} : {', '.join(types)}" if values else ""
    return f"({text})" if brackets and text else text


class Writer:
    """Every resource has at least 5 bytes, and each `index` in scope is below 5. Calls burn fuel, so recursion ends."""

    def __init__(self, seed):
        self.random, self.names, self.lines = random.Random(seed), itertools.count(), [PRELUDE]
        self.signatures = {f"f{number}": (self.types(), self.types()) for number in range(self.random.randint(1, 3))}
        self.function("public", "main", ["index", R], self.types())
        for name, (inputs, results) in self.signatures.items():
            self.function("private", name, inputs, results)

    def types(self):
        return self.random.choices([R, R, "index"], k=self.random.randint(1, 3))

    def fresh(self, scope, types):
        names = [f"%v{next(self.names)}" for _ in types]
        scope += zip(names, types)
        return names

    def declare(self, scope, types):
        return ", ".join(f"{name}: {type}" for name, type in zip(self.fresh(scope, types), types))

    def pick(self, scope, *types):
        fitting = [[name for name, known in scope if known == type] for type in types]
        return [names[-1 - int(self.random.expovariate(0.5)) % len(names)] for names in fitting]

    def emit(self, text, scope=None, types=("",)):
        names = self.fresh([] if scope is None else scope, types)
        self.lines.append(f"{', '.join(names)} = {text}" if names else text)
        return names[0] if names else None

    def condition(self, scope):
        return self.emit("arith.cmpi slt, {}, {} : index".format(*self.pick(scope, "index", "index")))

    def function(self, visibility, name, inputs, results):
        scope = [(f"%c{number}", "index") for number in range(4)]
        arguments = self.declare(scope, inputs)
        self.lines.append(f"util.func {visibility} @{name}(%fuel: index, {arguments}) -> ({', '.join(results)}) {{")
        self.lines += [f"%c{number} = arith.constant {number} : index" for number in (0, 1, 2, 3, 8, 64)]
        scope.insert(0, (self.emit(f"stream.resource.alloc uninitialized : {R}{{%c64}}"), R))
        for _ in range(self.random.randint(1, 3)):
            self.statements(scope, 0)
            self.random.choice([self.diamond, self.back_edge, lambda _: None])(scope)
        self.lines.append(f"util.return {typed(self.pick(scope, *results), results)}\n}}")

    def jump(self, label, scope, types):
        return f"^{label}{typed(self.pick(scope, *types), types, '()')}"

    def diamond(self, scope):
        left, right, dead, join = (f"b{next(self.names)}" for _ in range(4))
        forked, joined = self.types(), self.types()
        to_left, to_right, to_join = (
            self.jump(*x) for x in [(left, scope, forked), (right, scope, []), (join, scope, joined)]
        )
        if self.random.random() < 0.5:
            self.lines.append(f"cf.cond_br {self.condition(scope)}, {to_left}, {to_right}")
        else:
            flag = self.emit(f"arith.index_cast {self.pick(scope, 'index')[0]} : index to i32")
            self.lines.append(
                f"cf.switch {flag} : i32, [default: {to_left}, 1: {to_join}, 2: {to_right}, 3: {to_left}]"
            )
        for label, types in ((left, forked), (right, []), (dead, [R])):
            inner = [*scope]
            self.lines.append(f"^{label}({self.declare(inner, types)}):" if types else f"^{label}:")
            self.statements(inner, 1)
            self.lines.append(f"cf.br {self.jump(join, inner, joined)}")
        self.lines.append(f"^{join}({self.declare(scope, joined)}):")

    def back_edge(self, scope):
        head, after, types = f"b{next(self.names)}", f"b{next(self.names)}", self.types()
        self.lines.append(f"cf.br ^{head}({typed(['%c0', *self.pick(scope, *types)], ['index', *types])})")
        self.lines.append(f"^{head}({self.declare(scope, ['index', *types])}):")
        following = self.emit(f"arith.addi {scope[-1 - len(types)][0]}, %c1 : index")
        self.statements(scope, 1)
        again = self.emit(f"arith.cmpi slt, {following}, %c3 : index")
        state = typed([following, *self.pick(scope, *types)], ["index", *types])
        self.lines.append(f"cf.cond_br {again}, ^{head}({state}), ^{after}\n^{after}:")

    def region(self, opening, scope, depth, types, first=()):
        self.lines.append(opening)
        self.statements(scope, depth + 1)
        self.lines.append(f"scf.yield {typed([*first, *self.pick(scope, *types)], ['index'] * len(first) + types)}\n}}")

    def statements(self, scope, depth):
        for _ in range(self.random.randrange(6 - depth)):
            if depth < 2 and self.random.random() < 0.3:
                self.structure(scope, depth)
            else:
                self.statement(scope)

    def statement(self, scope):
        resource, other, number = self.pick(scope, R, R, "index")
        name, type = self.random.choice(list(GLOBALS.items()))
        kind = self.random.choice(["view"] * 3 + ["write", "load"] * 2 + ["read", "store", "select", "external"])
        sized = f"{R}{{{(size := self.emit(f'stream.resource.size {resource} : {R}'))}}}"
        match kind:
            case "view":
                offset = self.emit(
                    f"arith.select {self.emit(f'arith.cmpi slt, %c8, {size} : index')}, {number}, %c0 : index"
                )
                length = self.emit(f"arith.subi {size}, {offset} : index")
                self.emit(f"stream.resource.subview {resource}[{offset}] : {sized} -> {R}{{{length}}}", scope, [R])
            case "read":
                self.emit(f"stream.resource.load {resource}[{number}] : {sized} -> i8")
            case "write":
                value = self.emit(f"arith.constant {self.random.randrange(100)} : i8")
                self.lines.append(f"stream.resource.store {value}, {resource}[{number}] : i8 -> {sized}")
            case "load":
                self.emit(f"util.global.load @{name} : {type}", scope, [type])
            case "store" if name == "pointed":
                pointer = self.emit(f"util.global.address @pointed : !util.ptr<{R}>")
                self.lines.append(f"util.global.store.indirect {resource}, {pointer} : {R} -> !util.ptr<{R}>")
            case "store" if name not in ("fixed", "k"):
                together = {"plain": ["twin"], "n": ["m"]}.get(name, [])
                value = resource if type == R else number
                self.lines += [f"util.global.store {value}, @{each} : {type}" for each in (name, *together)]
            case "select":
                self.emit(f"arith.select {self.condition(scope)}, {resource}, {other} : {R}", scope, [R])
            case "external":
                self.emit(f"util.call @external({resource}) : ({R}) -> {R}", scope, [R])

    def structure(self, scope, depth):
        kind, types = self.random.choice(["if", "switch", "for", "while", "call", "call"]), self.types()
        callee = self.random.choice(list(self.signatures))
        types = self.signatures[callee][1] if kind == "call" else types
        listed, inner, results = ", ".join(types), [*scope], []
        head = ", ".join(self.fresh(results, types))
        state = ", ".join(f"{new} = {old}" for old, new in zip(self.pick(scope, *types), self.fresh(inner, types)))
        if kind == "if":
            self.region(f"{head} = scf.if {self.condition(scope)} -> ({listed}) {{", [*scope], depth, types)
            self.region("else {", [*scope], depth, types)
        elif kind == "switch":
            self.lines.append(f"{head} = scf.index_switch {self.pick(scope, 'index')[0]} -> {listed}")
            for case in ("case 1", "case 2", "default")[self.random.randrange(3) :]:
                self.region(case + " {", [*scope], depth, types)
        elif kind == "for":
            bounds = f"{self.fresh(inner, ['index'])[0]} = %c0 to {self.pick(scope, 'index')[0]} step %c1"
            self.region(f"{head} = scf.for {bounds} iter_args({state}) -> ({listed}) {{", inner, depth, types)
        elif kind == "while":
            count, total, index = self.fresh([], ["index"] * 3)
            self.lines.append(
                f"{total}, {head} = scf.while ({count} = %c0, {state}) : (index, {listed}) -> (index, {listed}) {{"
            )
            again = self.emit(f"arith.cmpi slt, {count}, %c2 : index")
            self.lines.append(f"scf.condition({again}) {typed([count, *self.pick(inner, *types)], ['index', *types])}")
            inner = [*scope]
            self.lines.append(f"}} do {{\n^body({index}: index, {self.declare(inner, types)}):")
            self.region("", inner, depth, types, [self.emit(f"arith.addi {index}, %c1 : index")])
        else:
            inputs, called = self.signatures[callee][0], []
            self.lines.append(f"{head} = scf.if {self.emit('arith.cmpi slt, %c0, %fuel : index')} -> ({listed}) {{")
            arguments = ", ".join([self.emit("arith.subi %fuel, %c1 : index"), *self.pick(scope, *inputs)])
            self.emit(f"util.call @{callee}({arguments}) : (index, {', '.join(inputs)}) -> ({listed})", called, types)
            self.lines.append(f"scf.yield {typed([name for name, _ in called], types)}\n}}")
            self.region("else {", [*scope], depth, types)
        scope += results


def observe(module):
    machine = Machine(module)
    argument = machine.allocate(bytes(range(40)))
    return [machine.call("main", 2, number, argument) for number in (1, 3)], machine.trace


def check(seed):
    module = parse("\n".join(Writer(seed).lines))
    expected = observe(module)
    order = random.Random(seed).sample(CLEAN_UPS, len(CLEAN_UPS))
    for name in [*order[:1], "iree-stream-propagate-subviews", *(CLEAN_UPS if seed % 2 else order)]:
        befit.run_passes(module, [name])
        verify(module, registry())
        assert observe(module) == expected, f"seed {seed}, after {name}:\n{print_module(module)}"
    return len(expected[1])


@pytest.mark.parametrize("batch", range(4))
def test_passes_keep_what_is_read_and_written(batch):
    assert sum(check(seed) for seed in range(20 * batch, 20 * batch + 20)) > 100
