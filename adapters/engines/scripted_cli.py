"""A scripted fake of the Claude Code or Codex CLI. It imports only the standard library.

It executes the first step whose `if_prompt_has` is absent or occurs in the prompt. A step's keys, in
execution order: `shell` (a command), `write` (maps a path to text, or to None to delete it), `sleep`
(seconds), then `fail` (a failure code, with `resets_in` seconds for QUOTA) or the answer: `text`,
`echo` or `structured`, with `usage` (False, or `input_tokens`, `output_tokens` and `cost_usd`).
"""

from __future__ import annotations

import json
import os
import sys
import time

TYPE_CHECKING = False  # Importing these modules would increase the startup time by a third.
if TYPE_CHECKING:
    from pathlib import Path
    from typing import Any

    Json = dict[str, Any]

_VERSIONS = {"claude": "2.1.358 (scripted)", "codex": "codex-cli 0.177.4 (scripted)"}
_CLAUDE_FAILURES = {
    "AUTH": ("authentication_failed", 401, "Invalid API key"),
    "BILLING": ("billing_error", 400, "Credit balance is too low"),
    "QUOTA": ("rate_limit", 429, "You've hit your 5-hour limit"),
    "RATE_LIMIT": ("rate_limit", 429, "API Error: Request rejected (429)"),
    "TRANSIENT": ("server_error", 500, "API Error: 500 Internal server error"),
    "MODEL_UNAVAILABLE": ("model_not_found", 404, "There's an issue with the selected model"),
}
_CODEX_FAILURES = {
    "AUTH": "unexpected status 401 Unauthorized: Incorrect API key provided.",
    "BILLING": "unexpected status 402 Payment Required: Insufficient funds.",
    "QUOTA": "You’ve hit your usage limit.",
    "RATE_LIMIT": "exceeded retry limit, last status: 429 Too Many Requests",
    "TRANSIENT": "We’re currently experiencing high demand, which may cause temporary errors.",
    "MODEL_UNAVAILABLE": "The model `scripted` does not exist or you do not have access to it.",
}


def write_scripted_cli(path: Path, steps: list[Json], *, dialect: str = "claude") -> Path:
    """Write a self-contained executable to `path`, for use as a lane's `executable`."""
    if dialect not in _VERSIONS:
        raise ValueError(f"dialect must be 'claude' or 'codex', got {dialect!r}")
    with open(__file__, encoding="utf-8") as source:
        program = f"{source.read()}\n\nsys.exit(main({dialect!r}, json.loads({json.dumps(steps)!r})))\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    # Resolve a virtual environment's symlink, which may be in a directory that the sandbox denies.
    python = os.path.realpath(sys.executable)
    interpreter = "/usr/bin/env python3" if " " in python else f"{python} -IS"
    path.write_text(f"#!{interpreter}\n{program}", encoding="utf-8")
    path.chmod(0o755)
    return path


def main(dialect: str, steps: list[Json]) -> int:
    if "--version" in sys.argv:
        print(_VERSIONS[dialect])
        return 0
    prompt = sys.stdin.buffer.read().decode()
    if dialect == "claude":
        prompt = json.loads(prompt)["message"]["content"]
    step = next((step for step in steps if step.get("if_prompt_has", "") in prompt), None)
    if step is None:
        print("the script has no step for this prompt", file=sys.stderr)
        return 1
    _execute_step(step)
    text = prompt if step.get("echo") else step.get("text", "Done.")
    if "structured" in step:
        text = json.dumps(step["structured"])
    usage = step.get("usage", True)
    usage = {"input_tokens": 10, "output_tokens": 5} if usage is True else usage or {}
    build_events = _build_claude_events if dialect == "claude" else _build_codex_events
    for event in build_events(step, text, {"input_tokens": 0, "output_tokens": 0, **usage}):
        print(json.dumps(event))
    return 1 if "fail" in step else 0


def _execute_step(step: Json) -> None:
    if "shell" in step:
        os.system(f"exec >&2\n{step['shell']}")
    for name, text in step.get("write", {}).items():
        if text is not None:
            os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
            with open(name, "wb") as file:
                file.write(text.encode(errors="surrogateescape"))
        elif os.path.lexists(name):
            os.remove(name)
    time.sleep(step.get("sleep", 0))


def _build_claude_events(step: Json, text: str, usage: Json) -> list[Json]:
    events: list[Json] = [{"type": "system", "subtype": "init", "tools": [], "model": "scripted"}]
    result: Json = {"type": "result", "subtype": "success", "is_error": "fail" in step, "num_turns": 1}
    assistant: Json = {"type": "assistant"}
    if "fail" in step:
        assistant["error"], result["api_error_status"], text = _CLAUDE_FAILURES[step["fail"]]
        if step["fail"] == "QUOTA":
            result["api_error"] = "usage_limit_reached"
        if "resets_in" in step:
            limit = {"status": "rejected", "resetsAt": int(time.time() + step["resets_in"]) + 1}
            events.append({"type": "rate_limit_event", "rate_limit_info": limit})
    else:
        counts = {"inputTokens": usage["input_tokens"], "outputTokens": usage["output_tokens"]}
        result |= {"modelUsage": {"scripted": counts}, "total_cost_usd": usage.get("cost_usd", 0)}
    block: Json = {"type": "text", "text": text}
    if "structured" in step and "fail" not in step:
        result["structured_output"] = step["structured"]
        block = {"type": "tool_use", "name": "StructuredOutput", "input": step["structured"]}
    model = "<synthetic>" if "fail" in step else "scripted"
    assistant["message"] = {"id": "msg_1", "model": model, "content": [block]}
    return [*events, assistant, {**result, "result": text}]


def _build_codex_events(step: Json, text: str, usage: Json) -> list[Json]:
    if "fail" in step:
        message = _CODEX_FAILURES[step["fail"]]
        if "resets_in" in step:
            message += time.strftime(
                " Try again at %b %d, %Y %I:%M %p.", time.gmtime(time.time() + step["resets_in"])
            )
        return [{"type": "turn.started"}, {"type": "turn.failed", "error": {"message": message}}]
    return [
        {"type": "turn.started"},
        {"type": "item.completed", "item": {"type": "error", "message": "model rerouted: any -> scripted"}},
        {"type": "item.completed", "item": {"type": "agent_message", "text": text}},
        {"type": "turn.completed", "usage": usage},
    ]
