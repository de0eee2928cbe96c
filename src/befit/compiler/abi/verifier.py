"""What the import phase and the abi phase must leave."""

from befit.compiler.abi.wrappers import entries_of, exported_functions, wrappers_of
from befit.dialects import func, graph
from befit.dialects.common import is_static
from befit.dialects.iree_input import ABI
from befit.errors import Error
from befit.ir import Module, TensorType
from befit.ir.symbols import is_public
from befit.sizes import is_open


def verify_exports(module: Module) -> None:
    """Some function is exported, and none has a size that is an expression."""
    if not (exported := exported_functions(module)):
        if wrappers_of(module):
            raise Error("the module is past import, and lacks the resources that --stop-after writes to a file")
        raise Error("the model has no public function to compile")
    for function in exported.values():
        types = func.type_of(function).inputs + func.type_of(function).results
        if any(is_open(*type.shape) for type in types if isinstance(type, TensorType)):
            raise function.error("has a size such as ${n}, which a model writes as ?")


def verify_wrappers(module: Module) -> None:
    """Only wrappers are public, and they call StableHLO functions of static shapes."""
    for function in func.functions(module):
        if is_public(function) and ABI not in function.attributes:
            raise function.error("is public, which only a wrapper may be by the end of the abi phase")
    for entry in entries_of(module):
        type = func.type_of(entry)
        if graph.dialect_of(entry) or not all(map(is_static, type.inputs + type.results)):
            raise entry.error("must be StableHLO with static shapes by the end of the abi phase")
