"""Checks on a fresh clone, or with empty caches. Each run also asserts that no user file was modified."""

import base64
import hashlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from support.toolchain_projects import INITIAL_VALUE, PROJECTS, ToolchainProject, create_npm_tarball
from support.toolchain_runs import (
    FAILING_VALUE,
    PASSING_VALUE,
    assert_check_result,
    create_check_node,
    get_output,
)
from support.workspaces import write_files

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", PROJECTS)
def test_fix_passes_after_failing_baseline_in_fresh_clone(
    toolchain_runner, get_warm_workspace, tmp_path, name
):
    workspace = get_warm_workspace(name).clone_to(tmp_path / "clone")
    project = workspace.project
    write_files(workspace.path, {project.value_path: workspace.render_value_file(FAILING_VALUE)})
    workspace.run_shell("git commit -qam 'Break the tests'")
    command = f".venv/bin/{project.test_command}" if project.has_active_venv else project.test_command
    nodes = {
        "baseline": {"run": command, "baseline": True},
        "fix": toolchain_runner.create_value_edit(workspace, PASSING_VALUE, ["baseline"]),
        "check": create_check_node(command, "fix"),
    }
    graph_keys = {"setup": project.install_command} if project.install_command else {}
    attempts = toolchain_runner.run_graph(workspace, nodes, **graph_keys)

    assert_check_result(attempts["baseline"], FAILING_VALUE, passed=False)
    assert_check_result(attempts["check"], PASSING_VALUE, passed=True)


def test_maven_fetches_plugins_into_copy_of_empty_local_repository(
    toolchain_runner, locate_workspace, tmp_path
):
    workspace = locate_workspace(PROJECTS["maven"], tmp_path / "user")
    workspace.create_repository()
    (workspace.home / ".m2/repository").mkdir(parents=True)
    check = toolchain_runner.run_graph(workspace, {"check": create_check_node("mvn test")})["check"]

    assert_check_result(check, INITIAL_VALUE, passed=True)


def test_playwright_finds_browser_in_user_cache(toolchain_runner, locate_workspace, tmp_path):
    script = (
        "from playwright.sync_api import sync_playwright\n"
        "with sync_playwright() as playwright:\n    print(playwright.chromium.executable_path)\n"
    )
    project = ToolchainProject("playwright", (), lambda _: {"locate.py": script}, "locate.py", "")
    workspace = locate_workspace(project, tmp_path / "user")
    workspace.create_repository()
    locate_command = f"{sys.executable} -B locate.py 2>/dev/null"
    browser = Path(workspace.run_shell(locate_command).strip())
    assert browser.is_relative_to(workspace.home)
    write_files(browser.parent, {browser.name: "#!/bin/sh\necho browser started\n"})
    browser.chmod(0o755)
    nodes = {"check": create_check_node(f'"$({locate_command})"')}
    check = toolchain_runner.run_graph(workspace, nodes, readable=[sys.prefix, sys.base_prefix])["check"]

    assert get_output(check) == "browser started\n"


class RegistryHandler(BaseHTTPRequestHandler):
    """An npm registry with the package `limit`. It counts tarball requests in `server.download_count`."""

    tarball = create_npm_tarball("limit", "exports.limit = 5000;\n")

    def do_GET(self):
        if self.path.endswith(".tgz"):
            self.server.download_count += 1
            body = self.tarball
        else:
            distribution = {
                "tarball": f"http://{self.headers['Host']}/limit/-/limit-1.0.0.tgz",
                "integrity": f"sha512-{base64.b64encode(hashlib.sha512(self.tarball).digest()).decode()}",
            }
            versions = {"1.0.0": {"name": "limit", "version": "1.0.0", "dist": distribution}}
            body = json.dumps(
                {"name": "limit", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
            ).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def registry():
    with ThreadingHTTPServer(("127.0.0.1", 0), RegistryHandler) as server:
        server.download_count = 0
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_pnpm_setup_downloads_nothing_after_new_file_or_empty_commit(
    toolchain_runner, locate_workspace, registry, tmp_path
):
    files = {".gitignore": "node_modules/\n", "package.json": '{"dependencies": {"limit": "1.0.0"}}'}
    project = ToolchainProject(
        "registry",
        ("node", "pnpm"),
        lambda _: files,
        "package.json",
        "node -p \"String(require('limit').limit)\"",
        bootstrap_command="pnpm install --lockfile-only",
        home_files={".npmrc": f"registry=http://127.0.0.1:{registry.server_port}/\nupdate-notifier=false\n"},
    )
    workspace = locate_workspace(project, tmp_path / "user")
    workspace.create_repository()
    assert registry.download_count == 0

    for script in (
        ":",
        "touch new.js; git add new.js; git commit -qm Add",
        "git commit -qm Empty --allow-empty",
    ):
        workspace.run_shell(script)
        nodes = {"check": create_check_node(project.test_command)}
        check = toolchain_runner.run_graph(workspace, nodes, setup="pnpm install --frozen-lockfile")["check"]
        assert (get_output(check), registry.download_count) == ("5000\n", 1), script
