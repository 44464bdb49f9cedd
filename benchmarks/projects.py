"""Benchmarks of checks on generated projects, compared with the terminal and with a new git worktree.

`projects.py [NAME...]` measures only those projects. Needs the toolchains of `.ci/install-toolchains`.
"""

import argparse
import asyncio
import contextlib
import json
import os
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from unittest.mock import patch

from interfaces import shut_down_on_exit
from rows import Row, measure_best, run_and_print

from sealrun.hosts.client import Client

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.toolchain_projects import INITIAL_VALUE, PROJECTS
from support.toolchain_workspaces import BACKENDS, ToolchainWorkspace
from support.workspaces import write_files

PROJECT_NAMES = ("cmake", "uv", "go", "cargo", "pnpm", "npm", "maven", "pre-commit")
NODE_MODULES = "node_modules"
MODULE_COUNT = 30
REPETITION_COUNT = 3
NODE_MODULES_FILE_COUNT = 30_000
NODE_MODULES_ALLOWANCE_MS = {"namespaces": 300, "landlock": 600}

# Each edit writes a new value, so that no build cache or result cache has seen it.
edit_values = count(INITIAL_VALUE + 1)


@dataclass(frozen=True)
class RunTimes:
    """In milliseconds. Both include preparing and inspecting checkouts, which a record's `seconds` omits."""

    check: float
    edit_and_check: float


@dataclass(frozen=True)
class BackendServer:
    backend: str
    client: Client
    event_loop: asyncio.Runner

    def run_nodes(self, workspace: ToolchainWorkspace, nodes: dict[str, Any]) -> dict[str, Any]:
        """Run `nodes` from the terminal's environment, and return each node's last attempt."""
        with patch.dict(os.environ, workspace.environment, clear=True):
            run_id = self.event_loop.run(self.client.start({"nodes": nodes}, workspace=workspace.path))
        report = self.event_loop.run(self.client.wait(run_id))
        assert report.status == "completed", report.failure
        attempts = {name: node.attempts[-1] for name, node in report.nodes.items()}
        assert attempts["check"].sandbox == self.backend, attempts["check"].sandbox
        return attempts

    def run_baseline(self, workspace: ToolchainWorkspace) -> None:
        self.run_nodes(workspace, {"check": {"run": workspace.project.test_command, "baseline": True}})

    def measure_edit_and_check(self, workspace: ToolchainWorkspace) -> RunTimes:
        value, project = next(edit_values), workspace.project
        edit = {
            "run": f'printf %s "$SOURCE" > {project.value_path}',
            "env": {"SOURCE": workspace.render_value_file(value)},
            "access": "write",
        }
        nodes = {
            "edit": edit,
            "check": {"needs": "edit", "run": project.test_command},
            # A record has no end time. This node starts as soon as the check's result is recorded.
            "end": {"needs": "check", "run": ["true"], "access": "none"},
        }
        attempts = self.run_nodes(workspace, nodes)
        result = attempts["check"].result
        assert f"value={value}" in result["stdout"] + result["stderr"], result
        edit_start, check_start, end = (attempts[name].started.timestamp() * 1000 for name in nodes)
        return RunTimes(check=end - check_start, edit_and_check=end - edit_start)


@contextlib.contextmanager
def start_backend_server(backend: str, work_directory: Path) -> Iterator[BackendServer]:
    state_path = work_directory / f"state-{backend}"
    write_files(state_path, {"config.yaml": json.dumps({"sandbox": backend})})
    with asyncio.Runner() as event_loop, shut_down_on_exit(state_path):
        yield BackendServer(backend, event_loop.run(Client.connect(state_path)), event_loop)


def edit_value(workspace: ToolchainWorkspace) -> None:
    source = workspace.render_value_file(next(edit_values))
    write_files(workspace.path, {workspace.project.value_path: source})


def measure_terminal(workspace: ToolchainWorkspace) -> float:
    edit_value(workspace)
    return measure_best(1, partial(workspace.run_shell, workspace.project.test_command))


def check_in_new_worktree(workspace: ToolchainWorkspace, worktree: ToolchainWorkspace) -> None:
    workspace.run_shell('git worktree add -q --detach "$DESTINATION"', DESTINATION=str(worktree.path))
    edit_value(worktree)
    worktree.install_and_test()


