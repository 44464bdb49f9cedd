"""Wide graphs complete without any failed workflow task."""

import pytest
from temporalio.api.enums.v1 import EventType, WorkflowTaskFailedCause

from support.async_wait import wait_until_async
from support.cli_harness import wait_until


async def fetch_all_events(client, run):
    handle = client.temporal.get_workflow_handle(run)
    execution = (await handle.describe()).raw_description.workflow_execution_info.first_run_id
    events = []
    while execution:
        events += (await client.temporal.get_workflow_handle(run, run_id=execution).fetch_history()).events
        execution = events[-1].workflow_execution_continued_as_new_event_attributes.new_execution_run_id
    return events


async def list_workflow_task_failures(client, run):
    """Return the failure messages, except UNHANDLED_COMMAND: a message that arrived during a closing task."""
    failures = [event.workflow_task_failed_event_attributes for event in await fetch_all_events(client, run)]
    unhandled_command = WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_UNHANDLED_COMMAND
    return [
        attributes.failure.message
        for attributes in failures
        if attributes.HasField("failure") and attributes.cause != unhandled_command
    ]


@pytest.mark.slow
async def test_thousands_of_concurrent_send_backs_complete(client, project):
    check = {"needs": "edit", "value": 1, "require": "feedback != ''", "send_back": {"to": "edit", "max": 1}}
    nodes = {"edit": {"value": 1}, **{f"n{index}": check for index in range(2000)}}
    report = await project.run(client, nodes)

    assert (report.status, await list_workflow_task_failures(client, report.run)) == ("completed", [])


@pytest.mark.slow
async def test_many_items_read_wide_join(client, project):
    nodes = {f"n{index}": {"value": index} for index in range(2000)}
    nodes["join"] = {"needs": list(nodes), "for_each": list(range(60)), "value": "{{ nodes | length }}"}
    report = await project.run(client, nodes, parallel=60)

    assert report.nodes["join"].result == [2000] * 60
    assert await list_workflow_task_failures(client, report.run) == []
    event_types = [event.event_type for event in await fetch_all_events(client, report.run)]
    started_timer_count = event_types.count(EventType.EVENT_TYPE_TIMER_STARTED)
    assert event_types.count(EventType.EVENT_TYPE_TIMER_FIRED) == started_timer_count


async def test_item_scope_excludes_for_each_list(client, project):
    nodes = {
        "names": {"value": [f"name {index} " * 10 for index in range(300)]},
        "each": {"needs": "names", "for_each": "nodes.names.result", "value": "{{ item | length }}"},
    }
    report = await project.run(client, nodes)

    event_types = [event.event_type for event in await fetch_all_events(client, report.run)]
    assert report.nodes["each"].result[::299] == [70, 90]
    assert event_types.count(EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED) < 10


async def test_run_with_thousands_of_waits_accepts_decision_and_cancel(client, project):
    run = await project.start(client, {f"n{index}": {"ask": {"question": "Go?"}} for index in range(2000)})

    async def get_requests_if_all_waiting():
        waiting = (await client.report(run)).waiting
        return len(waiting) == 2000 and waiting

    last_request = (await wait_until_async(get_requests_if_all_waiting))[-1]
    await client.decide(run, last_request.digest, "approve", answer="Yes")
    report = await client.cancel(run)

    assert (report.status, report.nodes[last_request.node].result) == ("cancelled", "Yes")
    assert await list_workflow_task_failures(client, run) == []


async def test_nodes_stay_pending_while_scheduler_is_saturated(client, project):
    release_marker = project.outside / "go"
    nodes = {"first": project.build_command("first", f"until [ -e {release_marker} ]; do sleep 0.05; done")}
    nodes |= {f"n{index}": {"call": "add", "inputs": {"a": index, "b": 1}} for index in range(350)}
    run = await project.start(client, nodes, parallel=1)
    wait_until(lambda: project.list_launches("first"))

    assert (await client.report(run)).nodes["n349"].status == "pending"
    release_marker.touch()
    assert (await client.wait(run)).nodes["n349"].result == 350
