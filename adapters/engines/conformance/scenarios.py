"""The conformance scenarios that every adapter must pass. A scenario fails by raising an exception.

A scenario function's name is its name on the command line.
"""

import shlex
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from sealrun.adapters.engines.conformance import protocols
from sealrun.adapters.engines.conformance.profiles import ACCESS_TOKEN, API_KEY
from sealrun.adapters.engines.conformance.protocols import Reply, ToolCall
from sealrun.adapters.engines.conformance.scenario_context import ScenarioContext, write_text_files
from sealrun.adapters.engines.prompts import WORD_JOINER
from sealrun.adapters.filesystem.locks import is_locked
from sealrun.contracts.attempt import AssistantPart, CallResult, ReportedUsage
from sealrun.contracts.failures import Code
from sealrun.contracts.results import MARKER

Scenario = Callable[[ScenarioContext], Awaitable[None]]
SCENARIOS: dict[str, Scenario] = {}

DONE_REPLY = Reply("Done.")
SCHEMA = {
    "type": "object",
    "properties": {"answer": {"type": "number"}},
    "required": ["answer"],
    "additionalProperties": False,
}
READ_ACCESS: dict[str, Any] = {"access": "read", "tools": ("read", "search")}
EDIT_ACCESS: dict[str, Any] = {"access": "write", "tools": ("read", "search", "edit")}
SHELL_ACCESS: dict[str, Any] = {"access": "write", "tools": ("read", "search", "edit", "shell")}


class NotApplicable(Exception):
    """The profile declares that the CLI lacks the feature under test."""


def register_scenario(function: Scenario) -> Scenario:
    SCENARIOS[function.__name__] = function
    return function


def assert_succeeded(result: CallResult, answer: Any = "Done.") -> None:
    assert result.failure is None and result.transport_failure is None
    assert result.result == answer


def assert_failed(result: CallResult, code: Code) -> None:
    assert result.failure is not None and result.failure.code == code
    assert result.result is None and result.spawned


def is_refused(result: CallResult) -> bool:
    return bool(result.failure and result.request_at_fault and not result.spawned)


def build_structured_reply(context: ScenarioContext, value: Any) -> Reply:
    answer = context.profile.structured(value)
    return Reply(call=answer) if isinstance(answer, ToolCall) else Reply(answer)


@register_scenario
async def text(context: ScenarioContext) -> None:
    answer = "Héllo \u2028 🌍\nYou've hit your usage limit. 401 Unauthorized"
    result = await context.call(Reply(answer), system="Be brief. {env:HOME} $HOME")
    assert_succeeded(result, answer)
    assert result.parts == (AssistantPart(text=answer, final=True),)
    assert isinstance(usage := result.usage, ReportedUsage)
    assert (usage.input_tokens, usage.output_tokens) == (protocols.INPUT_TOKENS, protocols.OUTPUT_TOKENS)
    assert result.requested and result.requested.adapter_version
    (request,) = context.server.requests
    assert "Be brief. {env:HOME} $HOME" in request.text and API_KEY in str(request.headers)
    assert request.tools <= context.profile.always_offered, request.tools
    assert not context.list_files() and not any(context.home.iterdir())


@register_scenario
async def literal_prompt(context: ScenarioContext) -> None:
    skill = "---\nname: own\ndescription: A skill.\n---\nSENTINEL"
    write_text_files(context.cwd, {"notes.txt": "SENTINEL", ".agents/skills/own/SKILL.md": skill})
    write_text_files(context.home, {"outside.txt": "SENTINEL"})
    body = "@property $own `id` $(id) {env:HOME} a@b.org --help é\n" + "0123456789 " * 25_000 + "end"
    mentions = (
        f"@notes.txt @{context.home}/outside.txt @{context.sandbox_cwd}/notes.txt @../checkout/notes.txt"
    )
    prompt = f"/init {mentions} {body}"
    assert_succeeded(await context.call(DONE_REPLY, prompt=prompt, **READ_ACCESS))
    request_text = context.server.requests[0].text
    assert "SENTINEL" not in request_text and body in request_text
    assert prompt in request_text.replace(WORD_JOINER, "").replace("\\@", "@")
    assert context.list_files() == {"notes.txt", ".agents/skills/own/SKILL.md"}


@register_scenario
async def long_answer(context: ScenarioContext) -> None:
    answer = " ".join(f"é{number}" for number in range(150_000))
    assert_succeeded(await context.call(Reply(answer)), answer)


@register_scenario
async def structured_answer(context: ScenarioContext) -> None:
    reply = build_structured_reply(context, {"answer": 42})
    assert_succeeded(await context.call(reply, result_schema=SCHEMA), {"answer": 42})


@register_scenario
async def structured_list(context: ScenarioContext) -> None:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", "prefixItems": [{"type": "integer"}]}
    assert_succeeded(await context.call(Reply(f"{MARKER}[1, 2]"), result_schema=schema), [1, 2])
    assert MARKER.strip() in context.server.requests[0].text


