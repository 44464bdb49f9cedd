"""The page in Chromium."""

import http.server
import json
import threading

import pytest
from playwright.async_api import expect

from support.browser import launch_chromium, open_signed_in_page

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
async def browser():
    async with launch_chromium() as launched:
        yield launched


@pytest.fixture
async def page(browser, review_server):
    """A signed-in page. A script error, a CSP violation or a cross-origin request fails the test."""
    signed_in_page, errors = await open_signed_in_page(browser, review_server), []
    signed_in_page.on("pageerror", lambda error: errors.append(error))
    signed_in_page.on(
        "console", lambda message: "Content Security" in message.text and errors.append(message.text)
    )
    signed_in_page.on(
        "request",
        lambda request: request.url.startswith((review_server.origin, "data:")) or errors.append(request.url),
    )
    yield signed_in_page
    await signed_in_page.context.close()
    assert not errors


@pytest.fixture
def other_server():
    """A second loopback server, like one that an attempt's tests start. It records the cookies it gets."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.cookies.append(self.headers["Cookie"])
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<body>Other origin</body>")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.cookies = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


async def confirm_decision(page, label):
    await page.locator("#status-bar").get_by_role("button", name=label).click()
    await page.get_by_role("dialog").get_by_role("button", name=label).click()


async def open_review(page, review_server, report):
    await page.goto(review_server.build_url(report.run, report.waiting[0].digest))
    await page.wait_for_selector("#status-bar")


async def test_comment_send_back_and_approve_by_mouse(page, client, project, send_back_graph):
    report = await project.run(client, send_back_graph)
    await page.locator("[data-row]", has_text=report.run).click()
    await expect(page.get_by_text("passed on these very files")).to_be_visible()

    await page.locator('.number.added[data-n="2"]').click()
    await page.keyboard.type("uppercase")
    await page.reload()
    await expect(page.get_by_label("Comment")).to_have_value("uppercase")
    await confirm_decision(page, "Send back")

    await page.locator("#waits a").click()
    await expect(page.locator(".code.added")).to_have_text("TEXT")
    assert project.read("a.txt") == "one\n"
    await confirm_decision(page, "Approve")

    await expect(page.get_by_text("wrote and read back 1 file")).to_be_visible()
    assert project.read("a.txt") == "one\nTEXT\n"
    assert (await client.wait(report.run)).nodes["ok"].result["actor"] == "reviewer"


async def test_comment_send_back_and_approve_by_keyboard(
    page, review_server, client, project, send_back_graph
):
    report = await project.run(client, send_back_graph)
    await page.keyboard.type("gr")
    await page.wait_for_selector("[data-title=Runs]")
    await page.keyboard.type(f"/{report.run}")
    await expect(page.locator("[data-row]")).to_have_count(1)
    await page.keyboard.type("\n\n")
    await page.wait_for_selector("#waits")
    await page.keyboard.press("r")
    await page.wait_for_selector("#tree button")

    await page.keyboard.press("u")
    await page.wait_for_selector(".diff.split")
    for key in ("n", "ArrowUp", "ArrowDown", "c", *"uppercase", "Control+Enter", "s", "Control+Enter"):
        await page.keyboard.press(key)
    await page.wait_for_selector("#waits")
    await page.keyboard.press("r")
    await expect(page.locator(".code.added")).to_have_text("TEXT")
    for key in ("a", "Control+Enter"):
        await page.keyboard.press(key)

    await expect(page.locator(".heading .pill")).to_have_text("Completed")
    assert project.read("a.txt") == "one\nTEXT\n"


async def test_stale_tab_shows_notice_and_cannot_decide(
    page, review_server, client, project, send_back_graph
):
    first = await project.run(client, send_back_graph)
    await open_review(page, review_server, first)
    await page.keyboard.press("a")
    review_server.decide(first, "send back", note="Once more")
    second = await client.wait(first.run)

    await page.get_by_role("dialog").get_by_role("button", name="Approve").click()

    await expect(page.get_by_role("dialog")).to_contain_text("nothing was decided")
    await page.keyboard.press("Escape")
    await expect(page.locator("#stale")).to_contain_text("no longer current")
    await expect(page.locator("[data-choice]")).to_have_count(0)
    assert ((await client.report(first.run)).waiting, project.read("a.txt")) == (second.waiting, "one\n")
    await page.get_by_role("link", name="Open what waits now").click()
    await expect(page.locator(".destination")).to_contain_text(second.waiting[0].digest)


async def test_cross_origin_page_cannot_decide(page, review_server, other_server, client, project):
    report = await project.run(client, project.build_apply_nodes())
    body = {"run": report.run, "digest": report.waiting[0].digest, "choice": "approve"}
    other_page = await page.context.new_page()
    await other_page.goto(f"http://127.0.0.1:{other_server.server_port}/")

    outcomes = await other_page.evaluate(
        """([url, body]) => Promise.allSettled([
            { mode: "no-cors" }, { headers: { "X-Sealrun-Key": localStorage.getItem("key") } },
        ].map((options) => fetch(url, { method: "POST", credentials: "include", body, ...options })))
        .then((all) => all.map((it) => it.status))""",
        [f"{review_server.origin}/api/decide", json.dumps(body)],
    )

    assert outcomes == ["rejected"] * 2 and await other_page.evaluate("localStorage.length") == 0
    leaked_headers = {"Cookie": other_server.cookies[0], "Origin": review_server.origin}
    assert "sealrun-" in leaked_headers["Cookie"]
    assert review_server.request("/api/inbox", leaked_headers).status == 401
    assert review_server.request("/api/decide", leaked_headers, body).status == 401
    assert (await client.report(report.run)).waiting == report.waiting

    # A cross-site link, as in a notification, needs no token.
    await other_page.goto(f"http://localhost:{other_server.server_port}/")
    await other_page.evaluate("(url) => { location = url }", review_server.build_url(report.run))
    await expect(other_page.locator("#waits")).to_be_visible()


async def test_page_requires_token_before_displaying_run(browser, review_server, client, project):
    report = await project.run(client, project.build_apply_nodes())
    page = await browser.new_page()
    await page.goto(review_server.build_url(report.run, report.waiting[0].digest))

    await page.get_by_label("Token").fill("wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("not this server's token")
    assert "a.txt" not in await page.content()
    await page.get_by_label("Token").fill(review_server.sign_in_url)
    await page.keyboard.press("Enter")
    await expect(page.locator(".code.added")).to_have_text("fixed")
    await page.close()


async def test_run_page_streams_log_and_cancels_run(page, review_server, client, project):
    script = f"echo first; until test -e {project.outside}/go; do sleep 0.1; done; echo second; sleep 600"
    run = await project.start(client, {"slow": project.build_command("slow", script)})
    await page.goto(review_server.build_url(run))

    await expect(page.get_by_label("Log")).to_have_text("first\n")
    (project.outside / "go").touch()
    await expect(page.get_by_label("Log")).to_have_text("first\nsecond\n")
    await page.locator(".graph.wide-only .node.running").click()
    await expect(page.get_by_role("heading", name="Timeline of slow")).to_be_visible()
    await page.locator("#cancel").click()
    await page.get_by_role("dialog").get_by_role("button", name="Cancel run").click()
    await expect(page.locator(".graph.wide-only .node.cancelled")).to_be_visible()


async def test_question_form_submits_answer(page, review_server, client, project):
    report = await project.run(
        client, {"which": {"ask": {"question": "Which?"}, "schema": {"enum": ["a", 2]}}}
    )
    await open_review(page, review_server, report)

    await page.get_by_label("2").check()
    await page.get_by_role("button", name="Answer").click()

    await expect(page.get_by_text("was answered")).to_be_visible()
    assert (await client.wait(report.run)).nodes["which"].result == 2


async def test_markup_is_escaped_and_layout_fits_narrow_viewport(page, review_server, client, project):
    markup = "<img src=x onerror=window.ran=1>" + "wide" * 40
    image = '<svg xmlns="http://www.w3.org/2000/svg" width="900" height="9"><script>top.ran=1</script></svg>'
    report = await project.run(
        client, project.build_apply_nodes({markup: markup, "i.svg": image}, {"question": markup})
    )
    await page.set_viewport_size({"width": 360, "height": 700})

    for url in (
        f"{review_server.origin}/",
        f"{review_server.origin}/runs",
        review_server.build_url(report.run),
    ):
        await page.goto(url)
        await page.wait_for_selector("[data-row]")
        assert await page.evaluate("document.documentElement.scrollWidth") == 360
    await open_review(page, review_server, report)
    await expect(page.locator(".path").first).to_have_text(markup)
    await expect(page.locator(".images img")).to_have_js_property("naturalWidth", 900)
    await expect(page.locator("[data-choice=approve]")).to_be_in_viewport()
    assert await page.evaluate("[document.documentElement.scrollWidth, window.ran]") == [360, None]


async def test_large_change_loads_diffs_lazily(page, review_server, client, project):
    script = "mkdir d; for n in $(seq 100 399); do seq $n > d/$n; done; seq 1500 > z"
    report = await project.run(client, project.build_apply_nodes(edit={"run": script, "access": "write"}))
    await open_review(page, review_server, report)

    await page.locator("#tree").get_by_role("button", name="350").click()
    await expect(page.locator('.file[data-index="250"] .code').first).to_be_in_viewport()
    assert await page.locator(".diff").count() < 50
    await page.keyboard.type("vj")
    await expect(page.locator("#tree [aria-current]")).to_contain_text("351")
    await expect(page.locator("#tree .viewed")).to_contain_text("350")

    await page.keyboard.type("/z\n")
    await expect(page.locator("#filtered")).to_have_text("300 hidden by the filter")
    await page.get_by_role("button", name="500 lines to go").click()
    await expect(page.locator('.file[data-index="300"] .code')).to_have_count(1500)


async def test_theme_follows_system_until_toggled(page):
    await expect(page.locator("body")).to_have_css("background-color", "rgb(247, 248, 250)")
    await page.emulate_media(color_scheme="dark")
    await expect(page.locator("body")).to_have_css("background-color", "rgb(15, 17, 22)")
    await page.locator("#theme").click()
    await page.reload()
    await expect(page.locator("body")).to_have_css("background-color", "rgb(247, 248, 250)")
