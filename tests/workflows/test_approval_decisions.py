"""Validation of decisions on approvals and questions: digests, expiry, quorum, signatures and schemas."""

import asyncio
import subprocess

import pytest

from sealrun.contracts.failures import SealrunError
from support.projects import decide_and_wait

UNKNOWN_DIGEST = "sha256:" + "0" * 64


async def test_invalid_signals_are_recorded_as_rejected_and_ignored(client, project):
    report = await project.run(client, project.build_apply_nodes())
    digest, handle = report.waiting[0].digest, client.temporal.get_workflow_handle(report.run)
    valid_payload = {"digest": digest, "decision": "approve"}
    invalid_arguments = [
        [],
        [None],
        ["yes"],
        [{}],
        [valid_payload, valid_payload],
        [{**valid_payload, "digest": UNKNOWN_DIGEST}],
        [{**valid_payload, "decision": "yes"}],
    ]
    invalid_arguments += [[{**valid_payload, "force": True}], [{**valid_payload, "answer": 1}], [b"\xff"]]
    for args in invalid_arguments:
        await handle.signal("decide", args=args)
    await handle.signal("approve", valid_payload)
    await handle.signal("news", {"run": "other", "ended": "completed"})  # A status signal from no child.

    report = await client.report(report.run)

    assert (report.status, len(report.rejected)) == ("waiting", len(invalid_arguments) + 2)
    assert report.rejected[5].digest == UNKNOWN_DIGEST
    assert all(rejected.reason for rejected in report.rejected)
    await handle.signal("decide", valid_payload)
    async for _ in client.follow(report.run, past_waits=True):
        pass
    assert (await client.report(report.run)).nodes["ok"].result["route"] == "signal"


async def test_only_one_of_two_concurrent_decisions_is_accepted(client, project):
    nodes = project.build_apply_nodes(keep_open={"needs": "land", "approve": {}}, also_open={"approve": {}})
    report = await project.run(client, nodes)
    while len(report.waiting) < 2:
        report = await client.report(report.run)
    digest = report.nodes["ok"].approval.digest

    outcomes = await asyncio.gather(
        *(client.decide(report.run, digest, decision) for decision in ("approve", "deny")),
        return_exceptions=True,
    )

    [error] = [outcome for outcome in outcomes if outcome]
    assert "already" in error.message
    assert len((await client.cancel(report.run)).nodes["ok"].approval.decisions) == 1


async def test_approval_digest_is_unique_per_run_and_round_for_identical_files(client, project):
    steps = [{"if_prompt_has": word, "write": {"a.txt": word}, "text": "Done."} for word in ("BBB", "AAA")]
    nodes = project.build_apply_nodes(
        edit=project.build_agent("edit", *steps, prompt="AAA", access="write"),
        test={"needs": "edit", "value": 1},
        ok={"needs": "test", "approve": {}, "send_back": {"to": "edit", "max": 2}},
    )
    first = await project.run(client, nodes)
    second = await decide_and_wait(client, first, "deny", note="BBB")
    third = await decide_and_wait(client, second, "deny", note="back again")
    other = await project.run(client, nodes)

    requests = [report.waiting[0] for report in (first, second, third, other)]
    assert requests[0].files == requests[2].files == requests[3].files != requests[1].files
    assert len({request.digest for request in requests}) == 4
    for run in (first.run, other.run):
        with pytest.raises(SealrunError, match="refused"):
            await client.decide(run, requests[0].digest, "approve")
    assert project.read("a.txt") == "one\n"
    assert [decision.note for decision in third.nodes["ok"].earlier_decisions] == ["BBB", "back again"]
    assert [request.sends_back for request in requests] == [True, True, False, True]


async def test_denial_without_note_fails_run_despite_send_back(client, project):
    ok = {"needs": "test", "approve": {}, "send_back": {"to": "edit", "max": 2}}
    waiting_report = await project.run(client, project.build_apply_nodes(ok=ok))
    report = await decide_and_wait(client, waiting_report, "deny")

    assert (report.failure.code, len(project.list_launches("edit"))) == ("DENIED", 1)


