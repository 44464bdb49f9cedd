"""Token, dollar and time budgets, shared by a run and its children."""


def build_step_with_usage(tokens, **usage):
    return {"text": "Fine.", "usage": {"input_tokens": tokens - 10, "output_tokens": 10, **usage}}


def build_node_chain(*nodes):
    return {f"n{i}": {**node, **({"needs": f"n{i - 1}"} if i else {})} for i, node in enumerate(nodes)}


async def test_exhausted_budget_blocks_engines_but_not_checks(client, project):
    agent = project.build_agent("agent", build_step_with_usage(60))
    report = await project.run(
        client, build_node_chain(agent, agent, project.build_command("check"), agent), budget={"tokens": 100}
    )

    assert report.failure.code == "BUDGET"
    assert (len(project.list_launches("agent")), len(project.list_launches("check"))) == (2, 1)
    assert (report.budget.spent, report.budget.reserved) == (120, 0)


async def test_allowance_is_reserved_per_lane_and_unused_tokens_are_released(client, project):
    fallback_lane = project.build_lane("fallback", build_step_with_usage(20), engine="codex")
    agent = project.build_agent(
        "agent", build_step_with_usage(20), fallback=fallback_lane, allowance={"tokens": 40}
    )
    report = await project.run(client, build_node_chain(agent, agent, agent), budget={"tokens": 100})

    assert [node.status for node in report.nodes.values()] == ["completed", "completed", "failed"]
    assert (report.budget.spent, report.budget.reserved) == (40, 0)


async def test_observed_allowance_overrun_is_charged_without_failing(client, project):
    agent = project.build_agent("agent", build_step_with_usage(90), allowance={"tokens": 20})
    report = await project.run(client, build_node_chain(agent), budget={"tokens": 50})

    assert (report.status, report.budget.spent) == ("completed", 90)


async def test_unenforceable_hard_allowance_fails_before_spawn(client, project):
    agent = project.build_agent(
        "agent", build_step_with_usage(20), engine="codex", allowance={"tokens": 50, "mode": "hard"}
    )
    report = await project.run(client, build_node_chain(agent))

    assert (report.failure.code, project.list_launches("agent")) == ("BUDGET", [])


async def test_unknown_usage_exhausts_budget_but_auth_failure_does_not(client, project):
    auth_failing_agent = project.build_agent(
        "unauthenticated",
        {"fail": "AUTH"},
        fallback=project.build_lane("fallback", build_step_with_usage(20), engine="codex"),
    )
    agent_without_usage = project.build_agent("no_usage", {"text": "Fine.", "usage": False}, engine="codex")
    report = await project.run(
        client,
        build_node_chain(auth_failing_agent, agent_without_usage, agent_without_usage),
        budget={"tokens": 1000},
    )

    assert [node.status for node in report.nodes.values()] == ["completed", "completed", "failed"]
    assert (report.failure.code, report.budget.unknown_usage_calls) == ("BUDGET", 1)


async def test_run_fails_when_dollar_budget_is_exhausted(client, project):
    agent = project.build_agent("agent", build_step_with_usage(20, cost_usd=0.6))
    report = await project.run(client, build_node_chain(agent, agent, agent), budget={"dollars": 1})

    assert (report.failure.code, report.budget.dollars) == ("BUDGET", 1.2)


async def test_time_budget_stops_running_attempt(client, project):
    report = await project.run(client, build_node_chain({"run": ["sleep", "60"]}), budget={"time": 0.3})

    assert report.failure.code == "BUDGET"


async def test_child_runs_share_parent_budget(client, project):
    child = {
        "nodes": {"work": project.build_agent("agent", build_step_with_usage(60))},
        "budget": {"tokens": 1000},
    }
    nodes = {"each": {"for_each": [1, 2, 3, 4], "graph": child}}
    report = await project.run(client, nodes, budget={"tokens": 100}, parallel=1)

    assert [result["status"] for result in report.nodes["each"].result] == ["completed"] * 2 + ["failed"] * 2
    assert (report.failure.code, report.budget.spent, report.usage.input_tokens) == ("BUDGET", 120, 100)


async def test_retry_preserves_spent_tokens_and_accepts_larger_budget(client, project):
    agent = project.build_agent("agent", build_step_with_usage(60))
    report = await project.run(client, build_node_chain(agent, agent), budget={"tokens": 50})
    await client.retry(report.run)
    assert (await client.wait(report.run)).failure.code == "BUDGET"

    await client.retry(report.run, graph={"nodes": build_node_chain(agent, agent), "budget": {"tokens": 500}})
    report = await client.wait(report.run)

    assert (report.status, report.budget.spent, len(project.list_launches("agent"))) == ("completed", 120, 2)
