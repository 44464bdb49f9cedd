"""A run's messages as a newer version might write them, and a workflow that serves them."""

import contextlib
import uuid

from temporalio import workflow
from temporalio.exceptions import ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from sealrun.contracts.digests import digest_json
from sealrun.contracts.wire import MEMO_KEY, WORKFLOW_TYPE

UNKNOWN_FIELDS = {"added_later": {"values": [1, None, "two"]}}
WAIT_DIGEST, APPROVAL_DIGEST, ATTEMPT_ID = map(digest_json, ("wait", "approval", "attempt"))
NEWER_SUBJECT = {"format": 2}
WAIT_MESSAGE = "Allow a connection to the package registry?"
TIMESTAMP = "2027-01-01T00:00:00Z"


def add_unknown_key(**fields):
    return fields | UNKNOWN_FIELDS


def build_newer_report(run, status):
    """Return a report that has an unknown key in every model, and an unknown value for every `Literal`."""
    failure, identity = (
        add_unknown_key(code="EGRESS_DENIED", message="host not allowed"),
        add_unknown_key(adapter="claude"),
    )
    usage = add_unknown_key(kind="reported", input_tokens=7, output_tokens=3)
    attempt = add_unknown_key(
        id=ATTEMPT_ID,
        status="preempted",
        started=TIMESTAMP,
        failure=failure,
        transport_failure=failure,
        usage=add_unknown_key(kind="estimated", credits=2),
        requested=identity,
        effective=identity,
        unavailable=[identity],
        calls=[add_unknown_key(requested=identity, effective=identity, usage=usage, failure=failure)],
    )
    decision = add_unknown_key(
        digest=APPROVAL_DIGEST, decision="abstain", route="forge", actor="ada", at=TIMESTAMP
    )
    file = add_unknown_key(path="a.txt", before=None, after=None, before_mode=None, after_mode=None)
    wait = add_unknown_key(
        run=run, node="fetch", kind="egress", digest=WAIT_DIGEST, message=WAIT_MESSAGE, since=TIMESTAMP
    )
    waits_by_status = {
        "paused": [wait, wait | {"digest": digest_json("files"), "files": [file]}],
        "waiting": [wait | {"kind": "approval", "digest": digest_json(NEWER_SUBJECT)}],
    }
    return add_unknown_key(
        run=run,
        name="newer",
        status=status,
        failure=failure if status == "failed" else None,
        rejected=[add_unknown_key(reason="too late", at=TIMESTAMP)],
        waiting=waits_by_status.get(status, []),
        nodes={
            "fetch": add_unknown_key(kind="agent", status="throttled", failure=failure, attempts=[attempt]),
            "vote": add_unknown_key(
                kind="poll",
                status="completed",
                needs=["fetch"],
                approval=add_unknown_key(digest=APPROVAL_DIGEST, decisions=[decision]),
                earlier_decisions=[decision],
            ),
            "publish": add_unknown_key(
                kind="pull_request",
                status="completed",
                written=add_unknown_key(digest=APPROVAL_DIGEST),
                result={"number": 7},
            ),
        },
        usage=add_unknown_key(calls=1, input_tokens=7, output_tokens=3),
        budget=add_unknown_key(limit=add_unknown_key(tokens=100)),
        tree=add_unknown_key(snapshot=digest_json("snapshot")),
    )


@workflow.defn(name=WORKFLOW_TYPE)
class NewerWorkflow:
    """Stays open if the report has waits, fails if it has a failure, and otherwise returns it."""

    @workflow.init
    def __init__(self, report):
        self.report, self.decisions = report, []

    @workflow.run
    async def run(self, report):
        waits = [[wait["node"], wait["kind"], wait["since"]] for wait in report["waiting"]]
        workflow.upsert_memo(
            {MEMO_KEY: add_unknown_key(name=report["name"], waits=len(waits), waiting=waits)}
        )
        await workflow.wait_condition(lambda: not waits)
        if report["failure"]:
            raise ApplicationError("failed", report, type=report["failure"]["code"], non_retryable=True)
        return report

    @workflow.query(name="status")
    def get_status(self):
        return self.report

    @workflow.query(name="progress")
    def get_progress(self, since_version):
        digests = [wait["digest"] for wait in self.report["waiting"]]
        return add_unknown_key(
            version=1, status=self.report["status"], waiting=digests, nodes=self.report["nodes"]
        )

    @workflow.query(name="decisions")
    def get_decisions(self):
        return self.decisions

    @workflow.update(name="decide")
    def record_decision(self, decision):
        self.decisions.append(decision)
        return {"outcome": None}


@contextlib.asynccontextmanager
async def start_newer_runs(client, *statuses):
    """Yield `{status: run id}`, with one `NewerWorkflow` run for each of `statuses`."""
    queue = f"newer-{uuid.uuid4().hex[:8]}"
    runs = {status: f"{queue}-{status}" for status in statuses}
    async with Worker(
        client.temporal,
        task_queue=queue,
        workflows=[NewerWorkflow],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        for status, run in runs.items():
            await client.temporal.start_workflow(
                WORKFLOW_TYPE, build_newer_report(run, status), id=run, task_queue=queue
            )
        yield runs


def assert_contains(actual, expected):
    """Assert that the JSON `actual` has every key and value of `expected`. It may also have defaults."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected
