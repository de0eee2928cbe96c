"""How fast MLIR text is parsed, against xDSL and C++ MLIR in the same run, and how that scales.

    python benchmarks/formats.py [--ops 100000]

Each module is printed by MLIR itself (inside jaxlib), and one op in six is a constant that differs from its
neighbours. xDSL only parses; C++ MLIR parses and verifies; befit is timed both ways.
"""

import argparse
import gc
import random
import time

from bytecode import OPS_IN_A_FUNCTION, program, seconds
from jax._src.interpreters import mlir
from jaxlib.mlir import ir
from xdsl.context import Context
from xdsl.dialects import arith, builtin, func
from xdsl.parser import Parser

import befit
from befit.formats import text


def scalar_program(ops):
    """Integer arithmetic in which no two constants are alike."""
    choose, lines = random.Random(0), []
    for function in range(max(1, ops // OPS_IN_A_FUNCTION)):
        lines.append(f"func.func @f{function}(%v0: i32, %v1: i32) -> i32 {{")
        for n in range(2, OPS_IN_A_FUNCTION):
            name = choose.choice(["addi", "subi", "muli", "xori", "maxsi"])
            work = f"{name} %v{n - 1}, %v{choose.randrange(n)}" if n % 6 else f"constant {len(lines)}"
            lines.append(f"%v{n} = arith.{work} : i32")
        lines.append(f"return %v{OPS_IN_A_FUNCTION - 1} : i32\n}}")
    return "\n".join(lines)


CASES = {
    "arith, custom": (scalar_program, False),
    "arith, generic": (scalar_program, True),
    "StableHLO, generic": (program, True),
}


def printed_by_mlir(source, generic):
    return ir.Module.parse(source, mlir.make_ir_context()).operation.get_asm(print_generic_op_form=generic)


def seconds_once(work, *arguments):
    gc.collect()
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def growth(source, tenth):
    """Ten small runs surround each large one and take as long, so a busy machine slows both alike."""
    rounds = [[seconds_once(text.parse, each) for each in [*[tenth] * 5, source, *[tenth] * 5]] for _ in range(3)]
    large = sum(times.pop(5) for times in rounds)
    return 10 * large / sum(map(sum, rounds))


def xdsl_seconds(source):
    """One run, which takes long enough. xDSL reads StableHLO as unregistered ops."""
    context = Context(allow_unregistered=True)
    for dialect in (builtin.Builtin, func.Func, arith.Arith):
        context.load_dialect(dialect)
    return seconds_once(Parser(context, source).parse_module)


def compare(name, ops):
    make, generic = CASES[name]
    source, tenth = (printed_by_mlir(make(count), generic) for count in (ops, ops // 10))
    data = source.encode()
    ours, verified, native = seconds(
        lambda: text.parse(source),
        lambda: befit.read(data),
        lambda: ir.Module.parse(source, mlir.make_ir_context()),
    )
    peer = xdsl_seconds(source)
    print(
        f"{name:19}{ops / ours:9,.0f}{ops / verified:10,.0f}{ops / peer:8,.0f}{ops / native:10,.0f}"
        f"{peer / ours:12.1f}{growth(source, tenth):14.1f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ops", type=int, default=100_000)
    ops = parser.parse_args().ops
    print("ops a second           befit  verified    xDSL  C++ MLIR  befit/xDSL  10x ops take")
    for name in CASES:
        compare(name, ops)


if __name__ == "__main__":
    main()
