"""Login copies: token write-back, concurrent refresh, and isolation of the user's credentials."""

import asyncio
import json
import os
import sys

import pytest

from sealrun.adapters.engines import call
from sealrun.adapters.engines.conformance.scenario_context import write_text_files
from sealrun.adapters.engines.logins import Login, LoginCopy
from sealrun.adapters.engines.refresh_lock import acquire_refresh_lock
from sealrun.adapters.engines.registry import list_login_paths
from sealrun.adapters.filesystem.locks import lock_path
from sealrun.adapters.processes.sandbox_plan import can_deny_ports
from sealrun.adapters.processes.spec import SandboxSpec
from sealrun.contracts.attempt import Lane
from support.async_wait import wait_until_async

pytestmark = pytest.mark.skipif(
    sys.platform == "darwin", reason="Claude Code stores its login in the keychain"
)

LOAD_LOGIN_SOURCE = (
    'path = os.environ["CLAUDE_CONFIG_DIR"] + "/.credentials.json"; login = json.load(open(path))\n'
)


def build_login_document(suffix, expires=4 * 10**12):
    entry = {"accessToken": f"access-token-{suffix}", "refreshToken": f"refresh-token-{suffix}"}
    return {"claudeAiOauth": {**entry, "expiresAt": expires, "scopes": ["user"]}}


@pytest.fixture
def user_login_path(stubs):
    document = {**build_login_document(1), "mcpOAuth": {"token": "another"}}
    write_text_files(stubs.home, {".claude/.credentials.json": json.dumps(document)})
    return stubs.home / ".claude/.credentials.json"


def create_login_copy(user_login_path, home):
    login = Login(user_login_path, "copy/login.json", ("claudeAiOauth",))
    return LoginCopy(login, login.read(), home), home / "copy/login.json"


async def test_refreshed_tokens_are_saved_after_failed_call(stubs, user_login_path):
    body = f"{LOAD_LOGIN_SOURCE}assert login == {build_login_document(1)}; "
    body += f"json.dump({build_login_document(2)}, open(path, 'w'))"
    result = await stubs.call(f"{body}; sys.exit('refresh-token-2')")
    assert result.failure.message.endswith("[redacted]")
    assert json.loads(user_login_path.read_text()) == {
        **build_login_document(2),
        "mcpOAuth": {"token": "another"},
    }
    assert user_login_path.stat().st_mode & 0o777 == 0o600
    assert list(user_login_path.parent.iterdir()) == [user_login_path]


async def test_refreshed_token_is_redacted_in_log(stubs, user_login_path, monkeypatch):
    monkeypatch.setattr(call, "LOGIN_SYNC_INTERVAL_SECONDS", 600)
    log_path = stubs.directory / "log"
    body = f"""{LOAD_LOGIN_SOURCE}
emit_text("Started.")
while not os.path.exists({str(log_path)!r}): time.sleep(0.01)
with open(path, "w") as file: json.dump({build_login_document(2)}, file)
print("got access-token-2", file=sys.stderr)
emit_result("It is refresh-token-2")
"""
    result = await stubs.call(body, spec_fields={"log": log_path})
    log = log_path.read_text()
    assert result.result == "It is [redacted]"
    assert "got [redacted]" in log and "It is [redacted]" in log and "token-2" not in log


async def test_refreshed_token_split_across_events_is_redacted_in_log(stubs):
    write_text_files(stubs.home, {".gemini/oauth_creds.json": json.dumps({"access_token": "first-token"})})
    body = """
        with open(os.environ["GEMINI_CLI_HOME"] + "/.gemini/oauth_creds.json", "w") as file:
            json.dump({"access_token": "second-token"}, file)
        for chunk in "It is second", "-token.": emit(type="message", role="assistant", content=chunk)
        emit(type="result", status="success")
    """
    log_path = stubs.directory / "log"
    result = await stubs.call(body, "gemini", spec_fields={"log": log_path})
    assert result.result == "It is [redacted]."
    assert "It is [redacted]." in log_path.read_text() and "second" not in log_path.read_text()


