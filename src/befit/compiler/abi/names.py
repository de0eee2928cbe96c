"""Keeping a model's own names apart from those that the compiler needs."""

from befit.compiler.abi.wrappers import exported_functions
from befit.dialects.flow import KERNELS
from befit.dialects.iree_input import ABI, PUBLIC_NAME
from befit.ir import Module, StringAttr
from befit.ir.symbols import claim_name, rename_symbols, symbols_of, unused_name


def settle_variable_names(module: Module) -> None:
    """Rename variables whose names a wrapper or the kernels will need, before the file and its builds record them."""
    symbols, needed = symbols_of(module), {*exported_functions(module), KERNELS}
    taken = {*symbols, *needed}
    clashing = [name for name, op in symbols.items() if name in needed and op.name == "util.global"]
    rename_symbols(module, {name: claim_name(name, taken) for name in clashing})


def free_name_of_kernels(module: Module) -> None:
    """Rename a symbol that is called `kernels`. If it is a wrapper, the host phase restores its public name."""
    symbols = symbols_of(module)
    if (holder := symbols.get(KERNELS)) is not None:
        if ABI in holder.attributes:
            holder.attributes[PUBLIC_NAME] = StringAttr(KERNELS)
        rename_symbols(module, {KERNELS: unused_name(KERNELS, symbols)})
