"""Schedules, through the client and `sealrun schedule`."""

import json
import os
import time
from datetime import UTC, timedelta
from zoneinfo import ZoneInfo

import pytest

from sealrun.adapters.environments import get_schedule_environment_name
from sealrun.contracts.failures import SealrunError
from sealrun.hosts.schedules import Schedules
from support.async_wait import wait_until_async
from support.cli_harness import wait_until
from support.projects import decide_and_wait

ONE_SECOND = timedelta(seconds=1)
NO_OP_GRAPH = {"nodes": {"one": {"value": 1}}}


async def wait_for_schedule(schedules, name, condition):
    async def get_matching_schedule():
        schedule = await schedules.get(name)
        return schedule if condition(schedule) else None

    return await wait_until_async(get_matching_schedule)


async def test_scheduled_runs_use_path_and_secrets_of_schedule_creator(harness, client, project):
    tool = project.outside / "bin" / "only-on-my-path"
    tool.parent.mkdir()
    tool.write_text(f'#!/bin/sh\necho "$MY_KEY $WORD" >> {project.outside}/output\nexit 1\n')
    tool.chmod(0o755)
    node = project.build_command("job", tool.name, secrets=["MY_KEY"], env={"WORD": "{{ inputs.word }}"})
    graph = project.write_graph({"job": node}, inputs={"word": {"type": "string"}})
    caller_env = {"PATH": f"{tool.parent}:{os.environ['PATH']}", "MY_KEY": "key-4f9a61c2"}
    options = ("--every", "1s", "-i", "word=hello", "--workspace", project.path)

    added = harness.run_cli("schedule", "add", "keys", graph, *options, env=caller_env)
    wait_until(lambda: len(project.list_launches("job")) >= 3)  # So a run has started after a failed run.
    [listing_entry] = [entry for entry in harness.run_json("schedule", "list") if entry["name"] == "keys"]
    await Schedules(client).remove("keys")

    assert "sealrun up" in added.stderr
    assert (project.outside / "output").read_text().splitlines()[:2] == ["key-4f9a61c2 hello"] * 2
    assert (listing_entry["when"], listing_entry["workspace"]) == ("every 1s", str(project.path))
    assert (await client.wait(listing_entry["last_run"])).failure.code == "EXIT"
    assert listing_entry["last_run"] in [summary.run for summary in await client.runs(search="keys-")]
    handle = client.temporal.get_workflow_handle(listing_entry["last_run"])
    start = (await handle.fetch_history()).events[0].workflow_execution_started_event_attributes
    [argument] = await client.temporal.data_converter.decode(start.input.payloads)
    assert argument["inputs"] == {"word": "hello"} and "key-4f9a61c2" not in json.dumps(argument)


async def test_scheduled_times_are_skipped_while_run_waits(client, project):
    schedules = Schedules(client)
    await schedules.add(
        "blocked", {"nodes": project.build_apply_nodes()}, workspace=project.path, every=ONE_SECOND
    )
    schedule = await wait_for_schedule(schedules, "blocked", lambda s: s.open_run)
    waiting_report = await client.wait(schedule.open_run)
    skipped_count = (await schedules.get("blocked")).skipped

    blocked_schedule = await wait_for_schedule(schedules, "blocked", lambda s: s.skipped >= skipped_count + 2)
    assert (blocked_schedule.started, blocked_schedule.open_run) == (1, waiting_report.run)
    assert (await decide_and_wait(client, waiting_report)).status == "completed"
    assert project.read("a.txt") == "fixed\n"
    await wait_for_schedule(schedules, "blocked", lambda s: s.started >= 2)
    if open_run := await schedules.remove("blocked"):
        await client.cancel(open_run)


async def test_open_run_retains_secrets_after_schedule_is_removed(harness, client, project, monkeypatch):
    monkeypatch.setenv("MY_KEY", "key-77d0b3aa")
    nodes = {
        "ok": {"approve": {}},
        "later": {"needs": ["ok"], "run": 'test "$MY_KEY" = key-77d0b3aa', "secrets": ["MY_KEY"]},
    }
    schedules = Schedules(client)
    environment_file = harness.state_path / "environments" / get_schedule_environment_name("removed")
    await schedules.add("removed", {"nodes": nodes}, workspace=project.path, every=ONE_SECOND)
    run = (await wait_for_schedule(schedules, "removed", lambda s: s.open_run)).open_run

    assert environment_file.stat().st_mode & 0o077 == 0
    assert run in harness.run_cli("schedule", "remove", "removed").stdout
    assert (await decide_and_wait(client, await client.wait(run))).status == "completed"
    assert not environment_file.exists()
    assert "no schedule" in harness.run_cli("schedule", "remove", "removed", expect=2).stderr