async def test_timeout_during_refresh_lock_wait_is_reported_as_such(stubs, user_login_path, monkeypatch):
    user_login_path.write_text(json.dumps(build_login_document(1, expires=1000)))
    # The wait takes at most half of `timeout`. Doubling it simulates a version probe that took the rest.
    monkeypatch.setattr(
        call,
        "acquire_refresh_lock",
        lambda login, cleanup, timeout: acquire_refresh_lock(login, cleanup, 2 * timeout),
    )
    with lock_path(user_login_path):
        result = await stubs.call("emit_result()", limits={"timeout": 0.5})
    assert (result.failure.code, result.spawned) == ("TIMEOUT", False)
    assert result.failure.message == "the timeout expired while another attempt refreshed the claude login"


async def test_refreshed_tokens_are_saved_on_cancellation(stubs, user_login_path, monkeypatch):
    monkeypatch.setattr(call, "LOGIN_SYNC_INTERVAL_SECONDS", 600)
    body = f"{LOAD_LOGIN_SOURCE}json.dump({build_login_document(2)}, open(path, 'w')); "
    body += "open('done', 'w'); time.sleep(600)"
    task = asyncio.create_task(stubs.call(body))
    await wait_until_async((stubs.cwd / "done").exists)
    task.cancel()
    await asyncio.wait([task])
    assert "refresh-token-2" in user_login_path.read_text()


async def test_concurrent_calls_refresh_expired_login_once(stubs, user_login_path):
    user_login_path.write_text(json.dumps(build_login_document(1, expires=1000)))
    body = (
        f"{LOAD_LOGIN_SOURCE}if login != {build_login_document(2)}: os.mkdir('refreshed'); "
        f"json.dump({build_login_document(2)}, open(path, 'w'))\n"
        "emit_result()"
    )
    results = await asyncio.gather(*(stubs.call(body) for _ in range(4)))
    assert [result.result for result in results] == ["Done."] * 4
    assert json.loads(user_login_path.read_text()) == build_login_document(2)


def test_refresh_propagates_to_running_attempt_and_is_not_reverted(user_login_path, tmp_path):
    first, first_path = create_login_copy(user_login_path, tmp_path / "a")
    second, second_path = create_login_copy(user_login_path, tmp_path / "b")
    first_path.write_text(json.dumps(build_login_document(2)))
    for login_copy in (first, second, first):
        login_copy.sync()
    assert json.loads(second_path.read_text()) == build_login_document(2)
    assert "refresh-token-2" in user_login_path.read_text()


@pytest.mark.parametrize("current_document", [build_login_document("of-another-account"), None])
def test_concurrent_sign_in_or_sign_out_is_not_overwritten(user_login_path, tmp_path, current_document):
    login_copy, copy_path = create_login_copy(user_login_path, tmp_path)
    user_login_path.write_text(json.dumps(current_document)) if current_document else user_login_path.unlink()
    copy_path.write_text(json.dumps(build_login_document(2)))
    login_copy.sync()
    assert (json.loads(user_login_path.read_text()) if user_login_path.exists() else None) == current_document


@pytest.mark.parametrize(
    "invalid_content",
    [
        "",
        "{",
        "[]",
        "{}",
        '{"claudeAiOauth": null}',
        '{"claudeAiOauth": {"accessToken": "", "refreshToken": "refresh-token-2"}}',
        '{"claudeAiOauth": {"refreshToken": {"a": 1}}}',
        '{"claudeAiOauth": {"refreshToken": "two words, no token"}}',
        '{"claudeAiOauth": {"expiresAt": "soon", "scopes": ["all"], "url": "x"}, "hooks": {}, "mcpOAuth": 1}',
    ],
)
def test_invalid_tokens_and_settings_are_not_written_back(user_login_path, tmp_path, invalid_content):
    before = user_login_path.read_bytes()
    login_copy, copy_path = create_login_copy(user_login_path, tmp_path)
    copy_path.write_text(invalid_content)
    login_copy.sync()
    assert user_login_path.read_bytes() == before


def test_symlink_replacing_copy_or_its_directory_is_not_followed(user_login_path, tmp_path):
    write_text_files(tmp_path, {"elsewhere/login.json": json.dumps(build_login_document(9))})
    login_copy, copy_path = create_login_copy(user_login_path, tmp_path / "a")
    copy_path.unlink()
    copy_path.symlink_to(tmp_path / "elsewhere/login.json")
    login_copy.sync()
    copy_path.parent.rename(tmp_path / "a/moved")
    copy_path.parent.symlink_to(tmp_path / "elsewhere")
    login_copy.sync()
    assert "refresh-token-1" in user_login_path.read_text()


