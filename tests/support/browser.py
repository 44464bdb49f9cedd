"""A `sealrun serve` process, and a Chromium instance to load its pages."""

import contextlib
import http.client
import json
import os
import re
import shutil
import subprocess
from typing import NamedTuple
from urllib.parse import parse_qs, quote, urlencode, urlsplit

import pytest

from support.cli_harness import SEALRUN_EXECUTABLE


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    def json(self):
        return json.loads(self.text)


class ReviewServer:
    """A review server. `get` and `post` add the token; `request` sends only the headers passed to it."""

    def __init__(self, harness, *options, env=None, port=0, token=None):
        self.process = subprocess.Popen(
            [SEALRUN_EXECUTABLE, "serve", "--port", str(port), *map(str, options)],
            env=harness.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.sign_in_url = self.process.stdout.readline().removeprefix("Review page: ").strip()
        assert self.sign_in_url, "sealrun serve did not start"
        self.port = port or urlsplit(self.sign_in_url).port
        self.origin = f"http://127.0.0.1:{self.port}"
        self.token = token or parse_qs(urlsplit(self.sign_in_url).query)["token"][0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate(timeout=30)

    def request(self, path, headers=None, body=None, method=None):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read().decode())

    def get(self, path, **query):
        reply = self.request(f"/api/{path}?{urlencode(query)}", {"X-Sealrun-Token": self.token})
        assert reply.status == 200, reply.text
        return reply

    def post(self, path, headers=None, **body):
        return self.request(
            f"/api/{path}", {"X-Sealrun-Token": self.token, "Origin": self.origin, **(headers or {})}, body
        )

    def decide(self, report, choice="approve", **fields):
        return self.post("decide", run=report.run, digest=report.waiting[0].digest, choice=choice, **fields)

    def get_review_html(self, report):
        return self.get("review", run=report.run, digest=report.waiting[0].digest).text

    def build_url(self, run, digest=None):
        return f"{self.origin}/runs/{quote(run, safe='')}" + (f"?review={digest}" if digest else "")


def extract_text(html):
    """Return the text of `html`, with tags removed and whitespace collapsed."""
    return " ".join(re.sub(r"<[^>]*>", " ", html).split())


@contextlib.asynccontextmanager
async def launch_chromium():
    from playwright.async_api import async_playwright

    if not (path := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no chromium on PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path)
        yield browser
        await browser.close()


async def open_signed_in_page(browser, review_server, **options):
    context = await browser.new_context(**options)
    page = await context.new_page()
    await page.goto(review_server.sign_in_url)
    await page.wait_for_selector("[data-title=Inbox]")
    return page
