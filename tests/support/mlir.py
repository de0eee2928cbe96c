"""Real MLIR as the judge of our bytecode: LLVM 23 inside jaxlib, and LLVM 24 inside IREE."""

import io
from pathlib import Path

from befit.formats import text
from befit.formats.bytecode import write_bytecode
from befit.ir import DictionaryAttr


def parse_with_llvm23(source):
    from jax._src.interpreters import mlir
    from jaxlib.mlir import ir

    # Later releases of JAX hand one context out again, and MLIR renames a resource that a context already has.
    context = getattr(mlir, "_create_ir_context", mlir.make_ir_context)()
    context.allow_unregistered_dialects = True
    return _parse(ir, source, context)


def parse_with_llvm24(source):
    from iree.compiler import ir

    context = ir.Context()
    context.allow_unregistered_dialects = True
    return _parse(ir, source, context)


def _parse(ir, source, context):
    return ir.Module.parseFile(str(source), context) if isinstance(source, Path) else ir.Module.parse(source, context)


def printed(real_module, locations=True):
    return real_module.operation.get_asm(print_generic_op_form=True, enable_debug_info=locations)


def bytecode_of(real_module, version=None):
    file = io.BytesIO()
    real_module.operation.write_bytecode(file, desired_version=version)
    return file.getvalue()


def written(module, *args, **options):
    return b"".join(write_bytecode(module, *args, **options))


def spelled(module, locations=True):
    """Our generic text. For ops that we do not define, properties and attributes count as one dictionary."""
    module = module.clone()
    for op in module.walk():
        if isinstance(op.properties, DictionaryAttr):
            op.attributes, op.properties = dict(op.properties.entries) | op.attributes, None
    return text.print_module(module, generic=True, locations=locations)
