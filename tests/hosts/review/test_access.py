"""Authentication, origin checks and settings of the review server."""

import base64
import stat

import pytest

from sealrun.hosts.embedded.server import reserve_ports
from sealrun.hosts.temporal.encryption import generate_key
from support.browser import ReviewServer, extract_text
from support.cluster import Cluster

TOKEN = "0123456789abcdef" * 2
PUBLIC_URL = "https://review.example.com"
READ_PATHS = (
    "summary",
    "inbox",
    "runs",
    "run",
    "log",
    "review",
    "review/status",
    "review/tree",
    "review/file",
)


def build_approval(report):
    return {"run": report.run, "digest": report.waiting[0].digest, "choice": "approve"}


def fetch_cookie_and_key(review_server):
    reply = review_server.post("session")
    return {"Cookie": reply.headers["Set-Cookie"].split(";")[0]}, {"X-Sealrun-Key": reply.json()["key"]}


async def test_api_requires_both_cookie_and_key(review_server, client, project):
    report = await project.run(client, project.build_apply_nodes())
    cookie, key = fetch_cookie_and_key(review_server)
    secret = cookie["Cookie"].partition("=")[2]
    invalid_headers = [{}, cookie, key, {**cookie, "X-Sealrun-Key": secret}, {"X-Sealrun-Token": secret}]
    invalid_headers += [{"X-Sealrun-Token": key["X-Sealrun-Key"]}, {"X-Sealrun-Token": "é"}]

    for headers in invalid_headers:
        for path in READ_PATHS:
            assert review_server.request(f"/api/{path}?run={report.run}", headers).status == 401
        for path in ("decide", "cancel", "command", "session"):
            reply = review_server.request(
                f"/api/{path}", {**headers, "Origin": review_server.origin}, build_approval(report)
            )
            assert (reply.status, reply.headers["Set-Cookie"]) == (401, None)
    assert (await client.report(report.run)).waiting == report.waiting

    valid_headers = {**cookie, **key, "Origin": review_server.origin}
    assert review_server.request("/api/decide", valid_headers, build_approval(report)).status == 200
    assert (await client.wait(report.run)).status == "completed"


def test_sign_in_cookie_loads_only_empty_frame(review_server):
    sign_in_reply = review_server.request(f"/?token={review_server.token}")
    cookie, *attributes = sign_in_reply.headers["Set-Cookie"].split("; ")
    link_reply = review_server.request("/runs/a%2Fb", {"Cookie": cookie})

    assert (sign_in_reply.status, link_reply.status) == (200, 200)
    assert {"HttpOnly", "SameSite=lax"} <= set(attributes) and review_server.token not in cookie
    assert link_reply.text == review_server.request("/runs/other").text
    assert [review_server.request(path).status for path in ("/", "/runs/a", "/?token=wrong")] == [401] * 3


async def test_foreign_origin_or_host_is_rejected_with_valid_token(review_server, client, project):
    report = await project.run(client, project.build_apply_nodes())
    token = {"X-Sealrun-Token": review_server.token}
    foreign = f"elsewhere.example:{review_server.port}"

    for origin in ("https://elsewhere.example", "http://127.0.0.1:1", "null", ""):
        assert review_server.decide(report, headers={"Origin": origin}).status == 403
    assert review_server.request("/api/inbox", {**token, "Sec-Fetch-Site": "same-site"}).status == 403
    foreign_headers = {"Host": foreign, "Origin": f"http://{foreign}"}
    assert review_server.decide(report, headers=foreign_headers).status == 421
    assert review_server.request("/", {**token, "Host": foreign}).status == 421
    assert review_server.request(f"/api/decide?run={report.run}", token).status == 405
    assert (await client.report(report.run)).waiting == report.waiting


def test_responses_have_csp_and_health_check_needs_no_token(review_server):
    for path in ("/", "/api/inbox", "/missing", "/healthz"):
        policy = review_server.request(path).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
    assert review_server.request("/healthz", {"Host": "10.1.2.3:8377"})[::2] == (200, "ok\n")
    assert review_server.request("/codec/anything/decode", body={}).status == 404


async def test_attempt_cannot_read_token(review_server, harness, client, project):
    path = harness.state_path / "review" / "token"
    report = await project.run(client, {"read": {"run": f"cat {path}"}})

    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == (review_server.token, 0o600)
    assert report.failure.code == "EXIT" and review_server.token not in report.model_dump_json()


