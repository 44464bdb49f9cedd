"""Benchmarks on other kinds of workspace. SEALRUN_BENCH_TREE names a source tree; default: the stdlib."""

import asyncio
import os
import shutil
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from interfaces import (
    RunLauncher,
    build_chain,
    measure_best_async,
    measure_marginal_step,
    start_embedded_server,
)
from rows import Row, measure_best, run_and_print
from trees import FILE_COUNT, create_repository, run_shell

COMMIT_SCRIPT = """git init -q; git -c core.compression=0 -c core.bigFileThreshold=1 add -A
git -c user.name=bench -c user.email=bench@localhost -c gc.auto=0 commit -qm first"""
WORKTREE_SCRIPT = "git worktree add -q ../w; cd ../w; echo x >> edited; git diff; git worktree remove -f ."
VALUE_GRAPH = {"nodes": {"one": {"value": 1}}}


async def measure_write_attempt(launcher: RunLauncher, workspace: Path) -> float:
    launcher.workspace = workspace

    async def run_edits(edit_count: int) -> None:
        await launcher.run_with_client(
            build_chain(edit_count, lambda _: {"run": "echo x >> edited", "access": "write"})
        )

    await run_edits(1)
    return await measure_marginal_step(run_edits, 1, 4, repetitions=2)


async def compare_with_worktree(launcher: RunLauncher, description: str, workspace: Path) -> Row:
    worktree_ms = measure_best(2, lambda: run_shell(workspace, WORKTREE_SCRIPT))
    attempt_ms = await measure_write_attempt(launcher, workspace)
    label = f"One more write node in {description}"
    return Row(label, attempt_ms, "`git worktree` add, diff, remove", worktree_ms, 0.2)


async def measure_first_run(launcher: RunLauncher, workspace: Path) -> float:
    launcher.workspace = workspace
    run_shell(workspace, "sync; find . -type f -exec cat {} + > /dev/null")  # Warm the page cache.
    return await measure_best_async(1, lambda: launcher.run_with_client(VALUE_GRAPH))


async def measure_workspaces(work_directory: Path) -> list[Row]:
    async with start_embedded_server(work_directory) as launcher:
        await launcher.run_with_client(VALUE_GRAPH)
        reference_workspace = create_repository(work_directory / "reference", FILE_COUNT, 256)
        first_run_ms = await measure_first_run(launcher, reference_workspace)
        reference_row = await compare_with_worktree(
            launcher, f"{FILE_COUNT:,} small files", reference_workspace
        )
        rows = [reference_row]

        non_git_workspace = work_directory / "non-git"
        shutil.copytree(reference_workspace, non_git_workspace, ignore=shutil.ignore_patterns(".git"))
        attempt_ms = await measure_write_attempt(launcher, non_git_workspace)
        rows.append(Row("The same without git", attempt_ms, "with git", reference_row.value, 1.5))

        (reference_workspace / ".gitignore").write_text("node_modules\n")
        launcher.workspace = reference_workspace
        without_modules_ms = await measure_best_async(5, lambda: launcher.run_with_client(VALUE_GRAPH))
        nested_directory = reference_workspace / "node_modules" / "/".join(["dependency/node_modules"] * 30)
        nested_directory.mkdir(parents=True)
        non_git_workspace.rename(nested_directory / "package")
        with_modules_ms = await measure_best_async(5, lambda: launcher.run_with_client(VALUE_GRAPH))
        label = "A run beside a deep, ignored `node_modules`"
        rows.append(Row(label, with_modules_ms, "without it", without_modules_ms, 1.5))

        many_files_workspace = create_repository(work_directory / "large", 10 * FILE_COUNT, 256)
        baseline_label = f"10 × {FILE_COUNT:,} files"
        label = f"A first run in {10 * FILE_COUNT:,} files"
        many_files_run_ms = await measure_first_run(launcher, many_files_workspace)
        rows.append(Row(label, many_files_run_ms, baseline_label, 10 * first_run_ms, 1.5))
        attempt_ms = await measure_write_attempt(launcher, many_files_workspace)
        label = f"One more write node in {10 * FILE_COUNT:,} files"
        rows.append(Row(label, attempt_ms, baseline_label, 10 * reference_row.value, 1.5))

        large_files_workspace = work_directory / "huge"
        large_files_workspace.mkdir()
        run_shell(
            large_files_workspace,
            f"for n in 1 2 3; do head -c 200000000 /dev/urandom > $n; done; {COMMIT_SCRIPT}",
        )
        rows.append(await compare_with_worktree(launcher, "three files of 200 MB", large_files_workspace))

        source = os.environ.get("SEALRUN_BENCH_TREE") or sysconfig.get_path("stdlib")
        ignore = shutil.ignore_patterns("site-packages", "__pycache__", ".git", ".gitignore")
        source_workspace = work_directory / "source"
        shutil.copytree(source, source_workspace, symlinks=True, ignore=ignore)
        file_count = sum(len(names) for _, _, names in os.walk(source_workspace))
        run_shell(source_workspace, COMMIT_SCRIPT)
        description = f"a real source tree of {file_count:,} files"
        rows.append(await compare_with_worktree(launcher, description, source_workspace))
    return rows


def measure_rows(work_directory: Path) -> Iterator[Row]:
    yield from asyncio.run(measure_workspaces(work_directory))


if __name__ == "__main__":
    run_and_print(measure_rows)
