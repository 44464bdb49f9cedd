"""Benchmarks of the review page and `sealrun status`, by run count and change size. Needs `chromium`."""

import asyncio
import contextlib
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path

from interfaces import SEALRUN_EXECUTABLE, shut_down_on_exit
from playwright.sync_api import Page, sync_playwright
from rows import Row, measure_best, run_and_print

from sealrun.contracts.wire import MEMO_KEY, WORKFLOW_TYPE
from sealrun.hosts.blocking import BlockingClient
from sealrun.hosts.client import Client

SMALL_RUN_COUNT, LARGE_RUN_COUNT, SMALL_FILE_COUNT, LARGE_FILE_COUNT = 50, 5_000, 20, 2_000
WAITING_RUN_COUNT = 2
APPROVAL_GRAPH = {"nodes": {"ok": {"approve": {}}}}
NO_PROXY_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
SOURCE = "".join(f"def step_{n}(value):\n    return value * {n} + OFFSET\n\n\n" for n in range(15))
# Resolves with the time just after the first frame that contains a diff line.
FIRST_DIFF_SCRIPT = """
window.firstDiff = new Promise((resolve) => {
  const poll = () => document.querySelector("td.code")
    ? setTimeout(() => resolve(performance.now())) : requestAnimationFrame(poll);
  requestAnimationFrame(poll);
});
"""


def measure_rows(work_directory: Path) -> Iterator[Row]:
    with (
        open_embedded_client(work_directory / "few") as small_client,
        open_embedded_client(work_directory / "many") as large_client,
    ):
        changes = [
            create_waiting_change(small_client, work_directory / str(n), n)
            for n in (1, SMALL_FILE_COUNT, LARGE_FILE_COUNT)
        ]
        yield compare_first_diff(small_client, *changes)
        for client in (small_client, large_client):
            for summary in client.runs(only_waiting=True):
                client.cancel(summary.run)
            for _ in range(WAITING_RUN_COUNT):
                client.wait(client.start(APPROVAL_GRAPH, workspace=work_directory / str(SMALL_FILE_COUNT)))
        small_client.call(create_closed_runs(small_client.client, SMALL_RUN_COUNT))
        large_client.call(create_closed_runs(large_client.client, LARGE_RUN_COUNT))
        with start_review_server(small_client) as small_url, start_review_server(large_client) as large_url:
            yield compare_listings(
                "Inbox", 40, partial(read_inbox, small_url), partial(read_inbox, large_url)
            )
        run_small, run_large = (partial(run_status_command, c) for c in (small_client, large_client))
        yield compare_listings("`sealrun status`", 6, run_small, run_large)


@contextlib.contextmanager
def open_embedded_client(state_path: Path) -> Iterator[BlockingClient]:
    with shut_down_on_exit(state_path), BlockingClient(state_path) as client:
        yield client


def build_environment(client: BlockingClient) -> dict[str, str]:
    return {**os.environ, "SEALRUN_HOME": str(client.client.state_directory.root)}


def create_waiting_change(client: BlockingClient, workspace: Path, file_count: int) -> str:
    """Start a run that edits `file_count` files and waits for approval. Return its review's URL path."""
    for n in range(file_count):
        path = workspace / f"package_{n // 20}" / f"module_{n}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"# Module {n}\n{SOURCE}")
    script = "import glob, pathlib\nfor p in map(pathlib.Path, glob.glob('*/*.py')): "
    script += "p.write_text(p.read_text().replace('OFFSET', 'SHIFT'))"
    edit = {"run": [os.path.realpath(sys.executable), "-c", script], "access": "write"}
    graph = {"nodes": {"edit": edit, "ok": {"needs": ["edit"], "approve": {}}}}
    [wait] = client.wait(client.start(graph, workspace=workspace)).waiting
    assert len(wait.files) == file_count
    return f"/runs/{wait.run}?review={wait.digest}"


@contextlib.contextmanager
def start_review_server(client: BlockingClient) -> Iterator[str]:
    env = build_environment(client)
    with subprocess.Popen(
        [SEALRUN_EXECUTABLE, "serve", "--port", "0"], env=env, stdout=subprocess.PIPE
    ) as process:
        assert process.stdout
        try:
            yield process.stdout.readline().decode().split()[-1]
        finally:
            process.terminate()


def compare_first_diff(client: BlockingClient, warm_up: str, small: str, large: str) -> Row:
    """Start a new server for each repetition, so that neither change is cached."""
    durations: dict[str, list[float]] = {warm_up: [], small: [], large: []}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for order in [(small, large), (large, small)] * 2:
            with start_review_server(client) as server_url, browser.new_context() as context:
                context.add_init_script(FIRST_DIFF_SCRIPT)
                page = context.new_page()
                page.goto(server_url)
                page.wait_for_selector("[data-title=Inbox]")
                for url_path in (warm_up, *order):
                    durations[url_path].append(
                        measure_first_diff(page, server_url.partition("/?")[0] + url_path)
                    )
    label = f"First diff on the screen, {LARGE_FILE_COUNT:,} files"
    return Row(label, min(durations[large]), f"{SMALL_FILE_COUNT} files", min(durations[small]), goal=2)


def measure_first_diff(page: Page, url: str) -> float:
    page.goto(url)
    milliseconds = float(page.evaluate("window.firstDiff"))
    page.wait_for_load_state("networkidle")
    page.goto("about:blank")
    return milliseconds


def read_inbox(server_url: str) -> None:
    base, _, token = server_url.partition("/?token=")
    request = urllib.request.Request(f"{base}/api/inbox", headers={"X-Sealrun-Token": token})
    assert f"{WAITING_RUN_COUNT} runs waiting".encode() in NO_PROXY_OPENER.open(request).read()


def run_status_command(client: BlockingClient) -> None:
    subprocess.run(
        [SEALRUN_EXECUTABLE, "status"], env=build_environment(client), check=True, stdout=subprocess.DEVNULL
    )


def compare_listings(
    label: str, repetitions: int, list_small: Callable[[], None], list_large: Callable[[], None]
) -> Row:
    """Alternate the two measurements, so that a load spike affects both."""
    small_times, large_times = [], []
    for _ in range(repetitions):
        small_times.append(measure_best(1, list_small))
        large_times.append(measure_best(1, list_large))
    full_label, baseline_label = f"{label}, {LARGE_RUN_COUNT:,} stored runs", f"{SMALL_RUN_COUNT} stored runs"
    return Row(full_label, min(large_times), baseline_label, min(small_times), goal=2)


async def create_closed_runs(client: Client, count: int) -> None:
    """Create `count` closed runs with one request each: no worker polls their queue, so they time out."""
    pending = iter(range(count))

    async def start_pending_runs() -> None:
        for index in pending:
            await client.temporal.start_workflow(
                WORKFLOW_TYPE,
                {"workspace": "/srv/app", "graph": "fix.yaml"},
                id=f"stored-{index}",
                task_queue="no-worker",
                execution_timeout=timedelta(milliseconds=1),
                memo={MEMO_KEY: {"name": "fix", "workspace": "/srv/app"}},
            )

    await asyncio.gather(*(start_pending_runs() for _ in range(8)))
    deadline = time.monotonic() + 300
    while (await client.temporal.count_workflows("ExecutionStatus = 'TimedOut'")).count < count:
        assert time.monotonic() < deadline, "the stored runs did not close"
        await asyncio.sleep(0.5)


if __name__ == "__main__":
    run_and_print(measure_rows)
