"""A user's Python function as a kernel. Its annotations are checked against each use when a program is loaded."""

from __future__ import annotations

import inspect
import re
import typing
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from befit.errors import Error
from befit.runtime.execution import Execution
from befit.runtime.kernels.site import UNKNOWN_TYPE, Control, Implementation, Site, attribute_code
from befit.runtime.routines import CANCELLED, Routine, suspendable

_REGISTER_TYPES: dict[Any, str] = {
    bool: "i1",
    int: r"[su]?i\d+|index",
    float: r"b?f\d+",
    complex: "complex<.*>",
    None: r"!tfrt\.chain",
}
"""The register types that each annotation accepts. Other annotations accept any."""


class TypedKernel:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        try:
            signature = inspect.signature(function, eval_str=True)
        except (NameError, TypeError, ValueError) as error:
            raise Error(f"cannot read the signature of the kernel '{name}': {error}") from None
        parameters = signature.parameters.values()
        self._function = function
        self._result = signature.return_annotation
        self._operands = [each.annotation for each in parameters if each.kind < each.VAR_POSITIONAL]
        self._rest = [each.annotation for each in parameters if each.kind == each.VAR_POSITIONAL]
        # BEF stores no names for the executor, only the values in the order of their names.
        self._attributes = dict(
            sorted((each.name, each.annotation) for each in parameters if each.kind == each.KEYWORD_ONLY)
        )
        for attribute, annotation in self._attributes.items():
            try:
                attribute_code(annotation)
            except Error:
                raise Error(f"the kernel '{name}' needs an attribute type as the annotation of '{attribute}'") from None

    def bind(self, site: Site) -> Implementation:
        site.expect_count("function", site.callees, 0)
        operands = self._operands + self._rest * (len(site.operand_types) - len(self._operands))
        function = self._function
        if attributes := dict(zip(self._attributes, site.attributes(*self._attributes.values()))):
            function = partial(function, **attributes)
        function = site.taking([UNKNOWN_TYPE] * len(operands), function)
        _check_types(site, "operand", site.operand_types, operands)
        self._check_results(site)
        if not inspect.iscoroutinefunction(self._function):
            return function
        count = len(site.result_types)
        return Control(
            lambda execution, operands: suspendable(_await(site, function, execution, operands), count), True
        )

    def _check_results(self, site: Site) -> None:
        parts = typing.get_args(self._result) if typing.get_origin(self._result) is tuple else ()
        is_one_value = len(site.result_types) == 1 and site.result_types[0].startswith(("!", "tuple", UNKNOWN_TYPE))
        if parts and ... not in parts and not is_one_value:
            site.expect_count("result", site.result_types, len(parts))
            _check_types(site, "result", site.result_types, parts)
        elif self._result in _REGISTER_TYPES and (site.result_types or self._result is not None):
            site.expect_count("result", site.result_types, 1)
            _check_types(site, "result", site.result_types, [self._result])


def _check_types(site: Site, what: str, types: Sequence[str], annotations: Sequence[Any]) -> None:
    for index, (type, annotation) in enumerate(zip(types, annotations)):
        if type != UNKNOWN_TYPE and not re.fullmatch(_REGISTER_TYPES.get(annotation, ".*"), type):
            wanted = "a chain" if annotation is None else annotation.__name__
            raise site.error(f"needs {wanted} as {what} {index}, but has {type}")


def as_results(returned: Any, count: int) -> list[Any]:
    """What a Python function returned, as the results of a kernel that has `count` of them."""
    if count <= 1:
        return [returned] * count
    if not isinstance(returned, tuple) or len(returned) != count:
        raise Error(f"it must return a tuple of {count} results")
    return list(returned)


def _await(site: Site, function: Callable[..., Any], execution: Execution, operands: list[Any]) -> Routine:
    future = yield execution.outcome_of(execution.start_coroutine(function(*operands)))
    count = len(site.result_types)
    if execution.is_cancelled and future.cancelled():
        return [CANCELLED] * count
    try:
        return as_results(future.result(), count)
    except Exception as error:
        return [execution.fail(site.origin, error)] * count