async def test_expired_approval_fails_as_denied(client, project):
    run = await project.start(client, project.build_apply_nodes(approve={"expires": 0.2}))
    async for _ in client.follow(run, past_waits=True):
        pass

    report = await client.report(run)
    assert report.failure.code == "DENIED" and "expired" in report.failure.message


async def test_quorum_counts_distinct_approvers(client, project):
    report = await project.run(client, project.build_apply_nodes(approve={"quorum": 2}))
    report = await decide_and_wait(client, report, actor="ada")

    assert (report.status, report.waiting[0].approved_by) == ("waiting", ("ada",))
    for actor, reason in (("ada", "already approved"), (None, "needs an actor")):
        with pytest.raises(SealrunError, match=reason):
            await decide_and_wait(client, report, actor=actor)
    assert (await decide_and_wait(client, report, actor="ben")).status == "completed"


def generate_ssh_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text().strip()


async def test_only_decisions_signed_by_listed_approvers_are_accepted(client, project, tmp_path):
    keys = {name: generate_ssh_key(tmp_path / name) for name in ("ada", "ben", "eve")}
    approve = {"approvers": {"ada": keys["ada"], "ben": keys["ben"]}, "quorum": 2}
    report = await project.run(client, project.build_apply_nodes(approve=approve))

    for decision, key in (("approve", None), ("deny", None), ("approve", tmp_path / "eve")):
        with pytest.raises(SealrunError, match="sign"):
            await decide_and_wait(client, report, decision, actor="ada", sign=key)
    await decide_and_wait(client, report, actor="anyone", sign=tmp_path / "ada")
    with pytest.raises(SealrunError, match="ada has already"):
        await decide_and_wait(client, report, actor="ben", sign=tmp_path / "ada")
    report = await decide_and_wait(client, report, sign=tmp_path / "ben")

    assert report.status == "completed"
    assert [decision.signer for decision in report.nodes["ok"].approval.decisions] == ["ada", "ben"]


async def test_configured_approvers_are_required_regardless_of_graph(isolated_harness, project, tmp_path):
    keys = {"ada": generate_ssh_key(tmp_path / "ada")}
    isolated_harness.configure(approvers=keys)
    client = await isolated_harness.connect()

    report = await project.run(client, project.build_apply_nodes(approve={"when": "true"}))
    assert (report.failure.code, project.read("a.txt")) == ("DENIED", "one\n")

    report = await project.run(client, project.build_apply_nodes())
    report = await decide_and_wait(client, report, sign=tmp_path / "ada")
    assert report.status == "completed"


@pytest.mark.parametrize(("files", "status"), [({"docs.md": "x"}, "completed"), ({"a.txt": "x"}, "waiting")])
async def test_when_rule_approves_automatically_and_is_recorded(client, project, files, status):
    rule = "{{ change.paths == ['docs.md'] }}"
    report = await project.run(client, project.build_apply_nodes(files, approve={"when": rule}))

    assert report.status == status
    decisions = [(d.route, d.note) for d in report.nodes["ok"].approval.decisions]
    assert decisions == ([("rule", rule)] if status == "completed" else [])


async def test_question_validates_answer_against_schema(client, project):
    nodes = {
        "which": {"ask": {"question": "Which of {{ 1 + 1 }}?"}, "schema": {"enum": ["a", "b"]}},
        "echo": {"needs": "which", "value": "You chose {{ nodes.which.result }}"},
    }
    report = await project.run(client, nodes)

    [request] = report.waiting
    assert (request.kind, request.message) == ("question", "Which of 2?")
    assert request.request == {"enum": ["a", "b"]}
    with pytest.raises(SealrunError, match="answer is invalid"):
        await decide_and_wait(client, report, answer="c")
    assert (await decide_and_wait(client, report, answer="b")).nodes["echo"].result == "You chose b"
