"""Evaluation of a node's templated keys. Both workflow code and activities use it."""

from typing import Any

from sealrun.contracts.failures import Failure, SealrunError
from sealrun.contracts.graph import MAX_ITEMS, Node
from sealrun.contracts.run.activity_messages import EvaluateResponse, EvaluationKind, TemplateScope
from sealrun.contracts.run.feedback import format_feedback
from sealrun.contracts.templates.renderer import evaluate_expression, render_text, render_value


def build_template_context(scope: TemplateScope) -> dict[str, Any]:
    """Build the template variables from `scope`, whose references must already be resolved."""
    return {
        "run": {"id": scope.run},
        "inputs": scope.inputs,
        "nodes": scope.nodes,
        "item": scope.item,
        "result": scope.result,
        "feedback": format_feedback(scope.complaints),
    }


def evaluate_node_key(kind: EvaluationKind, node: Node, context: dict[str, Any]) -> EvaluateResponse:
    """Evaluate the key of `node` that `kind` selects. A SealrunError is returned as the `failure`."""
    try:
        match kind:
            case "when":
                assert node.when is not None
                return EvaluateResponse(value=bool(evaluate_expression(node.when, context)))
            case "pick":
                return EvaluateResponse(value=_evaluate_pick(node, context))
            case "items":
                return EvaluateResponse(value=_evaluate_for_each(node, context))
            case "value":
                value = render_value(node.value, context, limit=node.max_output)
                return EvaluateResponse(value=value, failure=check_requirement(node, context, value))
            case "require":
                return EvaluateResponse(failure=check_requirement(node, context, context["result"]))
            case "inputs":
                return EvaluateResponse(value=render_value(node.inputs, context))
            case "ask":
                assert node.ask
                return EvaluateResponse(value=render_text(node.ask.question, context))
    except SealrunError as error:
        return EvaluateResponse(failure=error.failure)


def check_requirement(node: Node, context: dict[str, Any], result: Any) -> Failure | None:
    """Return a failure if `result` does not satisfy `node.require`, otherwise None."""
    if node.require is None or evaluate_expression(node.require, {**context, "result": result}):
        return None
    return Failure(code="BAD_RESULT", message=f"the result does not meet: {node.require[:300]}")


def _evaluate_pick(node: Node, context: dict[str, Any]) -> str:
    assert node.pick is not None
    name = evaluate_expression(node.pick, context)
    if not isinstance(name, str) or name not in node.needs:
        needs = ", ".join(node.needs[:20])
        raise SealrunError("BAD_RESULT", f"'pick' gave {str(name)[:80]!r}, which is not one of {needs}")
    return name


def _evaluate_for_each(node: Node, context: dict[str, Any]) -> list[Any]:
    assert node.for_each is not None
    items = evaluate_expression(node.for_each, context)
    if not isinstance(items, list):
        raise SealrunError("BAD_INPUT", f"'for_each' must give a list, and gave {str(items)[:80]!r}")
    if len(items) > MAX_ITEMS:
        raise SealrunError("BAD_INPUT", f"'for_each' gave {len(items):,} items; the limit is {MAX_ITEMS:,}")
    return items
