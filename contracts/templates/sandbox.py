"""The Jinja sandbox: compiles a parsed template so that it accesses only data and is fully metered."""

from collections.abc import Mapping
from itertools import islice
from typing import Any, NoReturn

from jinja2 import StrictUndefined, Template, Undefined, UndefinedError, nodes
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace, missing
from jinja2.visitor import NodeTransformer

from sealrun.contracts.display import format_suggestion
from sealrun.contracts.templates.cost_limits import (
    STEP_COST,
    charge_cost,
    charge_for_value,
    check_integer_bits,
    meter_value,
    to_text,
)
from sealrun.contracts.templates.filters import FILTERS, TESTS, call_method, describe_value, format_percent

RESULT_VARIABLE = "sealrun_value"
"""The variable to which a single-expression template assigns its value."""
_LOOP_FIELDS = "index index0 revindex revindex0 first last length previtem nextitem"


def get_literal_name(index: int) -> str:
    return f"sealrun_literal_{index}"


def get_literal_index(node: nodes.Node) -> int | None:
    """Return the literal index in `node`, or None. In a shape, only true, false and none are not indexes."""
    return node.value if isinstance(node, nodes.Const) and type(node.value) is int else None


class _DescriptiveUndefined(StrictUndefined):
    __slots__ = ()

    @property
    def _undefined_message(self) -> str:
        owner, name = self._undefined_obj, self._undefined_name
        if self._undefined_hint or owner is missing:
            return super()._undefined_message
        keys = [key[:100] for key in map(str, islice(owner, 200))] if isinstance(owner, Mapping) else []
        return f"{describe_value(owner)} has no {name!r}{format_suggestion(name, keys)}"

    def __index__(self) -> NoReturn:
        raise UndefinedError(self._undefined_message)


class _Sandbox(SandboxedEnvironment):
    intercepted_binops = frozenset(("+", "*", "**", "%"))

    def getitem(self, obj: Any, argument: Any) -> Any:
        """Look up `a.b` and `a['b']` in data only, never among the attributes of a Python object."""
        charge_cost(STEP_COST + len(argument) if isinstance(argument, str) else STEP_COST)
        for operand in (obj, argument):
            if isinstance(operand, Undefined):
                operand._fail_with_undefined_error()
        if not isinstance(argument, str | int):
            raise TypeError(f"{describe_value(argument)} cannot be a key or an index")
        try:
            if isinstance(obj, dict | list | str | Mapping):
                return obj[argument]  # type: ignore[index]
            if isinstance(obj, tuple):
                return getattr(obj, str(argument)) if argument in ("grouper", "list") else obj[int(argument)]
            if isinstance(obj, Namespace):
                return obj._Namespace__attrs[argument]
            if isinstance(obj, LoopContext) and argument in _LOOP_FIELDS.split():
                return getattr(obj, str(argument))
        except (LookupError, TypeError, ValueError, AttributeError):
            pass
        return self.undefined(obj=obj, name=argument)  # type: ignore[arg-type]

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        data = [value for name, value in kwargs.items() if name not in ("_loop_vars", "_block_vars")]
        charge_for_value([*args, *data])
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%" and isinstance(left, str):
            return format_percent(meter_value(left), right)
        if operator == "**" and isinstance(left, int) and isinstance(right, int):
            check_integer_bits((abs(left).bit_length() - 1) * right if abs(left) > 1 else 0)
        if operator == "*":
            for sequence, repeat_count in ((left, right), (right, left)):
                if isinstance(sequence, str | list | tuple) and isinstance(repeat_count, int):
                    charge_cost((charge_for_value(sequence) - STEP_COST) * repeat_count)
                    return sequence * repeat_count
        return meter_value(self.binop_table[operator](left, right))


def _meter_loop(items: Any, step_count: int) -> Any:
    if items is None:
        raise TypeError("cannot loop over null; write `x or []` where x may be null")
    charge_cost(STEP_COST * step_count * len(items))
    return items


environment = _Sandbox(undefined=_DescriptiveUndefined, keep_trailing_newline=True, optimized=False)
environment.globals = {}
environment.tests.clear()
environment.tests.update(TESTS)
environment.filters = {
    **FILTERS,
    "sealrun_charge": charge_cost,
    "sealrun_loop": _meter_loop,
    "sealrun_method": call_method,
    "sealrun_metered": meter_value,
    "sealrun_text": to_text,
}


def _wrap_in_filter(name: str, node: Any, *arguments: Any) -> nodes.Filter:
    return nodes.Filter(node, f"sealrun_{name}", [nodes.Const(value) for value in arguments], [], None, None)


def count_ast_nodes(node: nodes.Node) -> int:
    return sum(1 for _ in node.find_all(nodes.Node))


class _MeteringTransformer(NodeTransformer):
    """Inserts metering filters around the operations that Jinja would compile to unmetered Python."""

    def visit_Const(self, node: nodes.Const) -> nodes.Node:
        index = get_literal_index(node)
        return node if index is None else nodes.Name(get_literal_name(index), "load")

    def visit_Output(self, node: Any) -> Any:
        node.nodes = [_wrap_in_filter("text", self.visit(part)) for part in node.nodes]
        return node

    visit_Concat = visit_Output

    def visit_List(self, node: nodes.Node) -> nodes.Node:
        return _wrap_in_filter("metered", self.generic_visit(node))

    visit_Dict = visit_List

    def visit_Tuple(self, node: nodes.Tuple) -> nodes.Node:
        return self.visit_List(node) if node.ctx == "load" else node

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        return self.visit_List(node) if isinstance(node.arg, nodes.Slice) else self.generic_visit(node)

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        # The right operand bounds the cost of a comparison, but a membership test also hashes the left one.
        if node.ops[0].op in ("in", "notin"):
            node.expr = _wrap_in_filter("metered", node.expr)
        for operand in node.ops:
            operand.expr = _wrap_in_filter("metered", operand.expr)
        return node

    def visit_CondExpr(self, node: nodes.CondExpr) -> nodes.Node:
        node.expr2 = node.expr2 or nodes.Const("")
        return self.generic_visit(node)

    def visit_For(self, node: nodes.For) -> nodes.Node:
        step_count = count_ast_nodes(node)
        self.generic_visit(node)
        node.iter = _wrap_in_filter("loop", node.iter, step_count)
        return node

    def visit_Macro(self, node: nodes.Macro) -> nodes.Node:
        cost = STEP_COST * (8 + count_ast_nodes(node))
        self.generic_visit(node)
        node.body.insert(0, nodes.ExprStmt(_wrap_in_filter("charge", nodes.Const(cost))))
        return node

    def visit_FilterBlock(self, node: nodes.FilterBlock) -> nodes.Node:
        self.generic_visit(node)
        node.filter = _wrap_in_filter("text", node.filter)
        return node

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        self.generic_visit(node)
        if not isinstance(node.node, nodes.Getattr):
            return node
        arguments = [nodes.Const(node.node.attr), *node.args]
        return nodes.Filter(node.node.node, "sealrun_method", arguments, node.kwargs, None, None)


def compile_tree(tree: nodes.Template) -> Template:
    metered = _MeteringTransformer().visit(tree)
    return environment.from_string(metered.set_lineno(1).set_environment(environment))
