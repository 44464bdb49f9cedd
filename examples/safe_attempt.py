"""Run the real Grok and OpenCode adapters on two stub executables, with no model and no network.

    uv run examples/safe_attempt.py

The Grok stub prints a structured answer and token counts. The OpenCode stub prints a marked answer and no
token counts, so its usage is reported as unknown rather than zero.
"""

import asyncio
import json
import os
import shlex
import tempfile
from pathlib import Path
from typing import Any

from sealrun.adapters.engines.call import call_engine
from sealrun.adapters.processes.runner import ProcessRunner
from sealrun.adapters.processes.spec import ProcessSpec
from sealrun.adapters.sandbox.planner import SandboxPlanner
from sealrun.contracts.attempt import CallResult, EngineRequest, Identity, Lane, Limits
from sealrun.contracts.results import MARKER, validate_result

LIMITS = Limits(timeout=5, grace=0.2, max_output=64 * 2**10, max_memory=256 * 2**20)
SCHEMA = {
    "type": "object",
    "properties": {"answer": {"type": "number"}},
    "required": ["answer"],
    "additionalProperties": False,
}
GROK_DOCUMENT = {
    "text": '{"answer":42}',
    "structuredOutput": {"answer": 42},
    "stopReason": "end_turn",
    "modelUsage": {"grok-4-example": {"modelCalls": 1}},
    "usage": {"input_tokens": 9, "output_tokens": 4, "cache_read_input_tokens": 0},
}
OPENCODE_EVENTS = [
    {"type": "text", "part": {"type": "text", "messageID": "m1", "text": MARKER + '{"answer":42}'}},
    {
        "type": "step_finish",
        "part": {"type": "step-finish", "messageID": "m1", "reason": "stop", "tokens": {}},
    },
]
STUBS = [
    ("grok", "1.0.5", "grok-4-example", json.dumps(GROK_DOCUMENT, indent=2)),
    ("opencode", "1.18.23", "opencode/x-preview-f-free", "\n".join(map(json.dumps, OPENCODE_EVENTS))),
]


def write_stub(path: Path, output: str) -> str:
    path.write_text(f"#!/bin/sh\ncat >/dev/null\nprintf '%s\\n' {shlex.quote(output)}\n")
    path.chmod(0o755)
    return str(path)


async def run_attempt(runner: ProcessRunner, lane: Lane, directory: Path) -> CallResult:
    cwd, scratch = (Path(tempfile.mkdtemp(dir=directory)) for _ in range(2))
    process_spec = ProcessSpec(cwd, scratch, {"PATH": os.defpath, "HOME": str(directory)}, limits=LIMITS)
    request = EngineRequest(
        lane=lane, prompt="What is six times seven?", system="Answer in JSON.", result_schema=SCHEMA
    )
    result = validate_result(await call_engine(runner, request, process_spec))
    if result.failure:
        raise SystemExit(f"{result.failure.code}: {result.failure.message}")
    return result


def format_identity(identity: Identity | None, directory: Path) -> dict[str, Any]:
    assert identity and identity.executable
    return {**identity.model_dump(), "executable": os.path.relpath(identity.executable, directory)}


async def main() -> None:
    report: dict[str, Any] = {}
    with tempfile.TemporaryDirectory(prefix="sealrun-example-") as name:
        directory = Path(name).resolve()
        async with ProcessRunner(SandboxPlanner) as runner:
            for engine, version, model, output in STUBS:
                stub = write_stub(directory / f"{engine}-stub", output)
                lane = Lane(engine=engine, model=model, executable=stub, version=version)
                result = await run_attempt(runner, lane, directory)
                report[engine] = {
                    "requested": format_identity(result.requested, directory),
                    "effective": format_identity(result.effective, directory),
                    "final": result.result,
                    "usage": result.usage.kind,
                }
    print(json.dumps({**report, "temporary_directory_removed": not directory.exists()}, indent=2))


if __name__ == "__main__":
    asyncio.run(main())
