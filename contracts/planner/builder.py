"""`plan_graph`: validates the relations between a graph's nodes and builds its `Plan`."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from sealrun.contracts.digests import digest_json, encode_canonical
from sealrun.contracts.display import format_suggestion
from sealrun.contracts.graph import MAX_GRAPH_BYTES, MAX_GRAPH_DEPTH, FileText, Graph, Node
from sealrun.contracts.planner.apply_rules import ApplyRules
from sealrun.contracts.planner.baselines import check_baselines, find_blocking_baselines
from sealrun.contracts.planner.errors import MAX_PROBLEMS, GraphError, Location, Problem
from sealrun.contracts.planner.inputs import check_input_names, find_input_error
from sealrun.contracts.planner.node_order import NodeOrder
from sealrun.contracts.planner.plan import Plan, PlannedNode, TemplateDependencies
from sealrun.contracts.planner.schema_validation import find_schema_problem
from sealrun.contracts.planner.template_validation import (
    ReadSet,
    ValidationScope,
    check_literal_text,
    check_templates,
    iter_strings,
)
from sealrun.contracts.templates.renderer import is_template

_FILE_NOT_LOADED_MESSAGE = "a file can be named only in a graph that is loaded from a file or a workspace"


def plan_graph(graph: Graph) -> Plan:
    """Return the plan of `graph`. Raise GraphError with up to MAX_PROBLEMS independent problems."""
    try:
        document = graph.to_document()
        size = len(encode_canonical(document))
    except ValueError as error:
        raise GraphError([((), str(error))]) from None
    if size > MAX_GRAPH_BYTES:
        raise GraphError([((), f"its size exceeds the limit of {MAX_GRAPH_BYTES >> 20} MiB")])
    planner = _Planner(graph, document, depth=0)
    _raise_if_problems(planner.iter_problems())
    return Plan(
        name=graph.name,
        digest=digest_json(document),
        nodes={name: planner.build_node(name) for name in planner.order.names},
        sources=graph.sources,
        setup=graph.setup,
        share=graph.share,
        readable=graph.readable,
        secrets=graph.secrets,
        clean_build=graph.clean_build,
        concurrency_group=graph.concurrency_group,
        budget=graph.budget,
        parallel=graph.parallel,
        quota_wait=graph.quota_wait,
    )


def _raise_if_problems(problems: Iterable[Problem]) -> None:
    if first_problems := list(islice(problems, MAX_PROBLEMS)):
        raise GraphError(first_problems)


def _prefix_locations(prefix: Location, problems: Iterable[Problem]) -> Iterator[Problem]:
    return (((*prefix, *location), message) for location, message in problems)


class _Planner:
    def __init__(self, graph: Graph, document: dict[str, Any], depth: int) -> None:
        self.graph, self.document, self.depth = graph, document, depth
        _raise_if_problems(self._check_needs())
        self.order = NodeOrder({name: node.needs for name, node in graph.nodes.items()})
        self.apply_rules = ApplyRules(graph.nodes, self.order)
        self.blocking_baselines = find_blocking_baselines(graph.nodes)
        self.reads = {name: ReadSet() for name in graph.nodes}
        self.before_items = {
            name: ReadSet() for name, node in graph.nodes.items() if node.for_each is not None
        }

    def iter_problems(self) -> Iterator[Problem]:
        yield from _prefix_locations(("inputs",), self._check_inputs())
        for key in ("setup", "sources", "share", "readable"):
            for location, text in iter_strings(self.document.get(key), (key,)):
                yield from check_literal_text(location, text)
        yield from self.apply_rules.check()
        yield from check_baselines(self.graph.nodes, self.order)
        for name, node in self.graph.nodes.items():
            approval = self.apply_rules.approval_by_apply.get(name)
            spec = self.document["nodes"][name]
            approval_scope = self._build_scope(approval) if approval else None
            template_problems = check_templates(spec, self._build_scope(name), approval_scope)
            problems = chain(self._check_node(node, spec), template_problems)
            yield from _prefix_locations(("nodes", name), problems)

    def build_node(self, name: str) -> PlannedNode:
        node, spec, reads = self.graph.nodes[name], self.document["nodes"][name], self.reads[name]
        before_items = self.before_items.get(name)
        return PlannedNode(
            **reads.to_fields(may_be_cheap=node.result_schema is None),
            before_items=TemplateDependencies(**before_items.to_fields()) if before_items else None,
            kind=node.kind,
            needs=node.needs,
            spec=spec,
            size=len(encode_canonical(spec)),
            prompt_has_feedback=reads.prompt_has_feedback,
            approval=self.apply_rules.approval_by_apply.get(name),
            apply=self.apply_rules.apply_by_approval.get(name),
            blocking=name in self.blocking_baselines,
        )

    def _build_scope(self, name: str) -> ValidationScope:
        node = self.graph.nodes[name]
        return ValidationScope(
            node=name,
            needs=node.needs,
            inputs=self.graph.inputs,
            nodes=self.graph.nodes,
            comes_before=self.order.comes_before,
            reads=self.reads[name],
            reads_before_items=self.before_items.get(name),
        )

    def _check_needs(self) -> Iterator[Problem]:
        nodes = self.graph.nodes
        for name, node in nodes.items():
            for index, need in enumerate(node.needs):
                if need not in nodes:
                    hint = format_suggestion(need, [other for other in nodes if other != name])
                    yield ("nodes", name, "needs", index), f"there is no node {need!r}{hint}"

    def _check_inputs(self) -> Iterator[Problem]:
        for name, schema in self.graph.inputs.items():
            if isinstance(schema.get("required"), bool):
                yield (name, "required"), "remove this key: an input is required unless it has a default"
            elif problem := find_schema_problem(schema):
                yield from _prefix_locations((name,), [problem])
            elif (default := schema.get("default")) is None:
                continue
            elif error_message := find_input_error(name, schema, default):
                yield (name, "default"), error_message

    def _check_node(self, node: Node, spec: dict[str, Any]) -> Iterator[Problem]:
        if node.result_schema is not None and (problem := find_schema_problem(node.result_schema)):
            yield from _prefix_locations(("schema",), [problem])
        for key in ("prompt", "system") if node.agent else ():
            if isinstance(getattr(node.agent, key), FileText):
                yield ("agent", key), _FILE_NOT_LOADED_MESSAGE
        for variable in self.graph.secrets:
            if variable in node.env:
                yield ("env", variable), f"{variable!r} cannot be in both 'env' and the graph's 'secrets'"
        if node.pick is not None and not node.needs:
            yield ("pick",), "'pick' chooses among the node's needs, and it has none"
        if isinstance(node.graph, str):
            yield ("graph",), _FILE_NOT_LOADED_MESSAGE
        elif node.graph:
            yield from self._check_child(node.graph, spec["graph"], node.inputs)

    def _check_child(
        self, child: Graph, document: dict[str, Any], provided_inputs: dict[str, Any]
    ) -> Iterator[Problem]:
        if self.depth >= MAX_GRAPH_DEPTH:
            yield ("graph",), f"child graphs may be nested at most {MAX_GRAPH_DEPTH} levels deep"
            return
        try:
            _raise_if_problems(_Planner(child, document, self.depth + 1).iter_problems())
        except GraphError as error:
            yield from _prefix_locations(("graph",), error.problems)
            return
        yield from _prefix_locations(("inputs",), check_input_names(child, provided_inputs))
        for name, value in provided_inputs.items():
            if name not in child.inputs or any(is_template(text) for _, text in iter_strings(value)):
                continue
            if error_message := find_input_error(name, child.inputs[name], value):
                yield ("inputs", name), error_message
