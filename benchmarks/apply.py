"""Benchmarks of apply: compared with `git apply`, by file count, and for one very large file."""

import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from unittest.mock import patch

from rows import Row, measure_best, read_peak_memory_kib, run_and_print

from sealrun.adapters.apply.executor import apply_change
from sealrun.adapters.apply.subjects import load_subject, save_subject
from sealrun.adapters.apply.workspace import Workspace
from sealrun.adapters.diffs.patch import write_patch
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.stores.local import LocalStore
from sealrun.contracts.approval import Destination, RecordedDecision, Subject
from sealrun.contracts.change import FileChange, Tree

FILE_MODE = "100644"
LARGE_FILE_BYTES = 2**30


def measure_rows(work_directory: Path) -> Iterator[Row]:
    sealrun_ms, git_ms = compare_with_git_apply(work_directory / "thousand", 1_000, repetitions=5)
    yield Row("Verify, back up and write 1,000 files", sealrun_ms, "`git apply` + sync", git_ms, 3)
    three_small_cpu_ms = sum(measure_cpu_time(work_directory / f"few{n}", 1_000) for n in range(3))
    large_cpu_ms = measure_cpu_time(work_directory / "many", 30_000)
    label = "Processor time to write 30,000 files"
    yield Row(label, large_cpu_ms, "30 times that for 1,000", 10 * three_small_cpu_ms, 1.5)
    latency_ms = min(measure_time_to_first_write(work_directory / f"small{n}") for n in range(7))
    yield Row("From the call to the first write of a 3-file change", latency_ms, "allowance", 15, 1)
    peak_mb = measure_peak_memory(work_directory / "large")
    yield Row("Peak memory to replace a 1 GB file", peak_mb, "allowance", 200, 1, "MB")


def compare_with_git_apply(root: Path, file_count: int, repetitions: int) -> tuple[float, float]:
    """Return the best (Sealrun, git) times. Runs alternate on separate workspaces, for equal disk load."""
    sealrun_times, git_times = [], []
    for index in range(repetitions):
        case_directory = root / str(index)
        digest, store = propose_edits(case_directory, file_count), LocalStore(case_directory / "store")
        shutil.copytree(case_directory / "workspace", case_directory / "copy")
        with (case_directory / "patch").open("wb") as patch_file:
            write_patch(store, load_subject(store, digest).files, patch_file)
        git_times.append(measure_after_sync(partial(run_git_apply, case_directory)))
        sealrun_times.append(measure_after_sync(partial(approve_and_apply, case_directory, digest)))
    return min(sealrun_times), min(git_times)


def run_git_apply(case_directory: Path) -> None:
    subprocess.run(["git", "apply", case_directory / "patch"], cwd=case_directory / "copy", check=True)
    os.sync()


def measure_cpu_time(case_directory: Path, file_count: int) -> float:
    digest = propose_edits(case_directory, file_count)
    os.sync()
    start = time.process_time()
    approve_and_apply(case_directory, digest)
    return (time.process_time() - start) * 1000


def measure_after_sync(action: Callable[[], None]) -> float:
    os.sync()
    return measure_best(1, action)


def measure_time_to_first_write(case_directory: Path) -> float:
    digest, exchange, write_times = propose_edits(case_directory, 3), Workspace.exchange, []

    def exchange_and_record_time(workspace: Workspace, first_path: bytes, second_path: bytes) -> bool:
        is_exchanged = exchange(workspace, first_path, second_path)
        write_times.append(time.perf_counter())
        return is_exchanged

    with patch.object(Workspace, "exchange", exchange_and_record_time):
        start = time.perf_counter()
        approve_and_apply(case_directory, digest)
    return (write_times[0] - start) * 1000


def measure_peak_memory(case_directory: Path) -> float:
    """Return the peak memory in MB of a new process that applies a large file, interpreter included."""
    store, target = LocalStore(case_directory / "store"), case_directory / "workspace" / "large"
    target.parent.mkdir(parents=True)
    states = []
    for prefix in (b"after", b"before"):
        target.write_bytes(prefix)
        target.chmod(0o644)
        os.truncate(target, LARGE_FILE_BYTES)
        with target.open("rb") as file:
            states.append((store.put(file), FILE_MODE))
    digest = propose_change(case_directory, [FileChange.from_raw_path(b"large", states[1], states[0])])
    result = subprocess.run(
        [sys.executable, __file__, case_directory, digest], check=True, stdout=subprocess.PIPE
    )
    return float(result.stdout)


def propose_edits(case_directory: Path, file_count: int) -> str:
    """Create `file_count` files of 100 lines, 25 to a directory, and propose to change one line in each."""
    rng, store = random.Random(file_count), LocalStore(case_directory / "store")
    paths = [f"src/package{n // 25}/module{n}.py" for n in range(file_count)]
    old_contents = [rng.randbytes(2000).hex("\n", 20).encode() + b"\n" for _ in paths]
    for path, old in zip(paths, old_contents, strict=True):
        file = case_directory / "workspace" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(old)
        file.chmod(0o644)
    before_digests = store.put_many(old_contents)
    after_digests = store.put_many(old[:2050] + b"# " + old[2050:] for old in old_contents)
    triples = zip(paths, before_digests, after_digests, strict=True)
    return propose_change(
        case_directory,
        [FileChange.from_raw_path(p.encode(), (old, FILE_MODE), (new, FILE_MODE)) for p, old, new in triples],
    )


def propose_change(case_directory: Path, files: list[FileChange]) -> str:
    store = LocalStore(case_directory / "store")
    empty_digest = store.put(b"")
    subject = Subject(
        run="bench",
        execution="1",
        node="ok",
        round=1,
        plan=empty_digest,
        workspace=str(case_directory / "workspace"),
        tree=Tree(snapshot=empty_digest),
        files=tuple(files),
        destination=Destination(),
    )
    return save_subject(store, subject)


def approve_and_apply(case_directory: Path, digest: str) -> None:
    decision = RecordedDecision(digest=digest, decision="approve", route="signal", at=datetime.now(UTC))
    store, state_directory = LocalStore(case_directory / "store"), StateDirectory(case_directory / "state")
    applied = apply_change(store, state_directory, digest, [decision], action_id="1")
    assert {target.outcome for target in applied.targets} == {"verified"}, applied.failure


if __name__ == "__main__":
    if sys.argv[1:]:
        approve_and_apply(Path(sys.argv[1]), sys.argv[2])
        print(read_peak_memory_kib(os.getpid()) * 1024 / 1e6)
    else:
        run_and_print(measure_rows)
