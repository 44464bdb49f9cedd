"""Benchmarks of graphs with 10,000 nodes or items, compared with 1,000."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

from interfaces import measure_best_async, start_embedded_server
from rows import Row, read_peak_memory_kib, run_and_print
from runs import build_value_chain

from sealrun.hosts.embedded import control


async def measure_large_graphs(work_directory: Path) -> list[Row]:
    rows = []
    async with start_embedded_server(work_directory) as launcher:
        small_ms, large_ms = [
            await measure_best_async(2, lambda n=n: launcher.run_with_client(build_value_chain(n)))
            for n in (1000, 10_000)
        ]
        rows.append(Row("A chain of 10,000 value nodes", large_ms, "10 × 1,000 nodes", 10 * small_ms, 1.5))
        for kind, node in (("value", {"value": "{{ item + 1 }}"}), ("process", {"run": ["/bin/true"]})):
            graphs = [{"nodes": {"each": {"for_each": list(range(n)), **node}}} for n in (1000, 10_000)]
            small_ms, large_ms = [
                await measure_best_async(1, lambda graph=graph: launcher.run_with_client(graph))
                for graph in graphs
            ]
            rows.append(
                Row(f"A fan-out of 10,000 {kind} items", large_ms, "10 × 1,000 items", 10 * small_ms, 1.5)
            )
        worker = control.find_worker(launcher.client.state_directory)
        peak_mb = (
            read_peak_memory_kib(worker.pid) / 1000
        )  # In units of 1,000 KiB: 2.4% below the value in MB.
        rows.append(Row("The worker's peak memory over those", peak_mb, "allowance", 500, 1, "MB"))
    return rows


def measure_rows(work_directory: Path) -> Iterator[Row]:
    yield from asyncio.run(measure_large_graphs(work_directory))


if __name__ == "__main__":
    run_and_print(measure_rows)
