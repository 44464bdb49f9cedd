"""The client, the CLI and the review page read a run that a newer version of Sealrun writes."""

import asyncio
import json

import pytest

from sealrun.contracts.failures import SealrunError
from sealrun.contracts.report import UNDECIDABLE_MESSAGE, Report
from support.async_wait import wait_until_async
from support.browser import ReviewServer, extract_text
from support.cli_harness import CliHarness
from support.newer_writer import (
    ATTEMPT_ID,
    NEWER_SUBJECT,
    WAIT_DIGEST,
    WAIT_MESSAGE,
    assert_contains,
    build_newer_report,
    start_newer_runs,
)
from support.terminal import Terminal


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    """A separate server, so that other tests do not list these runs."""
    with CliHarness(tmp_path_factory.mktemp("newer")) as cli_harness:
        yield cli_harness


@pytest.fixture(scope="module")
async def client(harness):
    return await harness.connect()


@pytest.fixture(scope="module")
async def runs(client):
    async with start_newer_runs(client, "paused", "failed", "superseded") as runs_by_status:
        await wait_until_async(lambda: client.runs(only_waiting=True))
        for status in ("failed", "superseded"):
            await client.wait(runs_by_status[status])
        yield runs_by_status


@pytest.fixture
def run_cli(harness):
    """Run a command in a thread, since the newer worker uses the test's event loop."""
    return lambda *args, expect: asyncio.to_thread(harness.run_cli, *args, expect=expect)


async def fetch_decisions(client, run):
    return await client.temporal.get_workflow_handle(run).query("decisions")


@pytest.mark.parametrize(("status", "ended"), [("paused", False), ("failed", True), ("superseded", True)])
async def test_client_reads_open_and_closed_runs(client, runs, status, ended):
    report = await client.wait(runs[status])

    assert_contains(report.model_dump(mode="json"), build_newer_report(runs[status], status))
    assert report.ended is ended


async def test_client_follows_and_lists_run(client, runs):
    [progress] = [progress async for progress in client.follow(runs["paused"])]
    [summary] = await client.runs(only_waiting=True)

    assert (progress.status, progress.nodes["fetch"].failure.code) == ("paused", "EGRESS_DENIED")
    assert (summary.run, summary.waiting[0]) == (runs["paused"], ("fetch", "egress"))


async def test_terminated_run_with_unknown_status_is_cancelled(client):
    async with start_newer_runs(client, "paused") as runs_by_status:
        run = runs_by_status["paused"]
        await client.wait(run)
        await client.temporal.get_workflow_handle(run).terminate()
        report = await client.report(run)

    assert (report.status, report.waiting) == ("cancelled", ())


async def test_export_refuses_to_omit_unknown_keys(client, runs, tmp_path):
    with pytest.raises(SealrunError, match="from a newer version of Sealrun"):
        await client.export(runs["superseded"], tmp_path / "receipt")

    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("status", "exit_code"), [("paused", 3), ("failed", 1), ("superseded", 1)])
async def test_cli_prints_text_and_json(run_cli, runs, status, exit_code):
    text = (await run_cli("wait", runs[status], expect=exit_code)).stdout
    data = json.loads((await run_cli("status", runs[status], "--json", expect=exit_code)).stdout)

    assert all(part in text for part in (f": {status}\n", "throttled", "EGRESS_DENIED", "abstain by ada"))
    assert_contains(data, build_newer_report(runs[status], status))
    assert Report.model_validate(data).model_dump(mode="json") == data


async def test_cli_lists_and_collects_runs(run_cli, runs):
    assert "fetch: egress" in (await run_cli("status", expect=0)).stdout
    assert json.loads((await run_cli("gc", "--dry-run", "--json", expect=0)).stdout)["held_back"] is None


async def test_terminal_lists_unknown_wait_without_prompting(harness, runs):
    terminal = Terminal(harness, "wait", runs["paused"])

    await asyncio.to_thread(terminal.expect, UNDECIDABLE_MESSAGE)

    assert await asyncio.to_thread(terminal.process.wait, 60) == 3
    assert WAIT_MESSAGE in terminal.output and "sealrun approve" not in terminal.output


async def test_terminal_does_not_prompt_for_unreadable_subject(harness, client):
    client.store.put_json(NEWER_SUBJECT)
    async with start_newer_runs(client, "waiting") as runs_by_status:
        terminal = Terminal(harness, "wait", runs_by_status["waiting"])
        await asyncio.to_thread(terminal.expect, "sealrun deny")
        exit_code = await asyncio.to_thread(terminal.process.wait, 60)
        await client.temporal.get_workflow_handle(runs_by_status["waiting"]).terminate()

    assert exit_code == 3
    assert "this version of Sealrun can read" in terminal.output and "Approve exactly" not in terminal.output


@pytest.mark.parametrize("command", ["approve", "deny"])
async def test_cli_refuses_to_decide_unknown_wait(client, run_cli, runs, command):
    result = await run_cli(command, runs["paused"], WAIT_DIGEST, expect=2)

    assert UNDECIDABLE_MESSAGE in result.stderr
    assert await fetch_decisions(client, runs["paused"]) == []


async def test_page_shows_runs_and_refuses_to_decide_unknown_wait(harness, client, runs):
    def check_pages():
        run = runs["paused"]
        with ReviewServer(harness) as server:
            review = server.get("review", run=run, digest=WAIT_DIGEST).text
            for page in (review, server.get("inbox").text, server.get("run", run=run).text):
                assert WAIT_MESSAGE in page and UNDECIDABLE_MESSAGE in page
            assert "data-choice" not in review and "data-for" not in review
            run_list = server.get("runs").text
            for status, run_id in runs.items():
                text = extract_text(server.get("run", run=run_id).text)
                assert run_id in run_list
                assert all(part in text for part in (status.capitalize(), "EGRESS_DENIED", "Abstain by ada"))
            assert "number" in extract_text(server.get("run", run=run, node="publish").text)
            assert server.get("log", run=run, attempt=ATTEMPT_ID).json()["text"] == ""
            for path in ("decide", "command"):
                reply = server.post(path, run=run, digest=WAIT_DIGEST, choice="approve")
                assert (reply.status, reply.text) == (400, UNDECIDABLE_MESSAGE)

    await asyncio.to_thread(check_pages)

    assert await fetch_decisions(client, runs["paused"]) == []
