"""A cancel ends a run at any point of its execution, and the report stays accurate."""

import asyncio

import pytest
from temporalio.client import WorkflowHistory
from temporalio.converter import DataConverter
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from sealrun.hosts.temporal.payloads import LenientPayloadConverter
from sealrun.worker import WORKFLOWS
from support.async_wait import wait_until_async
from support.cli_harness import wait_until
from support.histories import fetch_decrypted_history

SLOW_TEMPLATE = "{% for a in range(500) %}{% for b in range(500) %}{% endfor %}{% endfor %}Approve?"


async def wait_for_end_and_replay(client, run):
    """Wait until `run` ends, check that its history replays, and return its report."""

    async def get_report_if_ended():
        report = await client.report(run)
        return report.ended and report

    final_report = await wait_until_async(get_report_if_ended, 25)
    replayer = Replayer(
        workflows=WORKFLOWS,
        namespace="default",
        data_converter=DataConverter(payload_converter_class=LenientPayloadConverter),
        workflow_runner=UnsandboxedWorkflowRunner(),
    )
    await replayer.replay_workflow(WorkflowHistory(run, (await fetch_decrypted_history(client, run)).events))
    return final_report


def build_agent_that_hangs_after_result(project, **keys):
    """Return an agent node whose engine prints its result and its usage, and then does not exit."""
    lane = project.build_lane(
        "quick", {"text": "Partial result.", "usage": {"input_tokens": 7, "output_tokens": 3}}
    )
    wrapper = project.directory / "bin" / "hanging"
    hang_script = f"echo more >> a.txt; {project.format_launch_logger('hanging')}; sleep 600"
    wrapper.write_text(f'#!/bin/sh\n{lane["executable"]} "$@"\n{hang_script}\n')
    wrapper.chmod(0o755)
    agent = {**lane, "executable": str(wrapper), "version": "2.1.358", "prompt": "Work."}
    return {"agent": agent, "access": "write", "writable": [str(project.outside)], **keys}


@pytest.mark.parametrize("activity", ["open", "propose"])
async def test_cancel_takes_effect_when_running_activity_completes(client, project, activity):
    project.write({f"many/{index}": str(index) for index in range(1000 if activity == "open" else 0)})
    run = await project.start(client, {"ok": {"approve": {"question": SLOW_TEMPLATE}}})
    handle = client.temporal.get_workflow_handle(run)
    async for event in handle.fetch_history_events(wait_new_event=True):
        if event.activity_task_scheduled_event_attributes.activity_type.name == activity:
            break

    await handle.cancel()

    assert (await wait_for_end_and_replay(client, run)).status == "cancelled"


async def test_attempt_failing_after_cancel_skips_retry_backoff(client, project):
    release_marker = project.outside / "go"
    step = {"shell": f"until [ -e {release_marker} ]; do sleep 0.05; done", "fail": "RATE_LIMIT"}
    run = await project.start(
        client, {"it": project.build_agent("it", step, retry={"max": 1, "backoff": 3000})}
    )
    wait_until(lambda: project.list_launches("it"))

    await client.temporal.get_workflow_handle(run).cancel()
    release_marker.touch()

    assert (await wait_for_end_and_replay(client, run)).status == "cancelled"


async def test_cancelled_attempt_retains_evidence_and_is_charged(client, project):
    nodes = {
        "agent": build_agent_that_hangs_after_result(project, allowance={"tokens": 50}),
        "command": project.build_command("command", "echo partial output; sleep 600"),
    }
    run = await project.start(client, nodes, budget={"tokens": 100})
    wait_until(lambda: project.list_launches("hanging") and project.list_launches("command"))

    await client.cancel(run)

    report = await wait_for_end_and_replay(client, run)
    [agent], [command] = (node.attempts for node in report.nodes.values())
    assert {node.status for node in report.nodes.values()} == {agent.status, command.status} == {"cancelled"}
    assert (agent.result, agent.parts[0]["text"], agent.changed) == (None, "Partial result.", ["a.txt"])
    assert (report.budget.spent, report.budget.reserved, report.usage.input_tokens) == (10, 0, 7)
    assert command.result["stdout"] == "partial output\n" and command.seconds > 0


@pytest.mark.parametrize("method_name", ["cancel", "terminate"])
async def test_stopped_child_releases_budget_reservation(client, project, method_name):
    slow_agent = project.build_agent("slow", {"sleep": 600}, allowance={"tokens": 80})
    nodes = {
        "child": {"graph": {"nodes": {"slow": slow_agent}}, "allow_failure": True},
        "next": project.build_agent("next", {}, needs="child", allowance={"tokens": 80}),
    }
    run = await project.start(client, nodes, budget={"tokens": 100})
    wait_until(lambda: project.list_launches("slow"))

    await getattr(client.temporal.get_workflow_handle(f"{run}.child"), method_name)()

    report = await wait_for_end_and_replay(client, run)
    assert (report.status, report.budget.reserved) == ("completed", 0)


async def test_cancelled_run_includes_child_usage(client, project):
    child = {"nodes": {"agent": project.build_agent("agent", {}), "ok": {"needs": "agent", "approve": {}}}}
    waiting_report = await project.run(client, {"child": {"graph": child}})

    assert (await client.cancel(waiting_report.run)).usage.input_tokens == 10


async def test_cancel_during_child_start_cancels_all_children(client, project):
    nodes = {"each": {"for_each": list(range(6)), "graph": {"nodes": {"ok": {"approve": {}}}}}}
    run = await project.start(client, nodes)
    handle = client.temporal.get_workflow_handle(run)
    async for event in handle.fetch_history_events(wait_new_event=True):
        if event.HasField("start_child_workflow_execution_initiated_event_attributes"):
            break

    await handle.cancel()

    children = (await wait_for_end_and_replay(client, run)).nodes["each"].children
    reports = await asyncio.gather(*(wait_for_end_and_replay(client, child) for child in children))
    assert [report.status for report in reports] == ["cancelled"] * 6


async def test_waiting_items_and_sleeping_step_are_cancellable_after_continue_as_new(client, project):
    loop = {"call": "add", "inputs": {"a": 1, "b": 1}, "require": "false", "allow_failure": True}
    nodes = {
        "each": {"for_each": [1, 2, 3], "graph": {"nodes": {"ok": {"approve": {}}}}},
        "sleeps": project.build_agent("sleeps", {"fail": "RATE_LIMIT"}, retry={"max": 1, "backoff": 3000}),
        "loop": {**loop, "send_back": {"to": "loop", "max": 130}},
    }
    run = await project.start(client, nodes, budget={"tokens": 100})
    async for progress in client.follow(run, past_waits=True):
        if "loop" in progress.nodes and progress.nodes["loop"].status == "failed":
            break
    handle = client.temporal.get_workflow_handle(run)
    info = (await handle.describe()).raw_description.workflow_execution_info
    assert info.first_run_id != info.execution.run_id
    await client.decide(run, progress.waiting[0], "approve")
    await client.wait(f"{run}.each.0")
    assert (await client.report(run)).nodes["sleeps"].sleeping_until

    await handle.cancel()

    report = await wait_for_end_and_replay(client, run)
    children = [(await client.report(child)).status for child in sorted(report.nodes["each"].children)]
    assert (report.status, children) == ("cancelled", ["completed", "cancelled", "cancelled"])
    assert len(project.list_launches("sleeps")) == 1
