"""Lane fallback, disabled lanes, retries and quota resets."""

import pytest

from support.projects import decide_and_wait

SUCCESS_STEP = {"text": "Fine."}


async def test_fallback_starts_from_clean_checkout_and_later_nodes_skip_disabled_lane(client, project):
    fallback_lane = project.build_lane(
        "fallback", {"write": {"b.txt": "from fallback\n"}, "text": "Done."}, engine="codex"
    )
    partial_write_step = {"write": {"a.txt": "half"}, "fail": "QUOTA", "resets_in": 3600}
    edit = project.build_agent("first", partial_write_step, fallback=fallback_lane, access="write")
    report = await project.run(client, project.build_apply_nodes(edit=edit, test={**edit, "needs": "edit"}))

    [attempt], [later_attempt] = report.nodes["edit"].attempts, report.nodes["test"].attempts
    assert (attempt.requested.adapter, attempt.effective.adapter) == ("claude", "codex")
    calls = [(call.requested.model, call.failure and call.failure.code) for call in attempt.calls]
    assert calls == [("first", "QUOTA"), ("fallback", None)]
    assert [lane.model for lane in attempt.unavailable] == ["first"]
    assert [lane.model for lane in later_attempt.unavailable] == ["first"]
    assert (len(project.list_launches("first")), len(project.list_launches("fallback"))) == (1, 2)
    await decide_and_wait(client, report)
    assert (project.read("a.txt"), project.read("b.txt")) == ("one\n", "from fallback\n")


@pytest.mark.parametrize("code", ["RATE_LIMIT", "TRANSIENT"])
async def test_transient_failure_neither_falls_back_nor_disables_lane(client, project, code):
    node = project.build_agent(
        "first", {"fail": code}, fallback=project.build_lane("fallback", SUCCESS_STEP), allow_failure=True
    )
    report = await project.run(client, {"one": node, "two": {**node, "needs": "one"}})

    assert report.nodes["two"].failure.code == code
    assert (len(project.list_launches("first")), project.list_launches("fallback")) == (2, [])


@pytest.mark.parametrize(
    ("code", "expected_launch_count"), [("AUTH", 0), ("BILLING", 1), ("MODEL_UNAVAILABLE", 1), ("QUOTA", 1)]
)
async def test_auth_failure_disables_engine_and_other_failures_disable_one_model(
    client, project, code, expected_launch_count
):
    node = project.build_agent("first", {"fail": code}, fallback=project.build_lane("sibling", SUCCESS_STEP))
    report = await project.run(client, {"one": node})

    assert len(project.list_launches("sibling")) == expected_launch_count
    assert (report.failure and report.failure.code) == (None if expected_launch_count else code)


async def test_disabled_lane_is_not_spawned_again_except_in_other_runs(client, project):
    node = project.build_agent("only", {"fail": "BILLING"}, allow_failure=True)
    report = await project.run(client, {"one": node, "two": {**node, "needs": "one"}})

    assert (report.nodes["two"].failure.code, len(project.list_launches("only"))) == ("BILLING", 1)
    await project.run(client, {"one": node})
    assert len(project.list_launches("only")) == 2


async def test_missing_executable_falls_back(client, project):
    node = project.build_agent(
        "missing", SUCCESS_STEP, fallback=project.build_lane("fallback", SUCCESS_STEP, engine="codex")
    )
    node["agent"]["executable"] = "/nowhere/claude"
    report = await project.run(client, {"one": node})

    assert report.nodes["one"].result == "Fine."
    assert report.nodes["one"].attempts[0].calls[0].failure.code == "MISSING_CLI"
    assert report.usage.calls == 1


async def test_fallback_gets_only_remaining_timeout(client, project):
    fallback_lane = project.build_lane("fallback", {"sleep": 2.5, **SUCCESS_STEP}, engine="codex")
    node = project.build_agent(
        "first", {"sleep": 2, "fail": "AUTH"}, fallback=fallback_lane, timeout=4, grace=0.2
    )
    report = await project.run(client, {"one": node})

    assert report.failure.code == "TIMEOUT"


async def test_declared_retries_back_off_and_stop_at_max(client, project):
    node = project.build_agent("busy", {"fail": "RATE_LIMIT"}, retry={"max": 2, "backoff": 0.2})
    report = await project.run(client, {"one": node})

    first, second, third = report.nodes["one"].attempts
    assert (report.failure.code, len(project.list_launches("busy"))) == ("RATE_LIMIT", 3)
    assert (second.started - first.started).total_seconds() >= 0.2
    assert (third.started - second.started).total_seconds() >= 0.4


async def test_quota_failure_sleeps_until_reset_and_reports_wake_time(client, project):
    node = project.build_agent("limited", {"fail": "QUOTA", "resets_in": 4})
    run = await project.start(client, {"one": node})
    async for progress in client.follow(run):
        if (node_progress := progress.nodes.get("one")) and node_progress.sleeping_until:
            break

    assert "sleeping until" in node_progress.note
    project.build_agent("limited", SUCCESS_STEP)
    first, second = (await client.wait(run)).nodes["one"].attempts
    assert (first.failure.code, second.result) == ("QUOTA", "Fine.")
    assert second.started >= node_progress.sleeping_until


async def test_quota_reset_beyond_quota_wait_fails_node(client, project):
    node = project.build_agent("limited", {"fail": "QUOTA", "resets_in": 7200})
    report = await project.run(client, {"one": node}, quota_wait="1h")

    assert (report.failure.code, len(project.list_launches("limited"))) == ("QUOTA", 1)


async def test_total_with_unknown_usage_is_marked_partial(client, project):
    agent_with_usage = project.build_agent(
        "known", {**SUCCESS_STEP, "usage": {"input_tokens": 7, "output_tokens": 3}}
    )
    agent_without_usage = project.build_agent("no_usage", {**SUCCESS_STEP, "usage": False})
    report = await project.run(client, {"known": agent_with_usage, "no_usage": agent_without_usage})

    assert (report.usage.input_tokens, report.usage.output_tokens, report.usage.partial) == (7, 3, True)
    assert report.nodes["no_usage"].attempts[0].usage.kind == "unknown"