@pytest.mark.slow
async def test_times_missed_during_outage_start_at_most_one_run(isolated_harness, project):
    schedules = Schedules(await isolated_harness.connect())
    await schedules.add("outage", NO_OP_GRAPH, workspace=project.path, every=ONE_SECOND)
    await wait_for_schedule(schedules, "outage", lambda s: s.started)
    isolated_harness.run_cli("down")
    stopped_at = time.time()
    time.sleep(4)  # The duration of the outage.
    restarted_at = time.time()
    client = await isolated_harness.connect()

    async def get_scheduled_times():
        info = (await client.temporal.get_schedule_handle("outage").describe()).info
        times = [action.scheduled_at.timestamp() for action in info.recent_actions]
        return times if times[-1] > restarted_at else None

    scheduled_times = await wait_until_async(get_scheduled_times)
    assert sum(stopped_at < scheduled_time <= restarted_at for scheduled_time in scheduled_times) <= 1
    assert (await Schedules(client).get("outage")).skipped >= 2


async def test_cron_schedule_uses_its_time_zone_and_can_be_replaced(harness, client, project):
    schedules, tokyo = Schedules(client), ZoneInfo("Asia/Tokyo")
    added = await schedules.add(
        "zoned", NO_OP_GRAPH, workspace=project.path, cron="30 3 * * MON", timezone=tokyo.key
    )
    assert f"{added.next.astimezone(tokyo):%a %H:%M}" == "Mon 03:30"
    with pytest.raises(SealrunError, match="exists"):
        await schedules.add("zoned", NO_OP_GRAPH, workspace=project.path, cron="@daily")

    graph = project.write_graph(NO_OP_GRAPH["nodes"])
    replace_arguments = ("add", "zoned", graph, "--workspace", project.path, "--replace")
    harness.run_cli("schedule", *replace_arguments, "--cron", "@daily", env={"TZ": "Asia/Kolkata"})
    harness.run_cli("schedule", *replace_arguments, "--cron", "0 0 30 2 *", expect=2)
    replaced = await schedules.get("zoned")
    assert (replaced.when, f"{replaced.next.astimezone(UTC):%H:%M}") == ("@daily (Asia/Kolkata)", "18:30")
    await schedules.remove("zoned")
    assert not (harness.state_path / "environments" / get_schedule_environment_name("zoned")).exists()


async def test_cron_matches_either_day_of_month_or_weekday(client, project):
    await Schedules(client).add(
        "days", NO_OP_GRAPH, workspace=project.path, cron="0 0 13 * FRI", timezone="UTC"
    )
    times = (await client.temporal.get_schedule_handle("days").describe()).info.next_action_times
    await Schedules(client).remove("days")

    assert all(scheduled_time.day == 13 or scheduled_time.weekday() == 4 for scheduled_time in times)
    assert any(scheduled_time.day == 13 for scheduled_time in times)
    assert any(scheduled_time.day != 13 for scheduled_time in times)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({}, "exactly one"),
        ({"cron": "@daily", "every": ONE_SECOND}, "exactly one"),
        ({"cron": "every day"}, "five fields"),
        ({"cron": "61 * * * *"}, "refused"),
        ({"cron": "0 0 31 2 *"}, "never"),
        ({"cron": "@daily", "timezone": "Mars/Olympus"}, "no time zone"),
        ({"every": ONE_SECOND, "timezone": "UTC"}, "requires --cron"),
        ({"every": timedelta()}, "whole number"),
        ({"every": ONE_SECOND, "inputs": {"unknown": 1}}, "unknown"),
        ({"every": ONE_SECOND, "name": "a b"}, "name"),
    ],
)
async def test_invalid_schedule_is_rejected_without_side_effects(
    harness, client, project, options, expected_message
):
    with pytest.raises(SealrunError, match=expected_message) as raised:
        await Schedules(client).add(
            **{"name": "bad", "graph": NO_OP_GRAPH, "workspace": project.path, **options}
        )

    assert raised.value.code == "BAD_INPUT"
    assert not (harness.state_path / "environments" / get_schedule_environment_name("bad")).exists()
    with pytest.raises(SealrunError, match="no schedule"):
        await Schedules(client).get("bad")


def test_interval_requires_unit(harness):
    assert "needs a unit" in harness.run_cli("schedule", "add", "x", "fix", "--every", "30", expect=2).stderr
