"""Engine lookup, executable lookup, version probes, health checks and plugins."""

import asyncio
import re
import subprocess
import sys

import pytest

from sealrun.adapters.engines import registry
from sealrun.adapters.engines.conformance.scenario_context import write_text_files
from sealrun.adapters.engines.health import check_engine
from sealrun.adapters.engines.registry import (
    find_executable,
    list_engine_names,
    list_login_paths,
    load_engine,
)
from sealrun.contracts.attempt import Lane
from sealrun.contracts.failures import SealrunError
from support.engines import ROOT

VERSIONED_STUB_SOURCE = """
    if "--version" in sys.argv:
        open("probes", "a").write("x")
        sys.exit(print({!r}))
    emit_result()
"""


def test_first_executable_on_path_is_returned_unresolved(stubs, monkeypatch):
    monkeypatch.chdir(stubs.directory)
    stubs.write("", stubs.directory / "relative/claude")
    write_text_files(stubs.directory, {"non-executable/claude": "", "directory/claude/x": "", "linked/x": ""})
    (stubs.directory / "linked/claude").symlink_to(stubs.write("", stubs.directory / "last/claude"))
    directories = [str(stubs.directory / name) for name in ("non-executable", "directory", "linked", "last")]
    path = ":".join(["", "relative", *directories])
    assert find_executable(Lane(engine="claude"), {"PATH": path}) == f"{directories[2]}/claude"


@pytest.mark.parametrize(
    ("lane", "code", "expected_message"),
    [
        (Lane(engine="codex"), "MISSING_CLI", "npm install -g @openai/codex"),
        (Lane(engine="codex", executable="/"), "MISSING_CLI", "not an executable file"),
        (Lane(engine="codex", executable="bin/codex"), "INVALID_CONFIG", "absolute path"),
        (Lane(engine="cluade"), "INVALID_CONFIG", "did you mean 'claude'"),
    ],
)
def test_unusable_lane_error_includes_hint(lane, code, expected_message):
    with pytest.raises(SealrunError, match=expected_message) as raised:
        find_executable(lane, {})
    assert raised.value.code == code


async def test_missing_interpreter_is_missing_cli_failure(stubs):
    write_text_files(stubs.directory, {"claude": "#!/no/such/interpreter\n"})
    (stubs.directory / "claude").chmod(0o755)
    result = await stubs.call_lane(Lane(engine="claude", executable=str(stubs.directory / "claude")))
    assert (result.failure.code, result.spawned) == ("MISSING_CLI", False)


async def test_version_is_cached_until_executable_changes(stubs):
    path = stubs.directory / "claude"
    lane = Lane(
        engine="claude", executable=stubs.write(VERSIONED_STUB_SOURCE.format("99.1.0 (Claude Code)"), path)
    )
    results = await asyncio.gather(*(stubs.call_lane(lane) for _ in range(3)))
    assert {(r.result, r.requested.adapter_version) for r in results} == {("Done.", "99.1.0")}
    assert (stubs.cwd / "probes").read_text() == "x"
    stubs.write(VERSIONED_STUB_SOURCE.format("1.0.9"), path)
    outdated_result = await stubs.call_lane(lane)
    assert outdated_result.failure.code == "INVALID_CONFIG"
    assert outdated_result.spawned is False
    assert outdated_result.request_at_fault is False
    assert "npm install -g @anthropic-ai/claude-code" in outdated_result.failure.message
    stubs.write(VERSIONED_STUB_SOURCE.format("nightly"), path)
    assert (await stubs.call_lane(lane)).result == "Done."


async def test_health_check_distinguishes_missing_and_working_engine(stubs):
    environment = {**stubs.environment, "PATH": str(stubs.directory)}
    missing = await check_engine(stubs.runner, "claude", environment, live=True)
    assert (missing.path, missing.live, missing.has_credentials) == (None, None, False)
    assert "npm install" in missing.problem
    path = stubs.write(VERSIONED_STUB_SOURCE.format("99.0.0"), stubs.directory / "claude")
    health = await check_engine(stubs.runner, "claude", {**environment, "ANTHROPIC_API_KEY": "k"}, live=True)
    assert (health.path, health.version, health.has_credentials) == (path, "99.0.0", True)
    assert (health.problem, health.live) == (None, "ok")


async def test_documented_plugin_loads_from_entry_point(stubs, monkeypatch, request):
    source = re.search(r"```python\n(.*?)```", (ROOT / "docs/adding-an-engine.md").read_text(), re.DOTALL)[1]
    entry_points = "[sealrun.engines]\nacme = sealrun_acme:Acme\nbroken = no_such_module:X\n"
    metadata_files = {"entry_points.txt": entry_points, "METADATA": "Name: acme\nVersion: 1\n"}
    write_text_files(
        stubs.directory,
        {"sealrun_acme.py": source, **{f"acme-1.dist-info/{k}": v for k, v in metadata_files.items()}},
    )
    monkeypatch.syspath_prepend(stubs.directory)
    registry._discover_plugins.cache_clear()
    request.addfinalizer(registry._discover_plugins.cache_clear)
    assert list_engine_names()[5:] == ["acme", "broken"]
    assert stubs.home / ".acme" in list_login_paths(stubs.environment)
    body = 'emit(type="text", text=sys.stdin.read()); emit(type="end", reason="stop", input=1, output=2)'
    result = await stubs.call(body, "acme")
    assert (result.result, result.usage.output_tokens) == ("Go.", 2)
    assert "did not load" in (await stubs.call("", "broken")).failure.message


def test_engine_lookup_does_not_import_slow_dependencies():
    program = """
import sys
from sealrun.adapters.engines.registry import list_login_paths
list_login_paths({})
print({"jsonschema", "psutil", "structlog", "temporalio"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize("name", registry.BUILTIN_ENGINES)
def test_docs_and_installer_match_tested_version(name):
    engine = load_engine(name)
    docs = (ROOT / "docs/engines.md").read_text()
    assert f" {engine.tested} " in docs and f" {engine.oldest} " in docs
    assert f'"{engine.tested}"' in (ROOT / ".ci/install-engines").read_text()
