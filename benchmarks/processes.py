"""Overhead of supervising and confining a process: at startup, while idle, and with unbounded output."""

import asyncio
import multiprocessing
import os
import subprocess
import time
import tracemalloc
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
from rows import Row, measure_best, run_and_print

from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.processes.command import run_command
from sealrun.adapters.processes.runner import ProcessRunner
from sealrun.adapters.processes.spec import BackendName, ProcessSpec, SandboxSpec
from sealrun.adapters.processes.supervisor import kernel, landlock
from sealrun.adapters.sandbox.planner import BACKENDS, SandboxPlanner
from sealrun.adapters.sandbox.selection import BackendSelector, probe_backend
from sealrun.contracts.attempt import Limits

START_COUNT, IDLE_ATTEMPT_COUNT, IDLE_SECONDS, SLOT_COUNT = 200, 100, 5, 5
MB = 10**6


def measure_rows(work_directory: Path) -> Iterator[Row]:
    runner = ProcessRunner(SandboxPlanner)
    probe_directory = StateDirectory(work_directory / "probe")
    with asyncio.Runner() as event_loop:
        try:
            for backend in BACKENDS:
                if event_loop.run(probe_backend(runner, probe_directory, backend)):
                    continue  # The probe returned an error.
                slots = range(SLOT_COUNT + 1)
                process_specs = [create_process_spec(work_directory, slot, backend) for slot in slots]
                yield from measure_startup(event_loop, runner, backend, process_specs)
            selected_backend = event_loop.run(BackendSelector(runner, probe_directory).select_backend())
            process_specs = [
                create_process_spec(work_directory, slot, selected_backend)
                for slot in range(IDLE_ATTEMPT_COUNT)
            ]
            yield from event_loop.run(measure_idle_attempts(runner, process_specs))
            yield event_loop.run(
                measure_unbounded_output(runner, replace(process_specs[0], log=work_directory / "state/log"))
            )
        finally:
            event_loop.run(runner.__aexit__())


def create_process_spec(work_directory: Path, slot: int, backend: BackendName) -> ProcessSpec:
    cwd, scratch = (work_directory / "state/checkouts" / str(slot) / name for name in ("files", "scratch"))
    for directory in (cwd, scratch, work_directory / "workspace"):
        directory.mkdir(parents=True, exist_ok=True)
    sandbox_spec = SandboxSpec(
        work_directory / "state",
        work_directory / "workspace",
        denied_ports=frozenset({7233, 8233}),
        backend=backend,
    )
    return ProcessSpec(cwd, scratch, dict(os.environ), sandbox=sandbox_spec)


def measure_startup(
    event_loop: asyncio.Runner, runner: ProcessRunner, backend: BackendName, process_specs: list[ProcessSpec]
) -> Iterator[Row]:
    async def run_supervised(process_spec: ProcessSpec, repetitions: int) -> None:
        for _ in range(repetitions):
            call = await run_command(runner, process_spec, ["true"])
            assert not call.failure, call.failure

    def run_unsupervised() -> None:
        for _ in range(START_COUNT):
            subprocess.run(["true"], capture_output=True, check=True)

    event_loop.run(run_supervised(process_specs[0], 1))
    baseline_ms = measure_best(3, run_unsupervised) / START_COUNT
    warm_ms = (
        measure_best(3, lambda: event_loop.run(run_supervised(process_specs[0], START_COUNT))) / START_COUNT
    )
    yield Row(
        f"guarding and confining one attempt, over a bare spawn ({backend})",
        warm_ms - baseline_ms,
        "allowance",
        5,
        1,
    )
    initial_cpu_seconds = get_cpu_seconds()
    event_loop.run(run_supervised(process_specs[0], START_COUNT))
    yield Row(
        f"CPU for one guarded attempt, spawn included ({backend})",
        (get_cpu_seconds() - initial_cpu_seconds) * 1000 / START_COUNT,
        "allowance",
        5,
        1,
    )
    unused_specs = iter(process_specs[1:])
    cold_ms = measure_best(SLOT_COUNT, lambda: event_loop.run(run_supervised(next(unused_specs), 1)))
    yield Row(
        f"guarding and confining a checkout's first attempt ({backend})",
        cold_ms - baseline_ms,
        "allowance",
        5,
        1,
        floor=measure_port_rules() if backend == "landlock" else None,
    )


