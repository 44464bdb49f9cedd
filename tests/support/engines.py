"""Helpers that run the real engine CLIs against a scripted model in a loopback-only network namespace.

@pytest.mark.slow
async def test_something(request, tmp_path):
    if rerun_test_offline(request):
        return
    with ModelServer(Reply(call=PROFILES["codex"].write(Path("a.txt"), "hi\\n")), Reply("Done.")) as codex:
        environment = build_engine_environment(tmp_path / "home", codex=codex)
        agent = {**build_lane("codex"), "prompt": "Write a.txt."}
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sealrun.adapters.engines.conformance.offline import build_offline_command, is_offline
from sealrun.adapters.engines.conformance.profiles import API_KEY, PROFILES
from sealrun.adapters.engines.conformance.protocols import Reply, ToolCall
from sealrun.adapters.engines.conformance.scenario_context import write_text_files
from sealrun.adapters.engines.conformance.server import ModelServer

__all__ = ["PROFILES", "ModelServer", "Reply", "ToolCall", "build_offline_command"]

ROOT = Path(__file__).resolve().parents[2]


def require_engines_directory():
    """Return the directory of the five CLIs. If one is missing, skip the test, or fail it if CI is set."""
    directory = Path(os.environ.get("SEALRUN_TEST_ENGINES") or ROOT / ".tools/engines").absolute()
    if not all((directory / "bin" / name).exists() for name in PROFILES):
        _skip_or_fail(f"the engine CLIs are not installed: run .ci/install-engines {directory}")
    return directory / "bin"


def build_search_path():
    """Return a PATH in which the tested CLI versions precede any other installation."""
    return f"{require_engines_directory()}{os.pathsep}{os.environ['PATH']}"


def build_lane(engine):
    return {"engine": engine, "model": PROFILES[engine].model}


def build_engine_environment(home, *, logins=(), **servers):
    """Return variables that point each engine at its server, with a dummy key, or a login if in `logins`."""
    assert is_offline(), "real CLIs may run only in a loopback-only network namespace"
    home.mkdir(parents=True, exist_ok=True)
    environment = {"PATH": build_search_path(), "HOME": str(home)}
    for engine, server in servers.items():
        profile = PROFILES[engine]
        environment |= profile.environment(server.url)
        if engine in logins:
            write_text_files(home, {name: json.dumps(value) for name, value in profile.login.items()})
        else:
            environment[profile.key_variable] = API_KEY
    return environment


def run_offline(argv, **options):
    """Run `argv` in a new network namespace, with the CLIs on PATH and stderr redirected to stdout."""
    if (
        not shutil.which("unshare")
        or subprocess.run(build_offline_command(["true"]), capture_output=True).returncode
    ):
        _skip_or_fail("this machine does not allow a network namespace (unshare -rn)")
    options["env"] = {**options.get("env", os.environ), "PATH": build_search_path()}
    return subprocess.run(
        build_offline_command(argv), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def rerun_test_offline(request):
    """Rerun the current test in a network namespace, assert it passes and return True. Inside: False."""
    require_engines_directory()
    if sys.platform == "linux" and is_offline():
        return False
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    pytest_argv = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-n0",
        "-m",
        "",
        "-p",
        "no:cacheprovider",
        request.node.nodeid,
    ]
    process = run_offline(pytest_argv, cwd=request.config.rootpath, env=environment)
    assert process.returncode == 0 and "1 passed" in process.stdout, process.stdout
    return True


def _skip_or_fail(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
