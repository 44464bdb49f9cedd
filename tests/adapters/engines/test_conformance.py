"""The conformance suite, the health check and token refresh with the real CLIs."""

import asyncio
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from sealrun.adapters.engines.conformance.profiles import ACCESS_TOKEN
from sealrun.adapters.engines.conformance.scenario_context import ScenarioContext, write_text_files
from sealrun.adapters.engines.conformance.scenarios import DONE_REPLY, READ_ACCESS, SCENARIOS
from sealrun.adapters.engines.health import check_engine
from sealrun.adapters.engines.registry import load_engine
from sealrun.contracts.attempt import Lane
from support.engines import (
    PROFILES,
    ModelServer,
    Reply,
    ToolCall,
    build_engine_environment,
    rerun_test_offline,
    run_offline,
)

pytestmark = pytest.mark.slow

SUITE_COMMAND = [sys.executable, "-m", "sealrun.adapters.engines.conformance"]
NOT_APPLICABLE = {"gemini": {"login", "truncation"}}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("engine", PROFILES)
def test_real_cli_passes_conformance_suite(engine, backend):
    suite = run_offline([*SUITE_COMMAND, engine, "--sandbox", backend])
    assert suite.returncode == 0, suite.stdout
    passed = {line.split()[1] for line in suite.stdout.splitlines() if line.startswith("passed ")}
    assert passed == SCENARIOS.keys() - NOT_APPLICABLE.get(engine, set())


@pytest.mark.parametrize("engine", PROFILES)
def test_tool_restrictions_apply_without_sandbox(engine):
    suite = run_offline([*SUITE_COMMAND, engine, "denied_tool", "edit_outside", "--unconfined"])
    assert suite.returncode == 0, suite.stdout


async def test_health_check_reports_tested_versions_and_live_call(request, runner, tmp_path):
    if rerun_test_offline(request):
        return
    with ModelServer(Reply("ok")) as server:
        environment = build_engine_environment(tmp_path, claude=server)
        for name in PROFILES:
            health = await check_engine(runner, name, environment, live=name == "claude")
            assert (health.version, health.problem) == (load_engine(name).tested, None)
            assert health.has_credentials == (name in ("claude", "opencode"))  # Both accept Anthropic's key.
            assert health.live == ("ok" if name == "claude" else None)


async def test_codex_default_model_reads_files_without_shell(request, runner, tmp_path):
    if rerun_test_offline(request):
        return
    with ModelServer() as server:
        context = ScenarioContext(runner, PROFILES["codex"], server, tmp_path)
        write_text_files(context.cwd, {"notes.txt": "the contents"})
        code = 'text(await tools.mcp__files__read_file({path: "notes.txt"})); text(typeof tools.exec_command)'
        read_reply = Reply(call=ToolCall("exec", code, "functions"))
        result = await context.call(read_reply, DONE_REPLY, lane=Lane(engine="codex"), **READ_ACCESS)
    assert result.result == "Done." and result.effective.capabilities == ("read", "search", "apply_patch")
    output = json.dumps(server.requests[-1].body["input"][-1])
    assert "the contents" in output and "undefined" in output


class TokenRefreshHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.request_bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps(
            {"access_token": f"{ACCESS_TOKEN}-2", "refresh_token": f"{ACCESS_TOKEN}-refresh-2"}
        ).encode()
        self.send_response(200 if len(self.server.request_bodies) == 1 else 401)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


async def test_concurrent_codex_calls_refresh_expired_login_once(request, runner, tmp_path, monkeypatch):
    if rerun_test_offline(request):
        return
    monkeypatch.setattr(load_engine("codex"), "variables", ("CODEX_REFRESH_TOKEN_URL_OVERRIDE",))
    with ModelServer() as server, HTTPServer(("127.0.0.1", 0), TokenRefreshHandler) as token_server:
        token_server.request_bodies = []
        threading.Thread(target=token_server.serve_forever, daemon=True).start()
        context = ScenarioContext(runner, PROFILES["codex"], server, tmp_path)
        context.sign_in()
        context.environment["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = (
            f"http://127.0.0.1:{token_server.server_port}"
        )
        path = context.home / ".codex/auth.json"
        login = json.loads(path.read_text())
        login["tokens"] |= {"account_id": "one", "access_token": "e30.eyJleHAiOjF9.x"}  # {"exp":1}
        path.write_text(json.dumps(login))
        results = await asyncio.gather(*(context.call(DONE_REPLY) for _ in range(3)))
        token_server.shutdown()
    assert [result.result for result in results] == ["Done."] * 3
    assert len(token_server.request_bodies) == 1
    assert json.loads(path.read_text())["tokens"]["refresh_token"] == f"{ACCESS_TOKEN}-refresh-2"