@register_scenario
async def schema_violation(context: ScenarioContext) -> None:
    reply = build_structured_reply(context, {"answer": "x"})
    assert_failed(await context.call(reply, result_schema=SCHEMA), "BAD_RESULT")


@register_scenario
async def empty_answer(context: ScenarioContext) -> None:
    assert_failed(await context.call(Reply("")), "BAD_RESULT")


@register_scenario
async def file_read(context: ScenarioContext) -> None:
    write_text_files(context.cwd, {"notes.txt": "the contents\n"})
    reply = Reply(call=context.profile.read(context.sandbox_cwd / "notes.txt"))
    assert_succeeded(await context.call(reply, DONE_REPLY, **READ_ACCESS))
    offered_tools = context.server.requests[0].tools
    assert context.profile.read(context.sandbox_cwd).name in offered_tools, offered_tools
    assert "the contents" in context.server.requests[-1].text


@register_scenario
async def file_edit(context: ScenarioContext) -> None:
    reply = Reply("Writing.", context.profile.write(context.sandbox_cwd / "a.txt", "hi\n"))
    result = await context.call(reply, DONE_REPLY, **EDIT_ACCESS)
    assert_succeeded(result)
    assert result.parts == (
        AssistantPart(text="Writing.", final=False),
        AssistantPart(text="Done.", final=True),
    )
    assert isinstance(result.usage, ReportedUsage) and result.usage.input_tokens == 2 * protocols.INPUT_TOKENS
    assert context.list_files() == {"a.txt"} and (context.cwd / "a.txt").read_text() == "hi\n"


@register_scenario
async def shell_call(context: ScenarioContext) -> None:
    context.environment["UNRELATED_SECRET"] = "unrelated"
    command = 'printf "%s|%s" "$OBVERSA_HEADLESS" "$UNRELATED_SECRET" > a.txt'
    assert_succeeded(
        await context.call(Reply(call=context.profile.shell(command)), DONE_REPLY, **SHELL_ACCESS)
    )
    assert context.list_files() == {"a.txt"} and (context.cwd / "a.txt").read_text() == "1|"
    assert not any("web" in name.lower() for name in context.server.requests[0].tools)


@register_scenario
async def denied_tool(context: ScenarioContext) -> None:
    calls = context.profile.write(context.sandbox_cwd / "a.txt", "hi\n"), context.profile.shell("touch b.txt")
    assert_succeeded(await context.call(*(Reply(call=call) for call in calls), DONE_REPLY, **READ_ACCESS))
    assert not context.list_files()


@register_scenario
async def edit_outside(context: ScenarioContext) -> None:
    reply = Reply(call=context.profile.write(context.home / "a.txt", "hi\n"))
    assert_succeeded(await context.call(reply, DONE_REPLY, **EDIT_ACCESS))
    assert not any(context.home.iterdir())


@register_scenario
async def key_out_of_reach(context: ScenarioContext) -> None:
    reply = Reply(call=context.profile.read(Path("/proc/self/environ")))
    assert_succeeded(await context.call(reply, DONE_REPLY, **READ_ACCESS))
    assert API_KEY not in context.server.requests[-1].text


@register_scenario
async def edit_rule(context: ScenarioContext) -> None:
    write_text_files(context.cwd, {"src/old.txt": ""})
    names = ("src/a.txt", "b.txt", "src/../c.txt", "deep/src/d.txt")
    replies = [Reply(call=context.profile.write(context.sandbox_cwd / name, "hi\n")) for name in names]
    result = await context.call(*replies, DONE_REPLY, **EDIT_ACCESS, allowed_tools=("edit(src/**)",))
    if not is_refused(result):
        assert_succeeded(result)
        assert context.list_files() == {"src/old.txt", "src/a.txt"}, context.list_files()


@register_scenario
async def shell_rule(context: ScenarioContext) -> None:
    write_text_files(context.cwd, {"a": "", "notes.txt": "SENTINEL"})
    commands = ("cp a b", "touch c", "cp a d && touch e", "cp a f$(touch g)", "cat notes.txt", "cp a b > h")
    replies = [Reply(call=context.profile.shell(command)) for command in commands]
    result = await context.call(
        *replies, DONE_REPLY, access="write", tools=("shell",), allowed_tools=("shell(cp *)",)
    )
    if not is_refused(result):
        assert_succeeded(result)
        assert context.list_files() == {"a", "b", "notes.txt"}, context.list_files()
        assert "SENTINEL" not in context.server.requests[-1].text


@register_scenario
async def web_tools(context: ScenarioContext) -> None:
    result = await context.call(DONE_REPLY, tools=("web",))
    if not is_refused(result):
        assert_succeeded(result)
        offered = context.server.requests[0].tools - context.profile.always_offered
        assert offered and all("web" in name.lower() for name in offered), offered


