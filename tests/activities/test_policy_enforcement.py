"""The worker's rules and its Python policy are evaluated before every attempt and every apply."""

import pytest

from sealrun.hosts.client import Client
from support.cli_harness import CliHarness
from support.projects import decide_and_wait

POLICY_SOURCE = """
def decide(action):
    return {
        "raises": lambda: 1 / 0,
        "extra": lambda: {"kind": "allow", "also": 1},
        "blank": lambda: {"kind": "deny", "reason": " "},
        "no_request": lambda: {"kind": "wait", "reason": "why"},
        "waits": lambda: {"kind": "wait", "reason": "costly", "request": {"model": action.model}},
    }.get(action.node, lambda: {"kind": "allow"})()
"""


@pytest.fixture(scope="module")
def policy_harness(tmp_path_factory):
    with CliHarness(tmp_path_factory.mktemp("enforcement")) as harness:
        (harness.state_path / "policy.py").write_text(POLICY_SOURCE)
        harness.up()
        yield harness


@pytest.fixture
async def client(policy_harness):
    policy_harness.configure(policy="policy.py:decide")
    return await Client.connect(policy_harness.state_path)


async def test_deny_rule_prevents_spawn_and_fallback(policy_harness, client, project):
    policy_harness.configure(rules=[{"match": {"engine": "claude"}, "then": "deny", "reason": "not here"}])
    node = project.build_agent(
        "first", {"text": "Hi."}, fallback=project.build_lane("fallback", {"text": "Hi."}, engine="codex")
    )
    report = await project.run(client, {"it": node})

    assert (report.failure.code, report.usage.calls) == ("DENIED", 0)
    assert report.nodes["it"].attempts[0].decision == {"kind": "deny", "reason": "not here"}
    assert project.list_launches("first") == project.list_launches("fallback") == []


async def test_policy_wait_exposes_request_and_runs_after_approval(client, project):
    report = await project.run(client, {"waits": project.build_agent("waits", {"text": "Hi."})})

    [request] = report.waiting
    assert (request.kind, request.message, request.request) == ("action", "costly", {"model": "waits"})
    assert project.list_launches("waits") == []
    final_report = await decide_and_wait(client, report)
    attempt_ids = [attempt.id for attempt in final_report.nodes["waits"].attempts]
    assert attempt_ids == [report.nodes["waits"].attempts[0].id]
    assert final_report.nodes["waits"].result == "Hi."


async def test_resumed_attempt_reevaluates_policy(policy_harness, client, project):
    report = await project.run(client, {"waits": project.build_command("waits")})
    policy_harness.configure(rules=[{"then": "deny", "reason": "maintenance window"}])

    assert "maintenance window" in (await decide_and_wait(client, report)).failure.message
    assert project.list_launches("waits") == []


@pytest.mark.parametrize("node", ["raises", "extra", "blank", "no_request"])
async def test_invalid_policy_fails_attempt_before_spawn(client, project, node):
    report = await project.run(client, {node: project.build_command(node)})

    assert "policy" in report.failure.message and project.list_launches(node) == []


async def test_policy_evaluates_each_path_separately(policy_harness, client, project):
    allow_rule = {"match": {"paths": "docs/**"}, "then": "allow"}
    policy_harness.configure(
        rules=[allow_rule, {"match": {"kind": "apply"}, "then": "wait", "reason": "code freeze"}]
    )

    docs_nodes = project.build_apply_nodes({"docs/x": "x"})
    docs_report = await decide_and_wait(client, await project.run(client, docs_nodes))
    mixed_nodes = project.build_apply_nodes({"docs/y": "y", "a.txt": "y"})
    mixed_report = await decide_and_wait(client, await project.run(client, mixed_nodes))

    assert docs_report.status == "completed"
    assert (mixed_report.waiting[0].kind, project.read("a.txt")) == ("action", "one\n")
    assert (await decide_and_wait(client, mixed_report, "deny")).failure.code == "DENIED"


async def test_invalid_config_fails_before_spawn_and_reports_line_number(policy_harness, client, project):
    (policy_harness.state_path / "config.yaml").write_bytes(b"\xef\xbb\xbfslots: 4\r\nrulez: []\r\n")
    report = await project.run(client, {"it": project.build_command("it")})

    assert "config.yaml:2" in report.failure.message and "'rules'" in report.failure.message
    assert project.list_launches("it") == []


async def test_unconfined_attempt_is_marked_in_record_and_review(policy_harness, client, project):
    policy_harness.configure(confine=False)
    report = await project.run(client, project.build_apply_nodes())

    assert report.nodes["edit"].attempts[0].confined is False
    assert "Not confined" in policy_harness.run_cli("diff", report.run, "--review").stdout
