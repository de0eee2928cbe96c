"""A stand-in for NVIDIA's driver, behind the real `cuda-bindings`. It runs the kernels' own LLVM IR, thread by thread.

It is as strict as `cuda.h` allows a driver to be:

- A call needs `cuInit`, and then a current context. Handles, sizes and ranges must be valid.
- The host cannot touch the device's memory. New memory holds no zeros, and a page that faults follows it.
- Work on a stream happens only when somebody waits for it.
- A load or a store that is not aligned as the code says is a failed launch. Threads run from the last to the first.
"""

import collections
import contextlib
import ctypes
import functools
import itertools
import mmap
import re
import subprocess
import tempfile
import threading
import traceback
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

from befit.codegen.objects import compile_object
from befit.codegen.target import Target
from befit.runtime.linker import Library, protect

INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, NO_DEVICE = 1, 2, 3, 100
INVALID_CONTEXT, INVALID_HANDLE, NOT_FOUND, MISALIGNED = 201, 400, 500, 716
CONTEXT, OUT = 0xC0, POINTER(c_uint64)
_LIBRARY = """
int (*find)(const char *, void **);
int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long flags, int *found) {
    return find(name, function);
}
"""
_RUNTIME = """
@place = internal global [4 x i32] zeroinitializer
@misaligned = internal global i64 0
define internal void @check(ptr %address, i64 %mask) {
  %bits = ptrtoint ptr %address to i64
  %low = and i64 %bits, %mask
  %before = load i64, ptr @misaligned
  %after = or i64 %before, %low
  store i64 %after, ptr @misaligned
  ret void
}
"""
_REGISTER = """define internal i32 @read.{name}.x() {{
  %value = load i32, ptr getelementptr (i32, ptr @place, i64 {at})
  ret i32 %value
}}
"""
_RUNNER = """define i64 @run_{name}(ptr %parameter, i32 %blocks, i32 %width) {{
start:
  %words = load [{count} x i64], ptr %parameter
  store i64 0, ptr @misaligned
  store i32 %width, ptr getelementptr (i32, ptr @place, i64 2)
  store i32 %blocks, ptr getelementptr (i32, ptr @place, i64 3)
  %threads = mul i32 %blocks, %width
  br label %loop
loop:
  %left = phi i32 [%threads, %start], [%number, %loop]
  %number = sub i32 %left, 1
  %thread = urem i32 %number, %width
  %block = udiv i32 %number, %width
  store i32 %thread, ptr @place
  store i32 %block, ptr getelementptr (i32, ptr @place, i64 1)
  call void @{name}([{count} x i64] %words)
  %more = icmp ne i32 %number, 0
  br i1 %more, label %loop, label %end
end:
  %faults = load i64, ptr @misaligned
  ret i64 %faults
}}
"""


class Refusal(Exception):
    pass


def require(condition, status):
    if not condition:
        raise Refusal(status)


def for_the_cpu(text):
    """Gives the code, and the words of each kernel's parameter."""
    kernels = {name: int(count) for name, count in re.findall(r"ptx_kernel void @(\w+)\(\[(\d+) x", text)}
    text = re.sub(r"declare i32 @llvm\.nvvm.*", "", text).replace("@llvm.nvvm.read.ptx.sreg.", "@read.")
    access = r"(?m)^  (?:%\w+ = load|store) .*, (ptr [%@][\w.]+), align (\d+)$"
    text = re.sub(access, lambda x: f"  call void @check({x[1]}, i64 {int(x[2]) - 1})\n" * (x[2] != "1") + x[0], text)
    registers = (_REGISTER.format(name=name, at=at) for at, name in enumerate(["tid", "ctaid", "ntid", "nctaid"]))
    runners = (_RUNNER.format(name=name, count=count) for name, count in kernels.items())
    whole = "".join([text.replace("ptx_kernel", "internal"), _RUNTIME, *registers, *runners])
    return Library([compile_object(whole, Target.host())]), kernels


def api(*parameters, needs_context=True):
    def declare(method):
        method.parameters, method.needs_context = parameters, needs_context
        return method

    return declare


