"""Benchmarks of complete runs through each interface, compared with the baselines."""

import asyncio
import math
import random
import statistics
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path

import psutil
from baselines import BaselineLauncher, measure_dbos_step, measure_langgraph_step, start_baseline_server
from interfaces import Graph, RunLauncher, build_chain, measure_best_async, start_embedded_server
from rows import Row, run_and_print

FAN_OUT_WIDTH, CONCURRENT_RUN_COUNT, NODES_PER_RUN = 200, 30, 10
TUNED_LABEL, SCRIPT_LABEL = "plain activities, tuned", "plain activities, tuned, started by a script"

Action = Callable[[], Awaitable[object]]
SizedWorkload = Callable[[int], Awaitable[object]]


def build_process_chain(length: int) -> Graph:
    return build_chain(length, lambda _: {"run": ["/bin/true"]})


def build_value_chain(length: int) -> Graph:
    return build_chain(length, lambda i: {"value": f"{{{{ nodes.n{i - 1}.result + 1 }}}}" if i else 0})


async def measure_approval_latency(launcher: RunLauncher) -> float:
    nodes = {
        "edit": {"run": "date +%N >> a.txt", "access": "write"},
        "ok": {"needs": "edit", "approve": {}},
        "land": {"needs": "ok", "apply": {}},
    }
    client, target, delays = launcher.client, launcher.workspace / "a.txt", []
    for _ in range(9):
        report = await client.wait(await client.start({"nodes": nodes}, workspace=launcher.workspace))
        handle, initial_inode = client.temporal.get_workflow_handle(report.run), target.stat().st_ino
        start = time.perf_counter()
        await handle.signal("decide", {"digest": report.waiting[0].digest, "decision": "approve"})
        while target.stat().st_ino == initial_inode:
            await asyncio.sleep(0.001)
        delays.append(time.perf_counter() - start)
        await handle.result()
    return statistics.median(delays) * 1000


async def measure_when_idle(action: Action) -> float:
    """Time `action` once the CPU is idle, so that the previous action's background work is not counted."""
    deadline = time.monotonic() + 3
    while await asyncio.to_thread(psutil.cpu_percent, 0.1) > 15 and time.monotonic() < deadline:
        pass
    return await measure_best_async(1, action)


async def measure_interleaved(round_count: int, actions: dict[str, Action]) -> dict[str, float]:
    """Return each action's best time. The order is shuffled every round, so that load affects all equally."""
    best_times, rng = dict.fromkeys(actions, math.inf), random.Random(0)
    for _ in range(round_count):
        for name in rng.sample(list(actions), len(actions)):
            best_times[name] = min(best_times[name], await measure_when_idle(actions[name]))
    return best_times


async def measure_marginal_steps(
    round_count: int, small_size: int, large_size: int, workloads: dict[str, SizedWorkload]
) -> dict[str, float]:
    """Return each workload's time in ms for one additional step, excluding fixed start and end costs."""
    actions = {
        f"{name} {n}": partial(run, n) for name, run in workloads.items() for n in (small_size, large_size)
    }
    durations = await measure_interleaved(round_count, actions)
    return {
        name: (durations[f"{name} {large_size}"] - durations[f"{name} {small_size}"])
        / (large_size - small_size)
        for name in workloads
    }


def build_sized_workloads(
    launcher: RunLauncher, build_graph: Callable[[int], Graph]
) -> dict[str, SizedWorkload]:
    return {name: lambda n, run=run: run(build_graph(n)) for name, run in launcher.interfaces.items()}


async def measure_chains(
    work_directory: Path, launcher: RunLauncher, baseline: BaselineLauncher
) -> list[Row]:
    async with start_baseline_server(work_directory, tuned=False) as untuned_baseline:
        durations = await measure_marginal_steps(2, 5, 45, {"baseline": lambda n: untuned_baseline(n, 1)})
        untuned_ms = durations["baseline"]
    workloads = {"baseline": lambda n: baseline(n, 1), **build_sized_workloads(launcher, build_process_chain)}
    durations = await measure_marginal_steps(5, 10, 90, workloads)
    rows, tuned_ms = [], durations.pop("baseline")
    for name, node_ms in durations.items():
        label = f"One more process node ({name})"
        rows.append(
            Row(label, node_ms, "plain activity, server as it comes", untuned_ms, 0.25, floor=tuned_ms)
        )
        rows.append(Row(label, node_ms, "plain activity, tuned", tuned_ms, 1.5))
    latency_ms = await measure_approval_latency(launcher)
    return [*rows, Row("Approval signal to the file written", latency_ms, "one tuned activity", tuned_ms, 5)]


async def measure_concurrent_runs(
    title: str,
    launcher: RunLauncher,
    baseline: BaselineLauncher,
    graph: Graph,
    dimensions: tuple[int, int],
    run_count: int,
    round_count: int,
) -> list[Row]:
    def run_concurrently(start: Action) -> Action:
        return lambda: asyncio.gather(*(start() for _ in range(run_count)))

    baseline_workloads = {
        TUNED_LABEL: partial(baseline, *dimensions),
        SCRIPT_LABEL: partial(baseline.run_with_script, *dimensions),
    }
    workloads = baseline_workloads | {name: partial(run, graph) for name, run in launcher.interfaces.items()}
    durations = await measure_interleaved(
        round_count, {name: run_concurrently(start) for name, start in workloads.items()}
    )
    baseline_labels = {name: SCRIPT_LABEL if name == "CLI" else TUNED_LABEL for name in launcher.interfaces}
    return [
        Row(f"{title} ({name})", durations[name], baseline_label, durations[baseline_label], 1.5)
        for name, baseline_label in baseline_labels.items()
    ]


async def measure_runs(work_directory: Path, step_label: str, step_ms: float) -> list[Row]:
    fan_out_graph = {"nodes": {"each": {"for_each": list(range(FAN_OUT_WIDTH)), "run": ["/bin/true"]}}}
    async with (
        start_embedded_server(work_directory) as launcher,
        start_baseline_server(work_directory, tuned=True) as baseline,
    ):
        rows = await measure_chains(work_directory, launcher, baseline)
        value_workloads = build_sized_workloads(launcher, build_value_chain)
        value_node_times = await measure_marginal_steps(5, 100, 1100, value_workloads)
        for name, node_ms in value_node_times.items():
            rows.append(Row(f"One more value node ({name})", node_ms, step_label, step_ms, 0.5))
        title = f"{FAN_OUT_WIDTH} process nodes fanned out"
        rows += await measure_concurrent_runs(
            title, launcher, baseline, fan_out_graph, (1, FAN_OUT_WIDTH), run_count=1, round_count=7
        )
        title = f"{CONCURRENT_RUN_COUNT} runs of {NODES_PER_RUN} nodes at once"
        chain_graph = build_process_chain(NODES_PER_RUN)
        return rows + await measure_concurrent_runs(
            title, launcher, baseline, chain_graph, (NODES_PER_RUN, 1), CONCURRENT_RUN_COUNT, round_count=5
        )


def measure_rows(work_directory: Path) -> Iterator[Row]:
    step_times = {
        "LangGraph": measure_langgraph_step(work_directory),
        "DBOS": measure_dbos_step(work_directory),
    }
    faster, slower = sorted(step_times, key=step_times.__getitem__)
    step_label = f"a {faster} step on SQLite ({slower}: {step_times[slower]:.2f} ms)"
    yield from asyncio.run(measure_runs(work_directory, step_label, step_times[faster]))


if __name__ == "__main__":
    run_and_print(measure_rows)