async def test_invalid_requests_return_error_message(review_server):
    token = {"X-Sealrun-Token": review_server.token, "Origin": review_server.origin}
    for path in ("run", "run?run=unknown", "runs?limit=0", "review?run=r&digest=x", "log?run=r&offset=-1"):
        reply = review_server.request(f"/api/{path}", token)
        assert reply.status == 400 and reply.text
    for body in (b"{", b"[]", b"\xff", b"[" * 5000, {"run": "r"}):
        assert review_server.request("/api/decide", token, body).status == 400
    assert review_server.request("/api/decide", token, b" " * (2**20 + 1)).status == 413


async def test_proxy_user_is_actor_and_quorum_is_displayed(harness, client, project):
    report = await project.run(client, project.build_apply_nodes(approve={"quorum": 2}))
    env = {
        "SEALRUN_TOKEN": TOKEN,
        "SEALRUN_PUBLIC_URL": f"{PUBLIC_URL}:443/",
        "SEALRUN_USER_HEADER": "X-User",
    }
    proxied = {"Host": "review.example.com", "Origin": PUBLIC_URL}
    page = f"/api/review?run={report.run}&digest={report.waiting[0].digest}"

    with ReviewServer(harness, env=env, port=reserve_ports(0)[0], token=TOKEN) as review_server:
        assert review_server.sign_in_url == f"{PUBLIC_URL}/"
        reply = review_server.request("/api/decide", {**proxied, "X-User": "one"}, build_approval(report))
        assert reply.status == 403
        assert review_server.decide(report, headers=proxied).status == 403
        assert review_server.decide(report, headers={**proxied, "X-User": "one"}).status == 200
        assert "already approved" in review_server.decide(report, headers={**proxied, "X-User": "one"}).text
        reply = review_server.request(page, {**proxied, "X-User": "one", "X-Sealrun-Token": TOKEN})
        assert "1 of 2 approvals: one" in extract_text(reply.text) and "You approved" in reply.text
        assert review_server.request("/", {**proxied, "X-Sealrun-Token": TOKEN}).headers["Set-Cookie"] is None
        assert review_server.decide(report, headers={**proxied, "X-User": "zwölf".encode()}).status == 200

    decisions = (await client.wait(report.run)).nodes["ok"].approval.decisions
    assert [decision.actor for decision in decisions] == ["one", "zwölf"]


async def test_user_header_is_ignored_unless_configured(review_server, client, project):
    report = await project.run(client, project.build_apply_nodes())
    review_server.decide(report, headers={"X-Forwarded-User": "someone"})

    assert (await client.wait(report.run)).nodes["ok"].result["actor"] == "reviewer"


@pytest.mark.parametrize(
    ("options", "env", "reason"),
    [
        (["--public-url", "http://review.example.com"], {}, "in clear"),
        (["--public-url", "https://example.com/review"], {}, "no path"),
        (["--temporal-ui", "*"], {}, "no path"),
        (["--user-header", "X User"], {}, "header's name"),
        (["--token-file", "missing"], {}, "cannot read"),
        (["--token-file", "token"], {}, "could read"),
        ([], {"SEALRUN_TOKEN": "short"}, "32 to 512"),
    ],
)
def test_unsafe_or_invalid_setting_is_rejected(harness, tmp_path, options, env, reason):
    (tmp_path / "token").write_text(TOKEN)
    assert reason in harness.run_cli("serve", "--port", 0, *options, env=env, cwd=tmp_path, expect=2).stderr


def test_port_in_use_is_reported(harness, review_server):
    assert "choose another" in harness.run_cli("serve", "--port", review_server.port, expect=2).stderr


def test_encrypted_cluster_serves_codec_to_configured_ui(tmp_path):
    (tmp_path / "key").write_bytes(generate_key())
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    env = {"SEALRUN_KEY_FILE": str(tmp_path / "key"), "SEALRUN_TOKEN_FILE": str(tmp_path / "token")}
    plaintext = {"metadata": {"encoding": base64.b64encode(b"json/plain").decode()}, "data": "NDI="}
    ui = "http://localhost:8233"

    with (
        Cluster(tmp_path) as cluster,
        ReviewServer(cluster.harness, "--temporal-ui", ui, env=env, token=TOKEN) as review_server,
    ):
        endpoint = review_server.process.stdout.readline().split()[-1].removeprefix(review_server.origin)
        encrypted = review_server.request(f"{endpoint}/encode", {"Origin": ui}, {"payloads": [plaintext]})
        decrypted = review_server.request(
            f"{endpoint}/decode", {"Origin": "http://localhost:1"}, encrypted.json()
        )

        assert TOKEN not in review_server.sign_in_url + endpoint
        assert encrypted.json() != decrypted.json() == {"payloads": [plaintext]}
        allowed_origins = [reply.headers["Access-Control-Allow-Origin"] for reply in (encrypted, decrypted)]
        assert allowed_origins == [ui, None]
        assert review_server.request(f"/codec/{TOKEN}/decode", body=encrypted.json()).status == 404
