"""Scenarios that together use every graph feature. `record.py` records their histories."""

from support.cli_harness import wait_until
from support.projects import decide_and_wait


async def wait_for_final_report(client, run):
    async for _ in client.follow(run, past_waits=True):
        pass
    return await client.report(run)


async def run_main_job(client, project, harness):
    feedback_response = {"if_prompt_has": "came back", "shell": "echo more >> a.txt"}
    nodes = project.build_apply_nodes(
        edit=project.build_agent("edit", feedback_response, {"write": {"a.txt": "first\n"}}, access="write"),
        test={"needs": "edit", "run": "grep -q more a.txt", "send_back": {"to": "edit", "max": 2}},
        ok={
            "needs": "test",
            "approve": {"quorum": 2, "expires": "1d"},
            "send_back": {"to": "edit", "max": 1},
        },
    )
    report = await decide_and_wait(
        client, await project.run(client, nodes, sources=["b.txt"]), "deny", note="Once more."
    )
    await client.temporal.get_workflow_handle(report.run).signal("decide", "nonsense")
    return await decide_and_wait(client, await decide_and_wait(client, report, actor="first"), actor="second")


async def run_language(client, project, harness):
    nodes = {
        "many": {"for_each": "{{ range(120) | list }}", "value": "{{ item + 1 }}"},
        "large": {"value": "{{ 'x' * 20000 }}"},
        "size": {"needs": "large", "value": "{{ nodes.large.result | length }}", "require": "result > 1"},
        "sum": {"call": "add", "inputs": {"a": 1, "b": 2}},
        "files": {"for_each": ["x", "y"], "run": ["touch", "{{ item }}"], "access": "write"},
        "fails": {"run": ["false"], "allow_failure": True},
        "never": {"needs": "fails", "when": "nodes.fails.status == 'completed'", "value": 0},
        "best": {"needs": ["files", "fails"], "pick": "'files'", "when": "change.count == 2", "value": 1},
        "which": {"needs": ["many", "size", "sum", "best"], "ask": {"question": "Which?"}},
        "ok": {"needs": "which", "approve": {"when": "change.count < 5"}},
        "land": {"needs": "ok", "apply": {"branch": "{{ nodes.which.result }}"}},
    }
    return await decide_and_wait(client, await project.run(client, nodes), answer="chosen")


async def run_lanes(client, project, harness):
    fallback_lane = project.build_lane("spare", {}, engine="codex")
    quota_failure = {"fail": "QUOTA", "resets_in": 2}
    nodes = {
        "busy": project.build_agent(
            "busy", {"fail": "RATE_LIMIT"}, retry={"max": 1, "backoff": 0.1}, allow_failure=True
        ),
        "falls": project.build_agent(
            "first", {"fail": "BILLING"}, fallback=fallback_lane, allowance={"tokens": 10}
        ),
        "sleeps": project.build_agent("limited", quota_failure, needs="falls", allow_failure=True),
        "lapses": {"approve": {"expires": 0.1}, "allow_failure": True},
    }
    run = await project.start(client, nodes, budget={"tokens": 1000, "time": "1h"}, quota_wait=3)
    return await wait_for_final_report(client, run)


async def run_children(client, project, harness):
    child = {"nodes": {"work": project.build_agent("work", {}), "ok": {"needs": "work", "approve": {}}}}
    run = await project.start(client, {"each": {"for_each": [1, 2], "graph": child}}, budget={"tokens": 1000})
    async for progress in client.follow(run, past_waits=True):
        if len(progress.waiting) == 2:
            break
    decision = {"digest": progress.waiting[0], "decision": "approve"}
    await client.temporal.get_workflow_handle(run).signal("decide", decision)
    async for progress in client.follow(run, past_waits=True):
        if progress.nodes.get("each") and progress.nodes["each"].items == (1, 2):
            break
    return await client.cancel(run)


async def run_rebased(client, project, harness):
    report = await project.run(client, project.build_apply_nodes(), sources=["b.txt"])
    project.write({"b.txt": "changed\n"})
    await decide_and_wait(client, report)
    await client.rebase(report.run)
    return await decide_and_wait(client, await client.wait(report.run))


async def run_continued(client, project, harness):
    loop = {
        "call": "add",
        "inputs": {"a": 1, "b": 1},
        "require": "false",
        "send_back": {"to": "loop", "max": 105},
    }
    return await project.run(client, {"loop": loop})


async def run_interrupted(client, project, harness):
    rule = {"match": {"node": "guarded"}, "then": "wait", "reason": "It is guarded."}
    harness.configure(heartbeat_timeout=2, rules=[rule], notify=[{"command": ["true"]}])
    hangs_once = project.build_command(
        "guarded", f"[ $(wc -l < {project.outside}/guarded) = 2 ] || sleep 600"
    )
    report = await project.run(client, {"guarded": hangs_once})
    await client.decide(report.run, report.waiting[0].digest, "approve")
    wait_until(lambda: project.list_launches("guarded"))
    harness.kill_worker()
    harness.up()
    return await decide_and_wait(client, await client.wait(report.run))


async def run_baseline(client, project, harness):
    check = {"run": "exit 1", "baseline": True, "concurrency_group": "database"}
    task = {"needs": "baseline", "graph": {"nodes": project.build_apply_nodes()}}
    report = await project.run(client, {"baseline": check, "task": task})
    await client.decide(report.run, report.waiting[0].digest, "approve")
    return await wait_for_final_report(client, report.run)


async def run_overdue_baseline(client, project, harness):
    edit = project.build_writer("edit", {"a.txt": "fixed\n"}, needs="baseline")
    nodes = {"baseline": {"run": "sleep 600", "baseline": True}, **project.build_apply_nodes(edit=edit)}
    return await decide_and_wait(client, await project.run(client, nodes))


SCENARIOS = {
    run_main_job: "completed",
    run_language: "completed",
    run_lanes: "completed",
    run_children: "cancelled",
    run_rebased: "completed",
    run_continued: "failed",
    run_interrupted: "completed",
    run_baseline: "completed",
    run_overdue_baseline: "completed",
}