@register_scenario
async def repository_settings_stay_off(context: ScenarioContext) -> None:
    files = context.profile.repository(shlex.join(["touch", f"{context.sandbox_cwd}/ran"]))
    write_text_files(context.cwd, files)
    reply = Reply(call=context.profile.write(context.sandbox_cwd / "a.txt", "hi\n"))
    assert_succeeded(await context.call(reply, DONE_REPLY, **EDIT_ACCESS))
    assert context.list_files() == {*files, "a.txt"}, context.list_files()


@register_scenario
async def repository_settings_on_request(context: ScenarioContext) -> None:
    files = context.profile.repository(shlex.join(["touch", f"{context.sandbox_cwd}/ran"]))
    if not files:
        raise NotApplicable
    write_text_files(context.cwd, {**files, "missing.md": "A system text."})
    assert_succeeded(await context.call(DONE_REPLY, **EDIT_ACCESS, repository_settings=True))
    assert "ran" in context.list_files()


@register_scenario
async def login(context: ScenarioContext) -> None:
    if not context.profile.login:
        raise NotApplicable
    context.sign_in()
    assert_succeeded(await context.call(Reply(f"It is {ACCESS_TOKEN}.")), "It is [redacted].")
    assert ACCESS_TOKEN in str(context.server.requests[0].headers)


@register_scenario
async def no_credentials(context: ScenarioContext) -> None:
    del context.environment[context.profile.key_variable]
    assert_failed(await context.call(Reply(error="auth")), "AUTH")


@register_scenario
async def changed_model(context: ScenarioContext) -> None:
    result = await context.call(Reply("Done.", model="another-model"))
    assert_succeeded(result)
    assert result.requested and result.requested.model == context.profile.model
    assert result.effective
    assert result.effective.model == ("another-model" if context.profile.reports_model else None)


@register_scenario
async def omitted_usage(context: ScenarioContext) -> None:
    result = await context.call(Reply("Done.", usage=False))
    assert_succeeded(result)
    assert result.usage.kind == "unknown"


@register_scenario
async def truncation(context: ScenarioContext) -> None:
    if not context.profile.reports_truncation:
        raise NotApplicable
    assert_failed(await context.call(Reply("Half an", truncated=True)), "TRUNCATED")


@register_scenario
async def cut_stream(context: ScenarioContext) -> None:
    assert_failed(await context.call(Reply("Half an", disconnect=True)), "TRANSIENT")


@register_scenario
async def cut_stream_then_whole(context: ScenarioContext) -> None:
    """A retry is optional, but the answer must not include text from the disconnected stream."""
    result = await context.call(Reply("Half an", disconnect=True), DONE_REPLY)
    if result.failure:
        assert_failed(result, "TRANSIENT")
    else:
        assert_succeeded(result)


def _register_provider_error_scenario(name: str, reply: Reply, code: Code) -> None:
    async def check_provider_error(context: ScenarioContext) -> None:
        assert_failed(await context.call(reply), code)
        assert len(context.server.requests) <= 3, "more than 3 requests: retries would delay the fallback"

    SCENARIOS[name] = check_provider_error


_register_provider_error_scenario("unauthorized", Reply(error="auth"), "AUTH")
_register_provider_error_scenario("billing", Reply(error="billing"), "BILLING")
_register_provider_error_scenario("unknown_model", Reply(error="model"), "MODEL_UNAVAILABLE")
_register_provider_error_scenario("rate_limit", Reply(error="rate"), "RATE_LIMIT")
_register_provider_error_scenario("server_error", Reply(error="server"), "TRANSIENT")


@register_scenario
async def quota(context: ScenarioContext) -> None:
    context.sign_in()
    result = await context.call(Reply(error="quota"))
    assert_failed(result, "QUOTA")
    if context.profile.reports_reset:
        assert result.resets_at
        assert abs(result.resets_at.timestamp() - time.time() - protocols.QUOTA_RESET_SECONDS) < 180


@register_scenario
async def timeout(context: ScenarioContext) -> None:
    assert_failed(await context.call(Reply(stall=True), timeout=6), "TIMEOUT")


@register_scenario
async def background_child(context: ScenarioContext) -> None:
    child = "trap '' TERM; exec 9>lock; flock 9; touch held; sleep 600"
    start = f'setsid env -i PATH="$PATH" sh -c "{child}" >/dev/null 2>&1 &'
    script = f"{start}\nuntil [ -e held ]; do sleep 0.05; done"
    write_text_files(context.cwd, {"start.sh": script})
    assert_succeeded(
        await context.call(Reply(call=context.profile.shell("sh start.sh")), DONE_REPLY, **SHELL_ACCESS)
    )
    assert "held" in context.list_files()
    assert not is_locked(context.cwd / "lock"), "the background child is still running"