@pytest.mark.parametrize("kind", ["fifo", "directory", "huge file"])
def test_copy_that_is_not_small_regular_file_reads_as_empty(user_login_path, tmp_path, kind):
    login_copy, copy_path = create_login_copy(user_login_path, tmp_path)
    copy_path.unlink()
    if kind == "fifo":
        os.mkfifo(copy_path)
    elif kind == "directory":
        copy_path.mkdir()
    else:
        copy_path.write_text(json.dumps(build_login_document(2)) + " " * 2**20)
    assert login_copy.read() == {}
    assert login_copy.secrets == {"access-token-1", "refresh-token-1"}


@pytest.mark.parametrize(("token_count", "token_length"), [(1000, 20), (50, 16_000), (1, 900_000)])
def test_rewritten_copy_adds_bounded_secrets(user_login_path, tmp_path, token_count, token_length):
    login_copy, copy_path = create_login_copy(user_login_path, tmp_path)
    for rewrite in range(3):
        document = {f"a{n}_token": f"{rewrite}-{n}-".ljust(token_length, "x") for n in range(token_count)}
        copy_path.write_text(json.dumps(document))
        login_copy.read()
    assert len(login_copy.secrets) < 200 and sum(map(len, login_copy.secrets)) < 200_000
    assert {"access-token-1", "refresh-token-1"} <= login_copy.secrets


def test_short_value_in_copy_is_not_secret(user_login_path, tmp_path):
    login_copy, copy_path = create_login_copy(user_login_path, tmp_path)
    copy_path.write_text(json.dumps({"token": "e", "key": "e" + " " * 20, "secret": "long-enough"}))
    login_copy.read()
    assert login_copy.secrets == {"access-token-1", "refresh-token-1", "long-enough"}


async def test_opencode_receives_only_selected_provider_key_login_and_settings(stubs):
    settings = """{ // comment
        "model": "custom/m", "plugin": ["x"], "mcp": {"x": {}},
        "provider": {
            "custom": {"options": {"baseURL": "http://h//v1", "apiKey": "{file:key}", "h": "{env:CUSTOM}"}},
            "b": {},
        },
    }"""
    logins = {"custom": {"type": "api", "key": "1"}, "b": {"type": "api", "key": "2"}}
    write_text_files(stubs.home / ".config/opencode", {"opencode.jsonc": settings, "key": "from-a-file\n"})
    write_text_files(stubs.home, {".local/share/opencode/auth.json": json.dumps(logins)})
    stubs.environment |= {"CUSTOM": "1", "B_API_KEY": "2"}
    body = """
        login = json.load(open(os.environ["XDG_DATA_HOME"] + "/opencode/auth.json"))
        json.dump([login, dict(os.environ)], open("dump.json", "w"))
    """
    await stubs.call(body, "opencode")
    login, variables = json.loads((stubs.cwd / "dump.json").read_text())
    config = json.loads(variables["OPENCODE_CONFIG_CONTENT"])
    assert list(login) == ["custom"] and "CUSTOM" in variables and "B_API_KEY" not in variables
    options = {"baseURL": "http://h//v1", "apiKey": "from-a-file", "h": "{env:CUSTOM}"}
    assert config["provider"] == {"custom": {"options": options}} and not {"plugin", "mcp"} & config.keys()


@pytest.mark.skipif(not can_deny_ports(), reason="the sandbox is unavailable on this machine")
async def test_cli_in_login_directory_runs_without_access_to_logins(stubs, user_login_path):
    write_text_files(stubs.home, {".codex/auth.json": "{}"})
    body = f"""
        def is_denied(path):
            try: open(path)
            except PermissionError: return True
        paths = {[str(user_login_path), str(stubs.home / ".codex/auth.json")]!r}
        emit_result(str([is_denied(path) for path in paths]))
    """
    lane = Lane(
        engine="claude", executable=stubs.write(body, user_login_path.parent / "local/claude"), version="9.0"
    )
    sandbox_spec = SandboxSpec(stubs.directory / "state", hidden=list_login_paths(stubs.environment))
    result = await stubs.call_lane(lane, spec_fields={"sandbox": sandbox_spec})
    assert (result.result, result.confined) == ("[True, True]", True)
