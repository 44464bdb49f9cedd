import os
import subprocess
import sys
import sysconfig
import venv
from dataclasses import replace
from pathlib import Path

import pytest

from support.processes import build_python_command, needs_confinement, write_file

pytestmark = needs_confinement

FINDER_SOURCE = """
import importlib.util, sys
MAPPING = {"app": %r}
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in MAPPING:
            return importlib.util.spec_from_file_location(name, MAPPING[name] + "/__init__.py")
sys.meta_path.append(Finder)
"""


# Under `namespaces` the checkout is at the workspace's own path, so nothing needs redirecting.
landlock_only = pytest.mark.parametrize("backend", ["landlock"], indirect=True)


def create_editable_install(process_harness, install_type):
    """Create and activate a venv with pytest and an editable install. Return its site-packages directory."""
    environment = process_harness.home / "environment"
    venv.create(environment, symlinks=True)
    site_packages = next(environment.glob("lib/*/site-packages"))
    write_file(
        site_packages / "tools.pth", f"{sysconfig.get_path('purelib')}\n{Path(pytest.__file__).parents[1]}\n"
    )
    source = write_file(process_harness.workspace / "src/app/__init__.py", "ORIGIN = 'workspace'")
    write_file(process_harness.cwd / "src/app/__init__.py", "ORIGIN = 'proposal'")
    if install_type == "path":
        write_file(site_packages / "app.pth", str(source.parents[1]))
    elif install_type == "links":
        tree = process_harness.workspace / "build/__editable__.app-1-py3-none-any"
        (tree / "app").mkdir(parents=True)
        (tree / "app/__init__.py").symlink_to(source)
        write_file(site_packages / "app.pth", str(tree))
    else:
        write_file(site_packages / f"{install_type}.py", FINDER_SOURCE % str(source.parent))
        write_file(site_packages / "app.pth", f"import {install_type}")
    process_harness.environment |= {
        "VIRTUAL_ENV": str(environment),
        "PATH": f"{environment}/bin:{os.environ['PATH']}",
    }
    return site_packages


PRINT_ORIGIN_COMMAND = ["python", "-c", "import app; print(app.ORIGIN)"]


@landlock_only
@pytest.mark.parametrize("install_type", ["path", "links", "__editable___app_1_finder"])
async def test_editable_install_imports_from_checkout(process_harness, install_type):
    create_editable_install(process_harness, install_type)
    process_spec = replace(process_harness.create_confined_spec(), node_variables={"PYTHONPATH": "elsewhere"})
    assert await process_harness.read_output(PRINT_ORIGIN_COMMAND, process_spec) == "proposal\n"


@landlock_only
async def test_workspace_inside_readable_directory_is_redirected(process_harness):
    create_editable_install(process_harness, "path")
    output = await process_harness.read_output(
        PRINT_ORIGIN_COMMAND,
        process_harness.create_confined_spec(internal_readable=(process_harness.root,)),
    )
    assert output == "proposal\n"


@landlock_only
async def test_unsupported_editable_install_fails_with_denied_path(process_harness):
    create_editable_install(process_harness, "unknown_finder")
    call = await process_harness.run(PRINT_ORIGIN_COMMAND, process_harness.create_confined_spec())
    assert f"Permission denied: '{process_harness.workspace}/src/app" in call.failure.message


@landlock_only
async def test_pytest_runs_in_user_virtual_environment(process_harness):
    site_packages = create_editable_install(process_harness, "path")
    write_file(process_harness.cwd / "custom/sitecustomize.py", "import os; os.environ['CUSTOMISED'] = '1'")
    test_source = (
        "import app, os\ndef test(tmp_path): assert app.ORIGIN == 'proposal' and os.environ['CUSTOMISED']"
    )
    write_file(process_harness.cwd / "tests/test_app.py", test_source)
    write_file(process_harness.workspace / "conftest.py", "raise SystemExit")
    process_spec = replace(
        process_harness.create_confined_spec(),
        node_variables={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": "custom"},
    )
    assert "1 passed" in await process_harness.read_output("python -m pytest -q", process_spec)
    assert (await process_harness.run(f"touch {site_packages}/poison.pth", process_spec)).failure


async def test_sealrun_interpreter_runs_when_installed_in_workspace(process_harness):
    process_spec = process_harness.create_confined_spec()
    for workspace in (Path(sys.prefix).parent, Path(__file__).parents[3]):
        workspace_spec = replace(process_spec, sandbox=replace(process_spec.sandbox, workspace=workspace))
        await process_harness.read_output(
            [sys.executable, "-I", "-c", "import sealrun.contracts.attempt"], workspace_spec
        )


async def test_servers_terminals_and_multiprocessing_work(process_harness):
    code = """
import multiprocessing, os, pty, socket
if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname())
    with multiprocessing.Manager() as manager:
        manager.list().append(os.listdir("/etc"))
    pty.openpty()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(abs, [-1]))
"""
    output = await process_harness.read_output(
        build_python_command(code), process_harness.create_confined_spec(denied_ports=frozenset({1}))
    )
    assert output == "[1]\n"


async def test_git_reads_history_from_read_only_objects(process_harness):
    write_file(process_harness.home / ".gitconfig", "[user]\nname = A\nemail = a@example.org")
    write_file(process_harness.workspace / "a", "old\n")
    script = f"git init -q && git add a && git commit -qm first && git clone -qs . {process_harness.cwd}"
    subprocess.run(
        script, shell=True, cwd=process_harness.workspace, env=process_harness.environment, check=True
    )
    process_spec = process_harness.create_confined_spec(
        internal_readable=(process_harness.workspace / ".git/objects",)
    )
    output = await process_harness.read_output(
        "echo new > a && git diff && git commit -qam second && git log", process_spec
    )
    assert all(word in output for word in ("-old", "+new", "first", "second"))
