"""CHLO: the operations that frameworks use above StableHLO. Its attributes are kept by their spelling."""

from befit.dialects.common import ConstantSyntax
from befit.dialects.encodings.stablehlo import ChloEncoding
from befit.dialects.stablehlo.inference import verify_types
from befit.dialects.stablehlo.inference.chlo import BROADCASTING
from befit.ir import Dialect, OpDefinition, Operation, Trait, Value
from befit.ir.assembly import Format
from befit.ir.codecs import INTEGER
from befit.ir.syntax import DialectSyntax, OpSyntax

_ELEMENTWISE = Trait.PURE | Trait.ELEMENTWISE
_UNARY = (
    "_asin_acos_kernel acos acosh asin asinh atan atanh bessel_i1e conj cosh digamma erf erf_inv erfc is_inf "
    "is_neg_inf is_pos_inf lgamma sinh square tan"
)
_BINARY = "mulhi next_after polygamma zeta"
_UNARY_FORM = Format("$operand attr-dict : type(operand) -> type(result)")
_BINARY_FORM = Format("$lhs, $rhs attr-dict : type(lhs), type(rhs) -> type(result)")
_TOP_K_FORM = Format("($operand, k = $k) attr-dict : type(operand) -> (type(values), type(indices))", k=INTEGER)
_FUNCTIONAL_FORM = Format("$lhs, $rhs attr-dict : functional-type")


def _op(
    name: str,
    operands: str,
    attributes: str = "",
    form: OpSyntax | None = None,
    results: str = "result",
    traits: Trait = Trait.PURE,
) -> OpDefinition:
    traits |= Trait.SELF_CONTAINED
    return OpDefinition(f"chlo.{name}", operands, results, attributes, traits=traits, syntax=form, verify=verify_types)


class _Syntax(DialectSyntax):
    def name_hint(self, op: Operation, value: Value) -> str | None:
        return ("values", "indices")[value.index] if op.name == "chlo.top_k" and len(op.results) == 2 else None


DIALECT = Dialect(
    "chlo",
    [
        *(_op(name, "operand", "", _UNARY_FORM, traits=_ELEMENTWISE) for name in _UNARY.split()),
        *(_op(name, "lhs rhs", "", _BINARY_FORM, traits=_ELEMENTWISE) for name in _BINARY.split()),
        *(
            _op(f"broadcast_{name}", "lhs rhs", "broadcast_dimensions?", _FUNCTIONAL_FORM)
            for name in BROADCASTING
            if name not in ("compare", "select")
        ),
        _op(
            "broadcast_compare", "lhs rhs", "broadcast_dimensions? comparison_direction compare_type?", _FUNCTIONAL_FORM
        ),
        _op("broadcast_select", "pred lhs rhs", "", Format("$pred, $lhs, $rhs attr-dict : functional-type")),
        _op("constant", "", "value", ConstantSyntax(), traits=Trait.PURE | Trait.CONSTANT),
        _op("constant_like", "operand", "value"),
        _op("ragged_dot", "lhs rhs group_sizes", "ragged_dot_dimension_numbers precision_config?"),
        _op("top_k", "operand", "k", _TOP_K_FORM, "values indices"),
        OpDefinition(
            "chlo.scan",
            "inputs* inits*",
            "results*",
            "dimension scan_dim_size? is_reverse? is_associative? operandSegmentSizes resultSegmentSizes",
            "body",
            Trait.PURE | Trait.ISOLATED,
        ),
    ],
    syntax=_Syntax(),
    encoding=ChloEncoding(),
)
