"""Validation of portable tool names and rules, and their mapping to an engine's native tools."""

from collections.abc import Iterable, Mapping

from pydantic import ValidationError

from sealrun.contracts.attempt import EngineRequest, Tool
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.graph import Node


class RequestRefused(SealrunError):
    """An INVALID_CONFIG error caused by one request. The engine remains usable for other requests."""

    def __init__(self, message: str) -> None:
        super().__init__("INVALID_CONFIG", message)


def cannot(request: EngineRequest, what: str, way_out: str) -> RequestRefused:
    """Return the error for an unsupported request. `what` is the operation, and `way_out` is the remedy."""
    return RequestRefused(f"{request.lane.engine} cannot {what}; {way_out}")


def check_tools(request: EngineRequest) -> None:
    """Validate the tools and rules of `request`, which may not come from a validated graph."""
    agent = {"engine": "-", "prompt": "-", "tools": request.tools, "allowed_tools": request.allowed_tools}
    try:
        Node.model_validate({"agent": agent, "access": request.access})
    except ValidationError as error:
        raise RequestRefused(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    for rule in request.allowed_tools:
        if not rule.isprintable():
            raise RequestRefused(f"the rule {rule!r} has a control character")
    for glob in get_rule_patterns(request, "edit"):
        if glob[0] in "/~" or ".." in glob.split("/"):
            raise RequestRefused(f"the rule 'edit({glob})' must name paths within the workspace")


def get_rule_patterns(request: EngineRequest, tool: Tool) -> list[str]:
    """Return the patterns that restrict `tool`: none if it has no rule, or a rule without a pattern."""
    if tool in request.allowed_tools:
        return []
    return [rule[len(tool) + 1 : -1] for rule in request.allowed_tools if rule.startswith(f"{tool}(")]


def refuse_rules(request: EngineRequest, *, except_for: Iterable[Tool] = ()) -> None:
    for tool in request.tools:
        if tool not in except_for and (rule_patterns := get_rule_patterns(request, tool)):
            raise cannot(
                request, f"enforce the rule '{tool}({rule_patterns[0]})'", "drop it, or use another engine"
            )


def native_tools(request: EngineRequest, names: Mapping[Tool, tuple[str, ...]]) -> list[str]:
    return [name for tool in request.tools for name in names[tool]]
