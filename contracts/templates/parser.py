"""Parsing, static analysis and compilation of templates.

A template's shape is its token sequence with the literals and the names of nodes and inputs replaced by
indexes. Each shape is parsed, analysed and compiled only once. A generated graph has thousands of templates
but few shapes, and compilation would otherwise take most of its load time.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from jinja2 import TemplateSyntaxError, meta, nodes
from jinja2.lexer import Token, TokenStream
from jinja2.parser import Parser

from sealrun.contracts.display import format_suggestion
from sealrun.contracts.templates.filters import FILTERS, FUNCTIONS, METHOD_NAMES, TESTS, UNMETERED_FILTERS
from sealrun.contracts.templates.sandbox import (
    RESULT_VARIABLE,
    compile_tree,
    environment,
    get_literal_index,
    get_literal_name,
)

CONTEXT_NAMES = ("inputs", "nodes", "item", "feedback", "change", "result", "run")
MAX_SOURCE_LENGTH = 2**20
MAX_TOKENS = 10_000
MAX_CHEAP_GROWTH = 8
MAX_CHEAP_AST_SIZE = 120

Tokens = tuple[tuple[str, Any], ...]
ContextPath = tuple[Any, ...]

_NAMESPACE_TOKENS = (("name", "nodes"), ("name", "inputs"))
_PLACEHOLDER_SPACES = "\x1c\x1d\x1e\x1f\u2000\u2001\u2004\u2005\u2006\u2008\u205f\u1680"
_ALLOWED_STATEMENTS = (nodes.Output, nodes.If, nodes.For, nodes.Assign, nodes.AssignBlock, nodes.With)
_CHEAP_FILTERS = {*UNMETERED_FILTERS, "abs", "float", "int", "lower", "upper", "slug", "string"}


class TemplateShape:
    """The analysis and the compiled code of a template, which are independent of its literals."""

    def __init__(self, tokens: Tokens) -> None:
        tree = _parse_tokens(tokens)
        all_nodes = list(tree.find_all(nodes.Node))
        for node in all_nodes:
            _check_ast_node(node)
        self.size = len(all_nodes)
        expression = _get_single_expression(tree)
        self.is_expression = expression is not None
        self.names = _find_free_names(tree, all_nodes)
        self.paths = [path for path in _iter_context_paths(tree) if path[0] in self.names]
        self.is_cheap = all(map(_is_cheap, all_nodes))
        self.factors = [_get_factor_index(node) for node in all_nodes if isinstance(node, nodes.Mul)]
        # Compilation modifies `tree`, so it must follow the analysis.
        if expression is not None:
            tree.body = [nodes.Assign(nodes.Name(RESULT_VARIABLE, "store"), expression)]
        self.template = compile_tree(tree)


@dataclass(frozen=True)
class ParsedTemplate:
    shape: TemplateShape
    literals: tuple[Any, ...]

    @cached_property
    def variables(self) -> dict[str, Any]:
        return {get_literal_name(index): literal for index, literal in enumerate(self.literals)}

    @property
    def paths(self) -> list[ContextPath]:
        """Each access to the context, up to its first dynamic key: ("nodes", "test", "result")."""
        return [tuple(self.literals[k] if type(k) is int else k for k in path) for path in self.shape.paths]

    @cached_property
    def growth(self) -> float:
        """An upper bound on the copies of its context that the template makes. Infinite if unknown."""
        factors = [None if index is None else self.literals[index] for index in self.shape.factors]
        numbers = [min(max(n, 1), 1000) for n in factors if isinstance(n, int | float)]
        if not self.shape.is_cheap or len(numbers) < len(factors):
            return math.inf
        return math.prod(map(float, numbers)) * max(len(self.shape.paths), 1 if numbers else 0)


def parse_template(source: str) -> ParsedTemplate:
    """Parse and compile `source`. Raise TemplateSyntaxError or ValueError if it is invalid."""
    return _parse_cached(source) if len(source) <= 2048 else _parse_uncached(source)


def _parse_uncached(source: str) -> ParsedTemplate:
    if len(source) > MAX_SOURCE_LENGTH:
        raise ValueError(
            f"a template may have {MAX_SOURCE_LENGTH:,} characters at most; pass long text as an input"
        )
    tokens, literals = _extract_literals(source)
    try:
        return ParsedTemplate(_get_shape(tokens), literals)
    except TemplateSyntaxError:
        environment.parse(source)  # Raises the same error with the original tokens and line number.
        raise


_parse_cached = lru_cache(maxsize=16_384)(_parse_uncached)
_get_shape = lru_cache(maxsize=512)(TemplateShape)


def _extract_literals(source: str) -> tuple[Tokens, tuple[Any, ...]]:
    tokens: list[tuple[str, Any]] = []
    literals: list[Any] = []
    previous = ""
    stream = _tokenize_source(source)
    for index, (kind, value) in enumerate(stream):
        is_member = (
            kind == "name"
            and previous == "dot"
            and tokens[-2] in _NAMESPACE_TOKENS
            and (index + 1 == len(stream) or stream[index + 1][0] != "lparen")
        )
        if kind == previous == "string":
            literals[-1] += value
        elif is_member or kind in ("data", "string", "integer", "float"):
            index_token = ("integer", len(literals))
            if kind == "data":
                tokens += [("variable_begin", "{{"), index_token, ("variable_end", "}}")]
            else:
                tokens.append(index_token)
            literals.append(value)
        else:
            tokens.append((kind, value))
        previous = kind
    return tuple(tokens), tuple(literals)


def _tokenize_source(source: str) -> list[tuple[str, Any]]:
    # Jinja's lexer normalizes line endings, so carriage returns are replaced by an unused whitespace first.
    placeholder = "\r"
    if "\r" in source:
        placeholder = next((space for space in _PLACEHOLDER_SPACES if space not in source), "\r")
    lexer = environment.lexer
    tokens = []
    for _, kind, value in lexer.wrap(lexer.tokeniter(source.replace("\r", placeholder), None)):
        tokens.append((kind, value.replace(placeholder, "\r") if kind in ("data", "string") else value))
        if len(tokens) > MAX_TOKENS:
            raise ValueError(f"a template may have {MAX_TOKENS:,} tokens at most")
    return tokens


def _parse_tokens(tokens: Tokens) -> nodes.Template:
    parser = Parser(environment, "")
    parser.stream = TokenStream((Token(1, kind, value) for kind, value in tokens), None, None)
    return parser.parse()


def _get_single_expression(tree: nodes.Template) -> nodes.Expr | None:
    match tree.body:
        case [nodes.Output(nodes=[expression])]:
            return expression
    return None


def _check_ast_node(node: nodes.Node) -> None:
    match node:
        case nodes.Filter(name=name) if name not in FILTERS:
            raise ValueError(f"there is no filter {name!r}{format_suggestion(name, FILTERS)}")
        case nodes.Test(name=name) if name not in TESTS:
            raise ValueError(f"there is no test {name!r}{format_suggestion(name, TESTS)}")
        case nodes.Call(node=nodes.Getattr(attr=name)) if name not in METHOD_NAMES:
            hint = "; use the filter, as in '%s' | format(x)" if name == "format" else ""
            raise ValueError(f"there is no method {name!r}{hint or format_suggestion(name, METHOD_NAMES)}")
        case nodes.Call() | nodes.Filter() | nodes.Test() if node.dyn_args or node.dyn_kwargs:
            raise ValueError("arguments cannot be unpacked with * or **")
        case nodes.Name(name=name) if name.startswith("sealrun_") or name == "self":
            raise ValueError(f"the name {name!r} is reserved")
        case nodes.Name(name="nodes" | "inputs", ctx="store" | "param"):
            raise ValueError(f"{node.name!r} cannot be reassigned")
        case nodes.For(recursive=True):
            raise ValueError("a loop cannot be recursive")
        case nodes.Stmt() if not isinstance(node, (*_ALLOWED_STATEMENTS, nodes.Macro, nodes.FilterBlock)):
            raise ValueError("the supported tags are if, for, set, with, macro, filter and raw")


def _find_free_names(tree: nodes.Template, all_nodes: list[nodes.Node]) -> set[str]:
    names = [node for node in all_nodes if isinstance(node, nodes.Name)]
    bound = {name.name for name in names if name.ctx != "load"}
    bound |= {node.name for node in all_nodes if isinstance(node, nodes.Macro)}
    free = meta.find_undeclared_variables(tree) if bound else {name.name for name in names}
    # Jinja also reports a variable that is set in only some branches.
    return free - bound.difference(CONTEXT_NAMES) - FUNCTIONS.keys()


def _iter_context_paths(node: nodes.Node) -> Iterator[ContextPath]:
    keys: list[Any] = []
    inner = node
    while isinstance(inner, nodes.Getattr | nodes.Getitem):
        key = inner.attr if isinstance(inner, nodes.Getattr) else get_literal_index(inner.arg)
        if key is None:
            break
        keys.append(key)
        inner = inner.node
    if isinstance(inner, nodes.Name):
        yield (inner.name, *reversed(keys))
        return
    for child in inner.iter_child_nodes():
        is_method = isinstance(inner, nodes.Call) and child is inner.node and isinstance(child, nodes.Getattr)
        yield from _iter_context_paths(child.node if is_method else child)  # type: ignore[attr-defined]


def _is_cheap(node: nodes.Node) -> bool:
    match node:
        case nodes.Filter():
            return node.name in _CHEAP_FILTERS
        case nodes.Mod():
            return get_literal_index(node.right) is not None
        case nodes.Stmt():
            return isinstance(node, nodes.Output | nodes.If)
    return not isinstance(node, nodes.Call | nodes.Pow)


def _get_factor_index(node: nodes.Mul) -> int | None:
    right = get_literal_index(node.right)
    return get_literal_index(node.left) if right is None else right
