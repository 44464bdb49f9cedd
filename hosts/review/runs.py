"""The API handler that renders one run's graph and timeline."""

import asyncio
from typing import Annotated

from pydantic import Field
from starlette.responses import Response

from sealrun.contracts.base import Model, Text
from sealrun.hosts.review.api_request import ApiRequest
from sealrun.hosts.review.graph_layout import compute_layouts
from sealrun.hosts.review.rendering import render_template
from sealrun.hosts.review.timeline import build_timeline


class RunArguments(Model):
    run: Annotated[Text, Field(max_length=1000)]


class RunPageArguments(RunArguments):
    node: str | None = None


async def render_run(api_request: ApiRequest) -> Response:
    arguments = await api_request.parse_arguments(RunPageArguments)
    report = await api_request.client.report(arguments.run)
    node = arguments.node if arguments.node in report.nodes else None
    return await asyncio.to_thread(
        lambda: render_template(
            "run.html",
            report=report,
            selected_node=node,
            layouts=compute_layouts(report.nodes),
            timeline=build_timeline(report, node),
        )
    )
