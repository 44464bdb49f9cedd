"""Benchmarks of snapshots and checkouts, compared with the git commands that they replace."""

import os
import random
import subprocess
import tracemalloc
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

from rows import Row, measure_best, run_and_print

from sealrun.adapters.checkouts.checkouts import Checkouts
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.git import NO_USER_CONFIG
from sealrun.adapters.stores.local import LocalStore
from sealrun.adapters.trees.trees import Trees
from sealrun.contracts.change import Tree

FILE_COUNT = 20_000


class CheckoutHarness:
    def __init__(self, workspace: Path, state_path: Path) -> None:
        state_directory = StateDirectory(state_path)
        self.workspace = workspace
        self.trees = Trees(LocalStore(state_directory.ensure_subdirectory("store")), state_directory)
        self.checkouts = Checkouts(self.trees, state_directory)
        self._edit_ids = count()

    def take_snapshot(self) -> Tree:
        return self.trees.take_snapshot(self.workspace)

    def simulate_attempt(self, tree: Tree, edited_path: str | None = None) -> None:
        with self.checkouts.acquire(tree, workspace=self.workspace) as checkout:
            if edited_path:
                with (checkout.path / edited_path).open("a") as file:
                    file.write(f"edit {next(self._edit_ids)}\n")
            assert checkout.inspect("write").paths == ([edited_path] if edited_path else [])


def run_shell(directory: Path, script: str) -> None:
    subprocess.run(
        ["sh", "-ec", script], cwd=directory, env=os.environ | NO_USER_CONFIG, check=True, capture_output=True
    )


def create_repository(directory: Path, file_count: int, file_bytes: int) -> Path:
    rng = random.Random(0)
    for n in range(file_count):
        path = directory / f"p{n // 500}/m{n // 25}/f{n}.py"
        if n % 25 == 0:
            path.parent.mkdir(parents=True)
        path.write_text(rng.randbytes(64).hex() * (file_bytes // 128) + "\n")
    identity = "-c user.name=bench -c user.email=bench@localhost -c gc.auto=0"
    run_shell(
        directory, f"git init -q; git -c core.bigFileThreshold=1 add -A; git {identity} commit -qm first"
    )
    os.sync()
    return directory


def measure_large_repository(work_directory: Path) -> Iterator[Row]:
    repository = create_repository(work_directory / "large", FILE_COUNT, 8000)
    harnesses = [CheckoutHarness(repository, work_directory / f"state{n}") for n in range(4)]
    clone_times, clone_and_sync_times, first_snapshot_times = [], [], []
    for n, harness in enumerate(harnesses):
        clone_times.append(
            measure_best(1, partial(run_shell, work_directory, f"git clone -q large clone{n}"))
        )
        clone_and_sync_times.append(clone_times[-1] + measure_best(1, os.sync))
        first_snapshot_times.append(measure_best(1, harness.take_snapshot))
    label, snapshot_ms = f"first snapshot of {FILE_COUNT:,} files", min(first_snapshot_times)
    yield Row(label, snapshot_ms, "git clone", min(clone_times), 2)
    yield Row(label, snapshot_ms, "git clone, then sync", min(clone_and_sync_times), 2)

    git_status_ms = measure_best(10, lambda: run_shell(repository, "git status"))
    unchanged_ms = measure_best(10, harness.take_snapshot)
    yield Row("the same snapshot, unchanged", unchanged_ms, "git status", git_status_ms, 2)

    tree, edited_path = harness.take_snapshot(), "p0/m0/f0.py"
    script = f"git worktree add -q ../w; cd ../w; echo x >> {edited_path}; git diff; git worktree remove -f ."
    worktree_ms = measure_best(2, lambda: run_shell(repository, script))
    attempt_ms = measure_best(6, lambda: harness.simulate_attempt(tree, edited_path))
    label = f"one more write attempt in {FILE_COUNT:,} files"
    yield Row(label, attempt_ms, "git worktree add, diff, remove", worktree_ms, 0.2)


def measure_small_repository(work_directory: Path) -> Iterator[Row]:
    harness = CheckoutHarness(create_repository(work_directory / "tiny", 5, 128), work_directory / "state")
    tree = harness.take_snapshot()
    attempt_ms = measure_best(200, lambda: harness.simulate_attempt(tree))
    yield Row("reusing a checkout of 5 files", attempt_ms, "allowance", 1, 1)


def measure_large_file(work_directory: Path) -> Iterator[Row]:
    directory = create_repository(work_directory / "huge", 1, 128)
    with (directory / "huge.bin").open("wb") as file:
        file.truncate(1 << 30)
    harness = CheckoutHarness(directory, work_directory / "state")
    tracemalloc.start()
    harness.simulate_attempt(harness.take_snapshot(), "huge.bin")
    peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    yield Row(
        "Python's heap for snapshot, checkout and edit of a 1 GB file", peak_mb, "allowance", 20, 1, "MB"
    )


def measure_rows(work_directory: Path) -> Iterator[Row]:
    yield from measure_small_repository(work_directory)
    yield from measure_large_repository(work_directory)
    yield from measure_large_file(work_directory)


if __name__ == "__main__":
    run_and_print(measure_rows)
