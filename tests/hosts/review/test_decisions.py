"""Decisions on every kind of wait, through the review page's API."""

import shlex
import subprocess

import pytest

from sealrun.contracts.failures import SealrunError
from sealrun.hosts.review.answer_form import parse_answer
from support.browser import ReviewServer, extract_text
from support.cli_harness import wait_until

COMMENT = {"path": "a.txt", "side": "new", "line": 2, "code": "text", "text": "uppercase"}


async def test_comments_reach_agent_and_previous_digest_is_stale(
    review_server, client, project, send_back_graph
):
    first = await project.run(client, send_back_graph)
    assert review_server.decide(first, "send back", comments=[COMMENT]).status == 200
    second = await client.wait(first.run)

    assert [review_server.decide(first, choice).status for choice in ("approve", "deny")] == [409, 409]
    stale_page = review_server.get_review_html(first)
    assert "no longer current" in stale_page and second.waiting[0].digest in stale_page
    assert "data-choice" not in stale_page
    assert "edit says Converted." in extract_text(review_server.get_review_html(second))
    review_server.decide(second)
    assert ((await client.wait(first.run)).status, project.read("a.txt")) == ("completed", "one\nTEXT\n")
    assert "Approved by reviewer" in extract_text(review_server.get("review", run=first.run).text)


async def test_deny_and_send_back_are_not_interchangeable(review_server, client, project, send_back_graph):
    without_send_back = await project.run(client, project.build_apply_nodes())
    with_send_back = await project.run(client, send_back_graph)

    assert "cannot be sent back" in review_server.decide(without_send_back, "send back", note="Again").text
    assert "Say what" in review_server.decide(with_send_back, "send back", note=" ").text
    assert "would send the work back" in review_server.decide(with_send_back, "deny", note="No").text
    assert "limit is 65,536" in review_server.decide(with_send_back, "send back", note="x" * 70_000).text
    review_server.decide(with_send_back, "deny")
    assert (await client.wait(with_send_back.run)).failure.code == "DENIED"
    assert len(project.list_launches("revise")) == 1


async def test_question_form_accepts_only_valid_answer(review_server, client, project):
    properties = {"database": {"enum": ["postgres", "sqlite"]}, "size": {"type": "integer", "minimum": 1}}
    schema = {"type": "object", "properties": properties, "required": ["database"]}
    report = await project.run(client, {"which": {"ask": {"question": "Which?"}, "schema": schema}})

    page_text = extract_text(review_server.get_review_html(report))
    assert "Which? database postgres sqlite size optional" in page_text
    for form in ({}, {"0": "1", "1": "many"}, {"0": "1", "1": "0"}):
        assert review_server.decide(report, form=form).status == 400
    review_server.decide(report, form={"0": "1", "1": "3"})
    assert (await client.wait(report.run)).nodes["which"].result == {"database": "sqlite", "size": 3}


@pytest.mark.parametrize(
    ("schema", "form", "answer"),
    [
        ({"type": "string"}, {0: "007"}, "007"),
        ({"type": "boolean"}, {0: "1"}, False),
        ({"enum": [1, "1"]}, {0: "1"}, "1"),
        ({"type": "array", "items": {"type": "integer"}}, {0: "1\r\n2"}, [1, 2]),
        ({"type": "object"}, {0: '{"a": 1}'}, {"a": 1}),
        (
            {"type": "object", "properties": {"a": True, "b": {"type": "string"}}},
            {0: "[1]", 1: ""},
            {"a": [1]},
        ),
    ],
)
def test_parse_answer_uses_schema_types(schema, form, answer):
    assert parse_answer(schema, form) == answer


def test_parse_answer_rejects_unknown_choice():
    with pytest.raises(SealrunError, match="choose one"):
        parse_answer({"enum": ["a"]}, {0: "-1"})


async def test_child_wait_is_listed_once_and_decided_from_parent(review_server, client, project):
    parent = await project.run(
        client, {"sub": {"graph": {"nodes": project.build_apply_nodes(apply={"branch": "done"})}}}
    )
    [wait] = parent.waiting
    link = f'href="/runs/{wait.run}?review={wait.digest}"'

    assert wait_until(lambda: review_server.get("inbox").text.count(link)) == 1
    assert link in review_server.get("run", run=parent.run).text
    assert "fixed" in review_server.get_review_html(parent)
    review_server.decide(parent)
    async for _ in client.follow(parent.run, past_waits=True):
        pass
    assert project.git("show", "done:a.txt") == "fixed\n"


async def test_signing_command_approves_run(review_server, harness, client, project, tmp_path):
    key = tmp_path / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    approvers = {"release": key.with_suffix(".pub").read_text().strip()}
    report = await project.run(client, project.build_apply_nodes(approve={"approvers": approvers}))
    digest, note = report.waiting[0].digest, "@team it's $(fine)"

    assert "signed by release" in review_server.get_review_html(report)
    assert "signed" in review_server.decide(report).text
    reply = review_server.post("command", run=report.run, digest=digest, choice="approve", note=note)
    command = reply.json()["command"]
    harness.run_cli(*shlex.split(command.replace("~/.ssh/id_ed25519", str(key)))[1:])
    result = (await client.report(report.run)).nodes["ok"].result
    assert (result["signer"], result["note"], project.read("a.txt")) == ("release", note, "fixed\n")


async def test_cancel_ends_run(review_server, client, project):
    report = await project.run(client, project.build_apply_nodes())

    assert review_server.post("cancel", run=report.run).json() == {"status": "cancelled"}
    assert review_server.decide(report).status == 409
    assert "The run is cancelled" in review_server.get_review_html(report)


async def test_policy_wait_and_interrupted_attempt_can_be_decided(isolated_harness, project):
    isolated_harness.configure(rules=[{"match": {"node": "slow"}, "then": "wait", "reason": "Ask first"}])
    client = await isolated_harness.connect()
    script = f"test $(wc -l < {project.outside}/slow) = 2 || sleep 600"
    report = await project.run(client, {"slow": project.build_command("slow", script)})

    with ReviewServer(isolated_harness) as review_server:
        page = review_server.get_review_html(report)
        assert "Ask first" in page and "sleep 600" in page
        review_server.decide(report)
        wait_until(lambda: project.list_launches("slow"))
        isolated_harness.run_cli("down")
        client = await isolated_harness.connect()
        report = await client.wait(report.run)
        assert report.waiting[0].kind == "interrupted"
        assert "Run again" in review_server.get_review_html(report)
        review_server.decide(report)

    assert ((await client.wait(report.run)).status, len(project.list_launches("slow"))) == ("completed", 2)


async def test_mismatch_displays_actual_and_approved_content(review_server, harness, client, project):
    """After a restore, a workflow reset reaches the apply a second time."""
    report = await project.run(client, project.build_apply_nodes())
    review_server.decide(report)
    await client.wait(report.run)
    await client.restore(report.run)
    reset_options = ("--type", "FirstWorkflowTask", "--reapply-exclude", "All")
    harness.run_temporal_cli("workflow", "reset", "-w", report.run, "--reason", "test", *reset_options)
    review_server.decide(await client.wait(report.run))
    report = await client.wait(report.run)

    assert report.waiting[0].kind == "mismatch"
    page = review_server.get_review_html(report)
    assert "Write again" in page and "one fixed" in extract_text(page)
    review_server.decide(report)
    assert ((await client.wait(report.run)).status, project.read("a.txt")) == ("completed", "fixed\n")