class StandIn:
    def __init__(self):
        self.capability, self.has_device, self.memory_left = (9, 0), True, 1 << 32
        self.calls, self.texts, self.blocks = collections.Counter(), {}, {}
        self._is_ready, self._contexts, self._handles = False, threading.local(), {}
        self._numbers, self._callbacks = itertools.count(0x1000, 16), []
        self._lock, self._visitors = threading.RLock(), 0

    def install(self):
        with tempfile.TemporaryDirectory() as folder:
            command = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1"]
            subprocess.run(command, input=_LIBRARY.encode(), cwd=folder, check=True)
            library = ctypes.CDLL(Path(folder, "libcuda.so.1"))
        self._finder = ctypes.CFUNCTYPE(c_int, c_char_p, POINTER(c_void_p))(self._find)
        c_void_p.in_dll(library, "find").value = ctypes.cast(self._finder, c_void_p).value

    def _find(self, name, function):
        function[0] = None
        if method := getattr(self, name.decode(), None):
            self._callbacks.append(ctypes.CFUNCTYPE(c_int, *method.parameters)(functools.partial(self._call, method)))
            function[0] = ctypes.cast(self._callbacks[-1], c_void_p)
        return 0

    def _call(self, method, *arguments):
        self.calls[method.__name__] += 1
        try:
            require(self._is_ready or method.__name__ == "cuInit", NOT_INITIALIZED)
            require(getattr(self._contexts, "depth", 0) or not method.needs_context, INVALID_CONTEXT)
            method(*arguments)
        except Refusal as refusal:
            return refusal.args[0]
        except Exception:  # ctypes would print it, and report success
            traceback.print_exc()
            return 999
        return 0

    def _new(self, out, thing):
        self._handles[number := next(self._numbers)] = thing
        out[0] = number

    def _known(self, handle, kind):
        require(isinstance(self._handles.get(handle), kind), INVALID_HANDLE)
        return self._handles[handle]

    def holds(self, address, size=0):
        return any(start <= address <= address + size <= start + n for start, (n, *_) in list(self.blocks.items()))

    @contextlib.contextmanager
    def visiting(self):
        """Only meanwhile can this process touch the device's memory."""
        for change, protection in (1, mmap.PROT_READ | mmap.PROT_WRITE), (-1, 0):
            with self._lock:
                self._visitors += change
                for _, _, pages in list(self.blocks.values()) if self._visitors == (change > 0) else ():
                    protect(*pages, protection)
            if change > 0:
                yield

    @api(c_uint, needs_context=False)
    def cuInit(self, flags):
        require(flags == 0, INVALID_VALUE)
        require(self.has_device, NO_DEVICE)
        self._is_ready = True

    @api(POINTER(c_int), c_int, needs_context=False)
    def cuDeviceGet(self, device, ordinal):
        require(ordinal == 0, INVALID_VALUE)
        device[0] = 0

    @api(POINTER(c_int), c_int, c_int, needs_context=False)
    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = dict(zip((75, 76), self.capability))[attribute]

    @api(OUT, c_int, needs_context=False)
    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = CONTEXT

    @api(c_uint64, needs_context=False)
    def cuCtxPushCurrent(self, context):
        require(context == CONTEXT, INVALID_CONTEXT)
        self._contexts.depth = getattr(self._contexts, "depth", 0) + 1

    @api(OUT)
    def cuCtxPopCurrent(self, context):
        self._contexts.depth -= 1

    @api(OUT, c_uint)
    def cuStreamCreate(self, stream, flags):
        require(flags in (0, 1), INVALID_VALUE)
        self._new(stream, collections.deque())

    @api(c_uint64)
    def cuStreamSynchronize(self, stream):
        work, faults = self._known(stream, collections.deque), 0
        with self.visiting():
            while work:
                faults |= work.popleft()()
        require(not faults, MISALIGNED)

    @api()
    def cuCtxSynchronize(self):
        for handle, thing in list(self._handles.items()):
            if isinstance(thing, collections.deque):
                self.cuStreamSynchronize(handle)

    @api(OUT, c_char_p)
    def cuModuleLoadData(self, module, image):
        self._new(module, for_the_cpu(self.texts[image]))

    @api(c_uint64)
    def cuModuleUnload(self, module):
        self._known(module, tuple)
        del self._handles[module]

    @api(OUT, c_uint64, c_char_p)
    def cuModuleGetFunction(self, function, module, name):
        require(name.decode() in self._known(module, tuple)[1], NOT_FOUND)
        self._new(function, [module, name.decode()])

    @api(OUT, c_size_t)
    def cuMemAlloc(self, address, size):
        require(size > 0, INVALID_VALUE)
        require(size <= self.memory_left, OUT_OF_MEMORY)
        rounded = size + -size % 64  # a real one is aligned to 256, but this brings the guard page nearer
        usable = rounded + -rounded % mmap.PAGESIZE
        mapping = mmap.mmap(-1, usable + mmap.PAGESIZE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
        ctypes.memset(start, 0xA5, usable)
        with self._lock:
            protect(start + usable * bool(self._visitors), len(mapping) - usable * bool(self._visitors), 0)
            self.blocks[start + usable - rounded] = size, mapping, (start, usable)
        address[0], self.memory_left = start + usable - rounded, self.memory_left - size

    @api(c_uint64)
    def cuMemFree(self, address):
        require(address in self.blocks, INVALID_VALUE)
        with self._lock:
            self.memory_left += self.blocks.pop(address)[0]

    def _copy(self, target, source, size, stream, sides):
        require([self.holds(target, size), self.holds(source, size)] == sides, INVALID_VALUE)
        self._known(stream, collections.deque).append(lambda: ctypes.memmove(target, source, size) * 0)

    @api(c_uint64, c_uint64, c_size_t, c_uint64)
    def cuMemcpyHtoDAsync(self, *arguments):
        self._copy(*arguments, [True, False])

    @api(c_uint64, c_uint64, c_size_t, c_uint64)
    def cuMemcpyDtoHAsync(self, *arguments):
        self._copy(*arguments, [False, True])

    @api(c_uint64, c_uint64, c_size_t, c_uint64)
    def cuMemcpyDtoDAsync(self, *arguments):
        self._copy(*arguments, [True, True])

    @api(c_uint64, *[c_uint] * 7, c_uint64, POINTER(POINTER(c_uint64)), c_void_p)
    def cuLaunchKernel(self, function, blocks, rows, layers, width, height, depth, shared, stream, parameters, extra):
        module, name = self._known(function, list)
        library, kernels = self._known(module, tuple)
        require(0 < blocks < 2**31 and 0 < width <= 256 and {rows, layers, height, depth} == {1}, INVALID_VALUE)
        words = (c_uint64 * kernels[name])(*parameters[0][: kernels[name]])  # the driver copies them at once
        require(not extra and all(word < 2**40 or self.holds(word) for word in words), INVALID_VALUE)
        run = ctypes.CFUNCTYPE(c_uint64, c_void_p, c_uint, c_uint)(library.address(f"run_{name}"))
        self._known(stream, collections.deque).append(lambda: library and run(words, blocks, width))
