"""Node logs, read through the client and `sealrun log`."""

from sealrun.adapters.logs import get_log_path
from support.projects import read_log


async def test_agent_log_is_formatted_unless_raw(harness, client, project):
    fallback_lane = project.build_lane(
        "second", {"shell": "echo warning", "text": "Fine.\x1b[2J"}, engine="codex"
    )
    run = await project.start(
        client, {"ask": project.build_agent("first", {"fail": "AUTH"}, fallback=fallback_lane)}
    )

    follow_output = harness.run_cli("log", run, "ask", "--follow").stdout

    expected_output = "✗ Invalid API key\n│ warning\n✗ model rerouted: any -> scripted\n  Fine.\\x1b[2J\n"
    assert follow_output == expected_output
    [attempt] = (await client.wait(run)).nodes["ask"].attempts
    raw_output = harness.run_cli("log", run, "ask", "--raw", text=False).stdout
    assert raw_output == get_log_path(client.state_directory, attempt.id).read_bytes()


async def test_command_log_is_not_parsed_as_events_and_has_headings_unless_raw(client, project):
    event = '{"type":"text","data":"x"}'
    report = await project.run(client, {"print": {"for_each": [1, 2], "run": f"printf %s '{event}'"}})
    lines = (await read_log(client, report.run, "print")).decode().split("\n")

    assert lines[1::2] == [event, event] and all(line.startswith("--- print, round 1") for line in lines[::2])
    assert await read_log(client, report.run, "print", raw=True) == event.encode() * 2
