"""End-to-end runs of the edit, test, approve and apply graph."""

import os
import sys
from urllib.parse import urlsplit

import pytest

from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.contracts.failures import SealrunError
from sealrun.hosts.embedded import control, server
from support.projects import decide_and_wait


async def test_applied_files_match_tested_and_approved_tree(client, project):
    nodes = project.build_apply_nodes({"a.txt": "fixed\n", "new/c.txt": "three\n", "b.txt": None})
    nodes["test"] = project.build_command("test", "grep -q fixed a.txt && test ! -e b.txt", needs=["edit"])
    index_stat = (project.path / ".git/index").stat()

    report = await project.run(client, nodes)

    assert report.status == "waiting"
    assert project.git("--no-optional-locks", "status", "--porcelain") == ""
    [waiting] = report.waiting
    assert (waiting.node, waiting.kind) == ("ok", "approval")
    subject = (await client.change(report.run)).subject
    ran_on_subject_tree = [(e.node, e.record.tree == subject.tree.id) for e in subject.proof]
    assert ran_on_subject_tree == [("edit", False), ("test", True)]

    report = await decide_and_wait(client, report, actor="ada", note="fine")

    assert report.status == "completed"
    assert {f.path: f.after for f in waiting.files} == {
        "a.txt": project.hash_file("a.txt"),
        "b.txt": None,
        "new/c.txt": project.hash_file("new/c.txt"),
    }
    assert not (project.path / "b.txt").exists()
    assert {target["outcome"] for target in report.nodes["land"].result} == {"verified"}
    decision = report.nodes["ok"].result
    assert (decision["actor"], decision["note"], decision["route"]) == ("ada", "fine", "update")
    assert (project.path / ".git/index").stat().st_mtime_ns == index_stat.st_mtime_ns


async def test_denied_change_is_not_applied(client, project):
    report = await decide_and_wait(client, await project.run(client, project.build_apply_nodes()), "deny")

    assert (report.status, report.failure.code) == ("failed", "DENIED")
    assert report.nodes["land"].status == "skipped"
    assert project.read("a.txt") == "one\n"


async def test_failed_check_requests_no_approval(client, project):
    test = project.build_command("test", "echo broken >&2; exit 4", needs=["edit"])
    report = await project.run(client, project.build_apply_nodes(test=test))

    assert (report.status, report.failure.code, report.waiting) == ("failed", "EXIT", ())
    assert report.nodes["test"].result == {"exit_code": 4, "stdout": "", "stderr": "broken\n"}
    assert [file.path for file in (await client.change(report.run)).files] == ["a.txt"]


async def test_snapshot_includes_uncommitted_and_excludes_ignored_files(client, project):
    project.write({"a.txt": "dirty\n", "untracked": "new\n", ".gitignore": "secret\n", "secret": "x"})
    report = await project.run(client, {"read": {"run": "cat a.txt untracked; ls"}})

    assert report.nodes["read"].result["stdout"].split() == ["dirty", "new", "a.txt", "b.txt", "untracked"]


async def test_checkout_excludes_files_created_by_previous_check(client, project):
    project.write({".gitignore": "*.cache\n"})
    nodes = {
        "first": {"run": "echo x > output.cache; echo x > output.txt"},
        "second": {"needs": ["first"], "run": ["ls"]},
    }
    report = await project.run(client, nodes)

    assert report.nodes["second"].result["stdout"].split() == ["a.txt", "b.txt"]


@pytest.mark.parametrize(
    ("keys", "expected_path"),
    [
        ({}, "a.txt"),
        ({"access": "write", "writes": ["b.*"]}, "a.txt"),
        ({"access": "write", "max_files": 0}, ""),
    ],
)
async def test_edit_outside_node_access_fails_successful_attempt(client, project, keys, expected_path):
    report = await project.run(
        client, {"edit": project.build_agent("edit", {"write": {"a.txt": "x"}, "text": "Ok."}, **keys)}
    )

    [attempt] = report.nodes["edit"].attempts
    assert (attempt.failure.code, attempt.result) == ("WORKSPACE_VIOLATION", None)
    assert expected_path in attempt.failure.message
    assert attempt.parts[0]["text"] == "Ok."


