"""Delivery of notifications to webhooks and commands."""

import hashlib
import hmac
import json
import re
import socketserver
import sys
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import psutil
import pytest

from sealrun.activities import notifications
from sealrun.adapters.config import ConfigFile
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.run.activity_messages import NotificationEvent
from support.async_wait import wait_until_async
from support.cli_harness import CliHarness, wait_until
from support.projects import decide_and_wait

OK_RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
BUSY_RESPONSE = b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n"
SECRET = "signing-secret"
NOTIFICATION = NotificationEvent(id="n1", event="completed", run="r1", name="fix")
DOCS_PAGE = Path(__file__).parents[2] / "docs" / "unattended.md"


class WebhookServer(socketserver.ThreadingTCPServer):
    """A webhook server. `replies` maps a path to raw response bytes, or to a function that writes them."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), WebhookHandler)
        self.requests, self.replies, self.shutdown_event = [], {}, threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown_event.set()
        self.shutdown()
        self.server_close()

    def build_endpoint(self, path, **endpoint_options):
        return {
            "webhook": f"http://127.0.0.1:{self.server_address[1]}{path}",
            "secret": SECRET,
            **endpoint_options,
        }

    def find_requests(self, path, *substrings):
        return [
            (headers, body)
            for request_path, headers, body in self.requests
            if request_path == path and all(substring.encode() in body for substring in substrings)
        ]

    def write_endless_response(self, stream):
        stream.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
        while not self.shutdown_event.wait(0.05):
            stream.write(b".")


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.replies.get(self.path, OK_RESPONSE)
        self.server.requests.append((self.path, self.headers, body))
        if callable(reply):
            reply(self.wfile)
        else:
            self.wfile.write(reply)

    do_GET = do_POST


@pytest.fixture(scope="module")
def receiver():
    with WebhookServer() as server:
        yield server


@pytest.fixture(scope="module")
def notification_harness(tmp_path_factory, receiver):
    """A harness whose endpoints include one that always hangs and one that always returns HTTP 503."""
    directory = tmp_path_factory.mktemp("notifications")
    receiver.replies |= {"/hanging": receiver.write_endless_response, "/broken": BUSY_RESPONSE}
    script = f'printf "%s %s %s\\n" "$SEALRUN_EVENT" "$SEALRUN_RUN" "$(cat)" >> {directory}/events.log'
    endpoints = [
        *map(receiver.build_endpoint, ("/hanging", "/broken", "/json", "/flaky")),
        receiver.build_endpoint("/slack", format="slack", secret=None),
        receiver.build_endpoint("/failures", events="failed"),
        {"command": ["sh", "-c", script]},
    ]
    with CliHarness(directory) as harness:
        harness.configure(notify=endpoints, review_url="https://review.example.invalid/")
        harness.up()
        yield harness
        receiver.shutdown_event.set()


def wait_for_notification(receiver, run, event):
    [(headers, body), *_] = wait_until(
        lambda: receiver.find_requests("/json", f'"run":"{run}"', f'"event":"{event}"')
    )
    return headers, body, json.loads(body)


async def test_wait_and_completion_notify_without_file_contents_despite_failing_endpoints(
    notification_harness, receiver, project
):
    client = await notification_harness.connect()
    waiting_report = await project.run(
        client, project.build_apply_nodes({"a.txt": "private words\n"}), name="a <b> & c"
    )
    run, link = waiting_report.run, f"https://review.example.invalid/runs/{waiting_report.run}"
    headers, body, message = wait_for_notification(receiver, run, "waiting")

    assert message["digest"] == waiting_report.waiting[0].digest
    assert (message["node"], message["link"]) == ("ok", link)
    signature = hmac.new(SECRET.encode(), headers["Sealrun-Timestamp"].encode() + b"." + body, hashlib.sha256)
    assert headers["Sealrun-Signature"] == "sha256=" + signature.hexdigest()
    [(_, slack)] = wait_until(lambda: receiver.find_requests("/slack", run, "waits"))
    assert json.loads(slack) == {
        "text": f"Run {run} (a &lt;b&gt; &amp; c) waits at ok: approval. <{link}|Open>"
    }

    assert (await decide_and_wait(client, waiting_report)).status == "completed"
    assert wait_for_notification(receiver, run, "completed")[2]["id"] != message["id"]
    event_log = notification_harness.state_path.parent / "events.log"
    wait_until(lambda: event_log.exists() and f"completed {run} " in event_log.read_text())
    assert f"waiting {run} {body.decode()}\n" in event_log.read_text()
    assert not receiver.find_requests("/failures", run)
    assert not any(b"private" in body or b"a.txt" in body for _, _, body in receiver.requests)

    async def has_pending_deliveries():
        query = "WorkflowType = 'Notification' AND ExecutionStatus = 'Running'"
        return (await client.temporal.count_workflows(query)).count >= 2

    await wait_until_async(has_pending_deliveries)


async def test_failure_notification_contains_only_failure_code(notification_harness, receiver, project):
    report = await project.run(
        await notification_harness.connect(), {"job": {"run": "echo private output; exit 1"}}
    )
    _, body, message = wait_for_notification(receiver, report.run, "failed")

    assert message["code"] == "EXIT" and b"private" not in body
    wait_until(lambda: receiver.find_requests("/failures", report.run))


async def test_child_wait_notifies_once_and_cancel_notifies_only_for_parent(
    notification_harness, receiver, project
):
    client = await notification_harness.connect()
    waiting_report = await project.run(client, {"inner": {"graph": {"nodes": project.build_apply_nodes()}}})
    child = waiting_report.waiting[0].run
    assert wait_for_notification(receiver, child, "waiting")[2]["digest"] == waiting_report.waiting[0].digest

    await client.cancel(waiting_report.run)
    wait_for_notification(receiver, waiting_report.run, "cancelled")
    assert len(receiver.find_requests("/json", waiting_report.run)) == 2


async def test_documented_signature_check_accepts_valid_and_rejects_altered_notification(
    notification_harness, receiver, project
):
    report = await project.run(await notification_harness.connect(), {"one": {"value": 1}})
    headers, body, _ = wait_for_notification(receiver, report.run, "completed")
    exec(re.search(r"```python\n(import hmac.*?)```", DOCS_PAGE.read_text(), re.DOTALL)[1], namespace := {})

    assert namespace["is_genuine"](SECRET, headers, body)
    assert not namespace["is_genuine"](SECRET, headers, body.replace(b"completed", b"failed"))
    assert not namespace["is_genuine"]("another", headers, body)
    assert not namespace["is_genuine"](SECRET, {}, body)


@pytest.mark.slow
@pytest.mark.parametrize("kill_worker", [False, True])
async def test_notification_is_retried_after_restart(notification_harness, receiver, project, kill_worker):
    receiver.replies["/flaky"] = BUSY_RESPONSE
    report = await project.run(await notification_harness.connect(), {"one": {"value": 1}})
    wait_until(lambda: len(receiver.find_requests("/flaky", report.run)) >= 2)
    if kill_worker:
        notification_harness.kill_worker()
    else:
        notification_harness.run_cli("down")
    rejected_count = len(receiver.find_requests("/flaky", report.run))
    del receiver.replies["/flaky"]
    notification_harness.up()

    wait_until(lambda: len(receiver.find_requests("/flaky", report.run)) > rejected_count, 90)
    assert len({body for _, body in receiver.find_requests("/flaky", report.run)}) == 1
    assert len(receiver.find_requests("/json", report.run)) == 1


def write_notify_config(directory, *endpoints):
    (directory / "config.yaml").write_text(json.dumps({"notify": endpoints}))
    return ConfigFile(StateDirectory(directory))


async def get_delivery_error(directory, endpoint):
    config = write_notify_config(directory, endpoint)
    [key] = notifications.list_endpoint_keys(config, NOTIFICATION)
    with pytest.raises(SealrunError) as raised:
        await notifications.deliver_notification(config, key, NOTIFICATION)
    assert raised.value.code == "TRANSIENT" and "token" not in raised.value.message
    return raised.value.message


@pytest.mark.parametrize(
    ("reply", "expected_message"),
    [
        *((b"HTTP/1.1 %d Moved\r\nLocation: /moved\r\n\r\n" % code, "redirects") for code in (301, 302, 307)),
        (b"HTTP/1.1 404 token\r\n\r\n", "HTTP 404"),
        (b"token\r\n", "not HTTP"),
        (b"", "failed"),
        (b"HTTP/1.1 200 OK\r\n" + b"A: b\r\n" * 200, "not HTTP"),
    ],
)
async def test_unexpected_response_fails_delivery(tmp_path, receiver, reply, expected_message):
    receiver.replies["/token"] = reply
    assert expected_message in await get_delivery_error(tmp_path, receiver.build_endpoint("/token"))
    assert not receiver.find_requests("/moved")


async def test_malformed_url_is_omitted_from_error(tmp_path, receiver):
    assert "malformed" in await get_delivery_error(tmp_path, receiver.build_endpoint("/token with spaces"))


async def test_slow_endpoint_times_out_and_uses_bounded_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(notifications, "DELIVERY_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(notifications, "MAX_CONCURRENT_DELIVERIES", 1)
    with WebhookServer() as slow_server:
        slow_server.replies["/slow"] = slow_server.write_endless_response
        assert "no answer" in await get_delivery_error(tmp_path, slow_server.build_endpoint("/slow"))
        assert "in progress" in await get_delivery_error(tmp_path, slow_server.build_endpoint("/slow"))


async def test_failing_or_hanging_command_fails_delivery(tmp_path, monkeypatch):
    failing_endpoint = {"command": [sys.executable, "-c", "exit(4)", "token"]}
    assert "exit code 4" in await get_delivery_error(tmp_path, failing_endpoint)
    assert "No such file" in await get_delivery_error(tmp_path, {"command": [str(tmp_path / "absent")]})
    monkeypatch.setattr(notifications, "DELIVERY_TIMEOUT_SECONDS", 1)
    hanging_endpoint = {"command": ["sh", "-c", f"sleep 99 & echo $! > {tmp_path}/pid; wait"]}
    assert "no answer" in await get_delivery_error(tmp_path, hanging_endpoint)
    pid = int((tmp_path / "pid").read_text())
    wait_until(
        lambda: (
            not any(p.pid == pid and p.info["status"] != "zombie" for p in psutil.process_iter(["status"]))
        )
    )


async def test_retry_finds_endpoint_in_edited_config(tmp_path, receiver):
    endpoint, other_endpoint = receiver.build_endpoint("/original"), receiver.build_endpoint("/other")
    [key] = notifications.list_endpoint_keys(write_notify_config(tmp_path, endpoint), NOTIFICATION)
    invalid_config = write_notify_config(tmp_path, {"webhok": "x"})
    with pytest.raises(SealrunError) as raised:
        await notifications.deliver_notification(invalid_config, key, NOTIFICATION)
    edited_config = write_notify_config(tmp_path, other_endpoint, endpoint)
    await notifications.deliver_notification(edited_config, key, NOTIFICATION)

    assert raised.value.code == "TRANSIENT"
    assert (len(receiver.find_requests("/original")), len(receiver.find_requests("/other"))) == (1, 0)
