"""Renders a node's templates into the engine request, command or function arguments of an attempt."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sealrun.contracts.attempt import EngineRequest
from sealrun.contracts.digests import encode_canonical
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.graph import Node, join_command
from sealrun.contracts.policy import Action
from sealrun.contracts.run.activity_messages import AttemptRequest
from sealrun.contracts.templates.renderer import render_text, render_value

# Large enough for several complete results in one prompt.
MAX_RENDERED_BYTES = 128 * 2**20


@dataclass(frozen=True)
class RenderedAttempt:
    """Exactly one of `engine_request`, `command` and `arguments` is set."""

    action: Action
    env: dict[str, str]
    engine_request: EngineRequest | None = None
    command: str | Sequence[str] | None = None
    arguments: dict[str, Any] | None = None

    @property
    def searchable_command(self) -> str:
        """The command and the values of `env`, which name the programs in a command like `sh -c "$TEST"`."""
        return " ".join([self.action.command or "", *self.env.values()])


def render_attempt(request: AttemptRequest, node: Node, context: dict[str, Any]) -> RenderedAttempt:
    def render_string(template: str) -> str:
        return render_text(template, context, limit=max(MAX_RENDERED_BYTES, node.max_output))

    env = {name: render_string(template) for name, template in node.env.items()}
    engine_request, command, arguments = None, None, None
    if node.agent:
        assert request.lane and isinstance(node.agent.prompt, str)
        prompt = render_string(node.agent.prompt)
        if not prompt.strip():
            raise SealrunError("BAD_INPUT", "the prompt is blank")
        if request.append_feedback:
            prompt += f"\n\nYour earlier work on this came back:\n\n{context['feedback']}"
        allowance = node.allowance
        engine_request = EngineRequest(
            lane=request.lane,
            prompt=prompt,
            system=render_string(node.agent.system) if isinstance(node.agent.system, str) else None,
            access=node.access,
            tools=node.tools,
            allowed_tools=node.agent.allowed_tools,
            result_schema=node.result_schema,
            repository_settings=node.agent.repository_settings,
            hard_token_limit=allowance.tokens if allowance and allowance.mode == "hard" else None,
        )
    elif node.run:
        command = node.run if isinstance(node.run, str) else list(map(render_string, node.run))
    else:
        arguments = render_value(node.inputs, context, limit=MAX_RENDERED_BYTES)
    action = _build_action(request, node, engine_request, command)
    rendered = RenderedAttempt(action, env, engine_request, command, arguments)
    _check_input_size(rendered, node.max_input)
    return rendered


def _build_action(
    request: AttemptRequest,
    node: Node,
    engine_request: EngineRequest | None,
    command: str | Sequence[str] | None,
) -> Action:
    return Action(
        **request.place.model_dump(exclude={"accepted"}),
        kind="agent" if engine_request else "run" if command else "call",
        access=None if node.call else node.access,
        **(engine_request.lane.model_dump(exclude={"version"}) if engine_request else {}),
        tools=engine_request.tools if engine_request else (),
        prompt=engine_request.prompt if engine_request else None,
        command=join_command(command),
        setup=None if node.call else join_command(request.setup),
        function=node.call,
        writable=node.writable,
        readable=request.readable,
        share=request.share,
    )


def _check_input_size(rendered: RenderedAttempt, max_input_bytes: int | None) -> None:
    if max_input_bytes is None:
        return
    parts = (rendered.command, rendered.arguments, rendered.env)
    size_bytes = sum(len(encode_canonical(part)) for part in parts if part)
    if engine_request := rendered.engine_request:
        size_bytes += len((engine_request.prompt + (engine_request.system or "")).encode())
    if size_bytes > max_input_bytes:
        raise SealrunError(
            "BAD_INPUT", f"the input has {size_bytes:,} bytes, over max_input of {max_input_bytes:,}"
        )