async def test_attempt_cannot_access_workspace_state_directory_or_server(client, harness, project):
    server_directory = control.get_server_directory(StateDirectory(harness.state_path))
    codec_port = urlsplit(harness.up()["codec"]).port
    ports = server.read_server_record(server_directory).list_ports() | {8377, codec_port}
    project.write({".gitignore": "*.log\n", "private.log": ""})
    probe = f"""
import socket
probes = [lambda: open({str(project.path / "private.log")!r})]
probes += [lambda: open({str(server_directory / "key")!r})]
probes += [lambda port=port: socket.create_connection(("127.0.0.1", port)) for port in {sorted(ports)}]
for probe in probes:
    try:
        probe()
        print("reached")
    except (PermissionError, FileNotFoundError):
        print("denied")
"""
    report = await project.run(client, {"probe": {"run": [os.path.realpath(sys.executable), "-c", probe]}})

    if not report.nodes["probe"].attempts[0].confined:
        pytest.skip("the sandbox is unavailable on this machine")
    assert len(ports) >= 7
    assert report.nodes["probe"].result["stdout"].split() == ["denied"] * (2 + len(ports))


async def test_agent_result_is_written_unmodified_and_unevaluated(client, project):
    answer = "'\" `touch marker` $(touch marker) {{ 7*7 }} é\r\n" * 4600
    assert len(answer) > 200_000
    save_node = {"needs": ["ask"], "access": "write", "env": {"ANSWER": "{{ nodes.ask.result }}"}}
    nodes = project.build_apply_nodes(
        edit={**save_node, "run": 'printf %s "$ANSWER" > answer.txt'},
        ask=project.build_agent("ask", {"text": answer}),
    )

    report = await decide_and_wait(client, await project.run(client, nodes))

    assert report.nodes["ask"].result == answer
    assert (project.path / "answer.txt").read_bytes() == answer.encode()
    assert [target["path"] for target in report.nodes["land"].result] == ["answer.txt"]


async def test_twelve_attempts_run_concurrently_despite_stale_git_locks(client, project):
    locks = [project.path / ".git" / name for name in ("index.lock", "config.lock")]
    for lock in locks:
        lock.touch()
    barrier_script = (
        f"until [ $(wc -l < {project.outside}/each) -ge 12 ]; do sleep 0.05; done; git status --short"
    )
    node = project.build_command("each", barrier_script, for_each=list(range(12)), timeout=60)

    report = await project.run(client, {"each": node})

    assert [result["exit_code"] for result in report.nodes["each"].result] == [0] * 12
    assert all(lock.exists() for lock in locks)
    assert project.git("branch", "--all").split() == ["*", "main"]
    assert not (project.path / ".git/worktrees").exists()


async def test_setup_output_and_shared_directories_are_readable_and_excluded_from_change(client, project):
    project.write({".gitignore": "deps/\ndata/\n", "data/big": "shared\n"})
    edit = {"run": "cat deps/generated data/big > a.txt; touch data/new", "access": "write"}

    report = await project.run(
        client,
        project.build_apply_nodes(edit=edit),
        setup="mkdir -p deps && echo generated > deps/generated",
        share=["data"],
    )

    assert [file.path for file in report.waiting[0].files] == ["a.txt"]
    await decide_and_wait(client, report)
    assert project.read("a.txt") == "generated\nshared\n"
    assert os.listdir(project.path / "data") == ["big"]


async def test_setup_failure_message_names_setup(client, project):
    report = await project.run(
        client, {"test": project.build_command("test")}, setup="echo no compiler; exit 1"
    )

    assert report.failure.code == "EXIT" and "setup" in report.failure.message
    assert project.list_launches("test") == []


async def test_duplicate_run_id_is_rejected(client, project):
    graph = {"nodes": {"one": {"value": 1}}}
    run = await client.start(graph, workspace=project.path)
    await client.wait(run)

    with pytest.raises(SealrunError, match="is taken"):
        await client.start(graph, workspace=project.path, run=run)


async def test_missing_engine_fails_run_before_any_model_call(client, project):
    missing_engine_node = {
        "agent": {"engine": "codex", "executable": "/nowhere/codex", "prompt": "x"},
        "needs": ["first"],
    }
    report = await project.run(
        client, {"first": project.build_agent("first", {"text": "Hi."}), "second": missing_engine_node}
    )

    assert report.failure.code == "MISSING_CLI"
    assert "second" in report.failure.message and "install" in report.failure.message
    assert project.list_launches("first") == []
