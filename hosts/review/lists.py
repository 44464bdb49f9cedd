"""The inbox and the list of runs."""

import asyncio
from typing import Annotated

from pydantic import Field
from starlette.responses import JSONResponse, Response

from sealrun.contracts.base import Model
from sealrun.contracts.display import escape_unprintable
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.report import RunSummary, Waiting
from sealrun.hosts.client import Client
from sealrun.hosts.review.api_request import ApiRequest
from sealrun.hosts.review.rendering import render_template

PAGE_SIZE, MAX_RUNS = 50, 5_000
MAX_DETAILED_RUNS, REPORT_TIMEOUT_SECONDS = 30, 2


class ListArguments(Model):
    q: Annotated[str, Field(max_length=500)] = ""
    limit: Annotated[int, Field(ge=1, le=MAX_RUNS)] = PAGE_SIZE


async def get_summary(api_request: ApiRequest) -> Response:
    waiting = await api_request.client.runs(limit=MAX_RUNS, only_waiting=True)
    return JSONResponse({"actor": escape_unprintable(api_request.actor), "waiting": len(waiting)})


async def render_inbox(api_request: ApiRequest) -> Response:
    waiting = await api_request.client.runs(limit=MAX_RUNS, only_waiting=True)
    details = await asyncio.gather(
        *(_fetch_waits(api_request.client, run) for run in waiting[:MAX_DETAILED_RUNS])
    )
    rows = [*zip(waiting, details, strict=False), *((run, None) for run in waiting[MAX_DETAILED_RUNS:])]
    return render_template("inbox.html", rows=[(run, waits) for run, waits in rows if waits != []])


async def render_run_list(api_request: ApiRequest) -> Response:
    arguments = await api_request.parse_arguments(ListArguments)
    summaries = await api_request.client.runs(limit=arguments.limit + 1, search=arguments.q.strip())
    limit = arguments.limit
    next_limit = min(limit * 2, MAX_RUNS) if limit < min(len(summaries), MAX_RUNS) else None
    return render_template("runs.html", runs=summaries[:limit], search=arguments.q, next_limit=next_limit)


async def _fetch_waits(client: Client, run: RunSummary) -> list[Waiting] | None:
    """Return the waits of `run` without those of its children, or None if no worker answers the query."""
    try:
        report = await asyncio.wait_for(client.report(run.run), REPORT_TIMEOUT_SECONDS)
    except (SealrunError, TimeoutError):
        return None
    return [wait for wait in report.waiting if wait.run == run.run]
