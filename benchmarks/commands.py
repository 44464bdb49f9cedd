"""Latency benchmarks of CLI commands."""

import asyncio
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from interfaces import SEALRUN_EXECUTABLE, measure_best_async, run_subprocess, start_embedded_server
from rows import Row, run_and_print


async def measure_command(repetitions: int, *argv: object) -> float:
    return await measure_best_async(repetitions, lambda: run_subprocess(*argv))


async def measure_commands(work_directory: Path) -> list[Row]:
    python_ms = await measure_command(9, sys.executable, "-c", "pass")
    import_ms = await measure_command(9, sys.executable, "-c", "import temporalio.client")
    help_ms = await measure_command(9, SEALRUN_EXECUTABLE, "--help")
    demo_ms = await measure_command(2, SEALRUN_EXECUTABLE, "demo")
    async with start_embedded_server(work_directory) as launcher:
        graph = work_directory / "one.yaml"
        graph.write_text(json.dumps({"nodes": {"one": {"run": ["/bin/true"]}}}))
        run_argv = (SEALRUN_EXECUTABLE, "run", graph, "--workspace", launcher.workspace)
        await run_subprocess(*run_argv, "--id", "first")
        run_ms = await measure_command(9, *run_argv)
        list_ms = await measure_command(9, SEALRUN_EXECUTABLE, "status")
        status_ms = await measure_command(9, SEALRUN_EXECUTABLE, "status", "first")
    baseline_label = "starting Python and importing `temporalio.client`"
    return [
        Row("`sealrun --help`, over bare Python", help_ms - python_ms, "allowance", 200, 1),
        Row("`sealrun demo`", demo_ms, "allowance", 5000, 1),
        Row("`sealrun run` of one node", run_ms, baseline_label, import_ms, 2),
        Row("`sealrun status`", list_ms, baseline_label, import_ms, 1.5),
        Row("`sealrun status RUN`", status_ms, baseline_label, import_ms, 1.5),
    ]


def measure_rows(work_directory: Path) -> Iterator[Row]:
    yield from asyncio.run(measure_commands(work_directory))


if __name__ == "__main__":
    run_and_print(measure_rows)
