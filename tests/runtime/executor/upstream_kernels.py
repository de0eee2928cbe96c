"""The kernels that TFRT's own tests call, and a driver that prints as its `bef_executor` does."""

import itertools
import sys
import threading

import numpy as np

from befit import Error
from befit.formats.bef.layout import LocationKind
from befit.formats.bef.reader import BefFile
from befit.runtime.execution import Execution
from befit.runtime.executor import Executable
from befit.runtime.kernels.registry import KernelRegistry
from befit.runtime.kernels.site import Control
from befit.runtime.routines import CANCELLED, Failure, Pending, resolve_all, suspendable


def say(line):
    sys.stdout.write(f"{line}\n")


def immediately(function):
    """A control kernel from `function(execution, *operands) -> results`."""

    def start(execution, operands):
        return function(execution, *operands)
        yield

    return start


def on_queue(site, routine_for):
    """A kernel whose work is a task on the work queue."""

    def enqueue(execution, *operands):
        def task():
            yield resolve_all(promised, (yield routine_for(execution, list(operands))))

        promised = [Pending() for _ in site.result_types]
        execution.enqueue(task())
        return list(promised)

    return Control(immediately(enqueue), is_late=True)


def queued(function):
    def bind(site):
        def compute(execution, *operands):
            try:
                return [function(*operands, *site.attributes(*[np.int32] * len(site.kernel.attributes)))][
                    : len(site.result_types)
                ]
            except Error as error:
                return [execution.fail(site.origin, error)]

        return on_queue(site, immediately(compute))

    return bind


class Tracked:
    """Reports its life. C++ moves each value into its register, and the expected output shows that."""

    def __init__(self, value):
        self.value = value
        say(f"constructed vt.value({value})\nmove constructed vt.value({value})")

    def __del__(self):
        say(f"destroyed vt.value({self.value})")


class Resource:
    def __init__(self):
        self.is_alive = True
        say("Allocated TestResource")

    def __del__(self):
        if self.is_alive:
            self.is_alive = False
            say("Destroyed TestResource")


class Counter:
    def __init__(self):
        self.value, self.lock = 0, threading.Lock()

    def add(self, amount=1):
        with self.lock:
            self.value += amount


def fail(message="something bad happened"):
    raise Error(message)


def fail_later(flag=1):
    return fail("something bad happened asynchronously") if flag else flag


def deallocate(resource):
    resource.__del__()
    say("tfrt_test.deallocate_resource done")


def cancel(execution, chain):
    execution.cancel()
    return [0, None]


def print_debug_info(site):
    names = [part.text for part in site.file.location(site.kernel.location) if part.kind == LocationKind.NAME]
    return lambda chain: say("".join(names) or "Kernel has no debug info")


def unique_location(site):
    is_unique = site.shared.setdefault(site.kernel.location, site) is site
    return (lambda: None) if is_unique else fail


def flatten(*, value: list):
    (text, numbers), (real,) = value
    return text, *numbers, real


def get_string(*, value: str) -> str:
    return value


def tracked_constant(*, value: np.int32) -> Tracked:
    return Tracked(value)


def cost(operand: int, *, id: int) -> int:
    say(f"id: {id}")
    return id


def registry():
    kernels = KernelRegistry()
    plain = {
        "print_hello": lambda: say("hello host executor!"),
        "count3.i32": lambda x: (x + 1, x + 2, x + 3),
        "get_string": get_string,
        "print_string": lambda text: say(f"string = {text}"),
        "append_string": lambda left, right: left + right,
        "print_bool": lambda chain, flag: say(str(flag).lower()),
        "fail": lambda: fail(),
        "logging": lambda text: print(text, file=sys.stderr),
        "allocate_resource": lambda: (Resource(), None),
        "deallocate_resource": deallocate,
        "use_sample_shared_context": lambda: ("sample_shared_context0", None),
        "flat": flatten,
        "identity": lambda chain, value: value,
        "make_indirect": lambda value: value,
        "multi_arg_result": lambda *values: values,
        "share_to_two": lambda value: (value, value),
        "as_chain": lambda value: None,
        "get_uniqueness": lambda value: sys.getrefcount(value) <= 3,
        "test_cost": cost,
        "atomic.create.i32": Counter,
        "atomic.inc.i32": lambda counter: counter.add(),
        "atomic.add.i32": lambda counter, amount: counter.add(amount),
        "atomic.get.i32": lambda counter: (counter.value, None),
        # These two are unit tests of C++ classes, which only report a string to the program.
        "async_value_get": lambda: "base1:base2:final_class:3",
        "async_value_ref": lambda: "available:2;unavailable;(3);available:3;unavailable;available:4",
    }
    copies = ("copy.with_delay.i32", "copy.with_delay.i64", "async_copy.i32", "async_copy.with_delay.i32")
    late = {
        **dict.fromkeys((*copies, "async_copy_2.i32", "async_constant.i32"), lambda value: value),
        **dict.fromkeys(("usleep", "blocking.usleep"), lambda time: say(f"Slept for {time} microseconds")),
        **dict.fromkeys((f"report_error{way}_async" for way in ("", "_concrete", "_indirect")), fail_later),
        "async_add.i32": lambda left, right: left + right,
    }
    bound = {
        **{name: queued(function) for name, function in late.items()},
        "do.async": lambda site: on_queue(site, lambda *call: site.callees[0].call(*call)),
        "cancel": lambda site: Control(immediately(cancel)),
        "partial_fail": lambda site: Control(
            immediately(lambda execution: [1, execution.fail(site.origin, Error("something bad happened"))])
        ),
        "print_debug_info": print_debug_info,
        "unique_loc": unique_location,
    }
    for name, function in plain.items():
        kernels.add(f"tfrt_test.{name}", function)
    for name, binder in bound.items():
        kernels._bind(f"tfrt_test.{name}", binder)
    kernels.add("vt.constant", tracked_constant)
    kernels.add("vt.add", lambda left, right: Tracked(left.value + right.value))
    kernels.add("vt.print", lambda tracked: say(f"print vt_value({tracked.value})"))
    kernels.add("tfrt_tutorial.create_coordinate", lambda x, y: (x, y))
    kernels.add("tfrt_tutorial.print_coordinate", lambda point: say(point))
    kernels.add("native_add", lambda left, right: left + right)
    kernels.add("native_error", lambda: fail())
    kernels._bind("native_async_add", queued(lambda left, right: left + right))
    return kernels


def spell(value, type, error_suffix):
    if isinstance(value, Failure):
        return f"<<error: {'Cancelled' if value is CANCELLED else value.message}{error_suffix}>>"
    return str(value) if type in ("i1", "i32", "i64") else f"{type} value"


def report(callee, execution, error_suffix):
    values = []
    for value in (yield callee.call(execution, [])):
        values.append((yield value) if isinstance(value, Pending) else value)
    if values:
        spelled = map(spell, values, callee.function.result_types, itertools.repeat(error_suffix))
        say(f"'{callee.function.name}' returned {','.join(spelled)}")
    return []


def run_all(data, threads=1, names=None, error_suffix=""):
    file = BefFile(data)
    functions = Executable(file, registry(), threads).functions
    for function in [functions[name].callee.function for name in names] if names else file.functions:
        if function.argument_types:
            say(f"--- Not running '{function.name}' because it has arguments.")
        else:
            say(f"--- Running '{function.name}':")
            execution = Execution(threads)
            execution.run(suspendable(report(functions[function.name].callee, execution, error_suffix), 0))
