"""The SDK runtime (Prometheus endpoint, log forwarding), and the gauge of waiting approvals."""

import asyncio
import contextlib
import logging
from collections import Counter
from typing import get_args

from temporalio.client import Client
from temporalio.runtime import LogForwardingConfig, LoggingConfig, PrometheusConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError

from sealrun.contracts.report import WaitKind
from sealrun.contracts.wire import WORKFLOW_TYPE
from sealrun.hosts.http_server import open_listener
from sealrun.hosts.temporal.memo import list_memo_waits, read_memo

# Each count lists every open run, so the interval grows with the number of runs.
MIN_POLL_INTERVAL_SECONDS, LISTED_RUNS_PER_SECOND = 5, 25


def create_sdk_runtime(metrics_address: str | None) -> Runtime:
    """Return a runtime that serves Prometheus metrics on `metrics_address`, if it is set.

    The SDK core's logs are forwarded to `logging`; by default it would print them in its own format.
    """
    logging_config = LoggingConfig(
        LoggingConfig.default.filter, LogForwardingConfig(logging.getLogger("temporalio"))
    )
    prometheus_config = _build_prometheus_config(metrics_address) if metrics_address else None
    return Runtime(telemetry=TelemetryConfig(logging_config, prometheus_config))


def _build_prometheus_config(address: str) -> PrometheusConfig:
    with open_listener(address) as listener:
        host, port = listener.getsockname()[:2]
    bind_address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return PrometheusConfig(
        bind_address, counters_total_suffix=True, unit_suffix=True, durations_as_seconds=True
    )


async def poll_waiting_approvals(client: Client, runtime: Runtime) -> None:
    """Update the gauge from the runs' memos until cancelled.

    A count in workflow code would miss runs that were evicted from the workflow cache.
    """
    gauge = runtime.metric_meter.create_gauge(
        "sealrun_waiting_approvals", "Requests that wait for a decision"
    )
    while True:
        run_count = 0
        with contextlib.suppress(RPCError):  # The gauge keeps its last value during a server outage.
            run_count, wait_counts = await _count_waits(client)
            for kind in get_args(WaitKind):
                gauge.set(wait_counts[kind], {"kind": kind, "namespace": client.namespace})
        await asyncio.sleep(max(MIN_POLL_INTERVAL_SECONDS, run_count / LISTED_RUNS_PER_SECOND))


async def _count_waits(client: Client) -> tuple[int, Counter[str]]:
    run_count, wait_counts = 0, Counter[str]()
    query = f"WorkflowType = '{WORKFLOW_TYPE}' AND ExecutionStatus = 'Running'"
    async for run in client.list_workflows(query):
        run_count += 1
        with contextlib.suppress(TypeError, ValueError):  # Any client can set a malformed memo.
            wait_counts.update(kind for _, kind in list_memo_waits(await read_memo(run)))
    return run_count, wait_counts
