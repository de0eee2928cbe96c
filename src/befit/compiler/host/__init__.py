"""The host phase: wrappers become tfrt functions, and what they launch goes into `tfrt.compiled` modules."""

from befit.compiler.abi.wrappers import wrappers_of
from befit.compiler.host.compiled_modules import compiled_module
from befit.compiler.host.functions import CONTROL, host_function
from befit.dialects import func, host, tfrt
from befit.ir import Module, Operation
from befit.ir.symbols import Symbols, claim_name, symbols_of

_KERNELS = {definition.name for definition in host.DIALECT.operations} | {"tfrt.merge.chains", "tfrt.return", *CONTROL}


def lower_to_host(module: Module) -> None:
    """Expects the end of the stream phase. The values of constants and variables are left to the file."""
    symbols, taken = Symbols(module), set(symbols_of(module))
    compiled: dict[Operation, Operation] = {}
    functions = []
    for wrapper in wrappers_of(module):
        for launch in wrapper.body:
            if launch.name == "stream.launch" and (entry := symbols.callee(launch)) not in compiled:
                name = claim_name(f"{func.name_of(wrapper)}_code", taken)
                compiled[entry] = compiled_module(name, entry, symbols)
        functions.append(host_function(wrapper, symbols, compiled))
    for op in module.body:
        op.detach()
    module.attributes = {}
    for op in (*compiled.values(), *functions):
        module.body.append(op)


def verify_host(module: Module) -> None:
    """Only compiled modules, and functions of host kernels, are left."""
    for top in module.body:
        if not tfrt.is_compiled_module(top):
            for op in top.body if top.name == "func.func" else [top]:
                if op.name not in _KERNELS:
                    raise op.error("must be gone by the end of the host phase")