def measure_project(name: str, servers: Sequence[BackendServer], work_directory: Path) -> Iterator[Row]:
    workspace = ToolchainWorkspace.from_directory(PROJECTS[name], work_directory / name)
    workspace.create_repository(MODULE_COUNT)
    workspace.install_and_test()
    first_runs = {server.backend: server.measure_edit_and_check(workspace) for server in servers}
    for server in servers:
        server.run_baseline(workspace)

    # Interleaved, so that a change in the machine's load affects every side.
    worktree_times, terminal_times = [], []
    later_runs: dict[str, list[RunTimes]] = defaultdict(list)
    for index in range(REPETITION_COUNT):
        worktree = replace(workspace, path=workspace.path.with_name(f"worktree-{index}"))
        worktree_times.append(measure_best(1, partial(check_in_new_worktree, workspace, worktree)))
        terminal_times.append(measure_terminal(worktree))
        for server in servers:
            later_runs[server.backend].append(server.measure_edit_and_check(workspace))

    terminal_ms, worktree_ms = statistics.median(terminal_times), statistics.median(worktree_times)
    worktree_label = "git worktree add, install, check"
    # pre-commit's hooks are installed in HOME, so a new worktree neither compiles nor installs.
    worktree_goal = 1 if name == "pre-commit" else 0.2
    for backend, runs in later_runs.items():
        label = f"{name}, {backend}"
        check_ms = statistics.median(run.check for run in runs)
        total_ms = statistics.median(run.edit_and_check for run in runs)
        first_ms = first_runs[backend].edit_and_check
        terminal_goal = round(1.2 + 300 / terminal_ms, 2)
        yield Row(f"check after one edit ({label})", check_ms, "warm terminal", terminal_ms, terminal_goal)
        yield Row(f"first checkout, edit and check ({label})", first_ms, worktree_label, worktree_ms, 1)
        later_label = f"later checkout, edit and check ({label})"
        yield Row(later_label, total_ms, worktree_label, worktree_ms, worktree_goal, floor=terminal_ms)


def create_node_workspace(directory: Path, file_count: int) -> ToolchainWorkspace:
    """The npm project with `file_count` further files in node_modules, and a check that loads one package."""
    command = "node -p \"'value=' + require('value').value\""
    workspace = ToolchainWorkspace.from_directory(replace(PROJECTS["npm"], test_command=command), directory)
    workspace.create_repository()
    workspace.install_and_test()
    for index in range(file_count):
        path = f"package-{index // 100}/lib-{index // 4}/{index}.js"
        write_files(workspace.path / NODE_MODULES, {path: f"exports.id = {index};\n" * 200})
    return workspace


def measure_node_modules(servers: Sequence[BackendServer], work_directory: Path) -> Iterator[Row]:
    small = create_node_workspace(work_directory / "small", 0)
    large = create_node_workspace(work_directory / "large", NODE_MODULES_FILE_COUNT)
    os.sync()
    for server in servers:
        for workspace in (small, large):
            server.run_baseline(workspace)
            server.measure_edit_and_check(workspace)
        differences_ms = []
        for _ in range(5):
            large_times, small_times = map(server.measure_edit_and_check, (large, small))
            differences_ms.append(large_times.edit_and_check - small_times.edit_and_check)
        added_ms = statistics.median(differences_ms) / 2  # Each run has two attempts: the edit and the check.
        label = (
            f"{NODE_MODULES_FILE_COUNT:,} files in node_modules, added to a later attempt ({server.backend})"
        )
        yield Row(label, added_ms, "allowance", NODE_MODULES_ALLOWANCE_MS[server.backend], 1)


def measure_rows(
    work_directory: Path,
    names: Sequence[str] = (*PROJECT_NAMES, NODE_MODULES),
    backends: Sequence[str] = BACKENDS,
) -> Iterator[Row]:
    with contextlib.ExitStack() as exit_stack:
        servers = [
            exit_stack.enter_context(start_backend_server(backend, work_directory)) for backend in backends
        ]
        for name in names:
            if name == NODE_MODULES:
                yield from measure_node_modules(servers, work_directory)
            else:
                yield from measure_project(name, servers, work_directory)


def main() -> None:
    default_names, valid_names = [*PROJECT_NAMES, NODE_MODULES], [*PROJECTS, NODE_MODULES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(valid_names)}")
    parser.add_argument("--backend", action="append", choices=BACKENDS, help="default: both")
    options = parser.parse_args()
    if unknown_names := set(options.names) - set(valid_names):
        parser.error(f"unknown NAME: {', '.join(sorted(unknown_names))}")
    run_and_print(
        partial(measure_rows, names=options.names or default_names, backends=options.backend or BACKENDS)
    )


if __name__ == "__main__":
    main()