def measure_port_rules() -> float:
    """Return the time in ms that the kernel alone takes to enforce the Landlock port rules on a process."""
    ruleset_fd = landlock.create_port_ruleset({7233})
    parent_connection, child_connection = multiprocessing.Pipe()

    def enforce_rules() -> None:
        kernel.drop_privileges()
        child_connection.send(measure_best(1, lambda: landlock.enforce_ruleset(ruleset_fd)))

    for _ in range(SLOT_COUNT):
        child = multiprocessing.get_context("fork").Process(target=enforce_rules)
        child.start()
        child.join()
    return min(parent_connection.recv() for _ in range(SLOT_COUNT))


async def measure_idle_attempts(runner: ProcessRunner, process_specs: list[ProcessSpec]) -> list[Row]:
    stop, ready = asyncio.Event(), asyncio.Semaphore(0)
    argv = ["sh", "-c", "echo; exec sleep 600"]
    initial_rss = psutil.Process().memory_info().rss
    calls = asyncio.gather(
        *(
            runner.run(process_spec, argv, on_stdout=lambda _: ready.release(), on_stderr=print, stop=stop)
            for process_spec in process_specs
        )
    )
    for _ in process_specs:
        await ready.acquire()
    await asyncio.sleep(1)
    initial_cpu_seconds = get_cpu_seconds()
    start = time.monotonic()
    await asyncio.sleep(IDLE_SECONDS)
    cpu_percent = (get_cpu_seconds() - initial_cpu_seconds) / (time.monotonic() - start) * 100
    memory_bytes = (
        psutil.Process().memory_info().rss
        - initial_rss
        + sum(map(get_memory_bytes, psutil.Process().children(True)))
    )
    stop.set()
    await calls
    return [
        Row(f"{IDLE_ATTEMPT_COUNT} silent attempts: share of a core", cpu_percent, "allowance", 5, 1, "%"),
        Row(
            f"{IDLE_ATTEMPT_COUNT} silent attempts: memory of each",
            memory_bytes / IDLE_ATTEMPT_COUNT / MB,
            "allowance",
            5,
            1,
            "MB",
        ),
    ]


async def measure_unbounded_output(runner: ProcessRunner, process_spec: ProcessSpec) -> Row:
    async def measure_peak_mb(max_output_bytes: int) -> float:
        tracemalloc.start()
        limited_spec = replace(process_spec, limits=Limits(max_output=max_output_bytes))
        result = await runner.run(limited_spec, ["yes"], on_stdout=lambda _: None, on_stderr=print)
        assert result.stop_reason == "output"
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes / MB

    small_peak_mb, large_peak_mb = await measure_peak_mb(16 * 2**20), await measure_peak_mb(256 * 2**20)
    return Row(
        "worker's peak allocation under 256 MiB of output",
        large_peak_mb,
        "under 16 MiB",
        small_peak_mb,
        1.5,
        "MB",
    )


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and all its descendants, including those that have exited."""
    return sum(sum(p.cpu_times()[:4]) for p in (psutil.Process(), *psutil.Process().children(recursive=True)))


def get_memory_bytes(process: psutil.Process) -> int:
    """Return PSS in bytes, or else the larger RSS: only root can read a supervisor's PSS."""
    with suppress(psutil.AccessDenied, AttributeError):
        return int(process.memory_full_info().pss)
    return int(process.memory_info().rss)


if __name__ == "__main__":
    run_and_print(measure_rows)
