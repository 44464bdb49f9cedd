"""The Python entry point of a worker. `python worker.py` is `sealrun worker`."""

import asyncio
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sealrun.activities.worker_context import Policy
from sealrun.hosts.workers.assembly import WORKFLOWS
from sealrun.hosts.workers.cluster_worker import run_cluster_worker

__all__ = ["WORKFLOWS", "run_worker"]


async def run_worker(
    workspaces: Iterable[Path | str] = (),
    *,
    policy: Policy | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    engines: Sequence[str] | None = None,
    config: Path | None = None,
    stop: asyncio.Event | None = None,
    health: str | None = None,
    metrics: str | None = None,
    traces: bool = False,
) -> None:
    """Run a worker for the configured Temporal server until `stop` is set, SIGTERM or SIGINT; then drain.

    Wait for a server or a store that is not available yet. `health` and `metrics` are `IP:PORT` to listen on.
    """
    await run_cluster_worker(
        workspaces,
        policy=policy,
        functions=functions,
        engines=engines,
        config=config,
        stop=stop,
        health=health,
        metrics=metrics,
        traces=traces,
    )


if __name__ == "__main__":
    from sealrun.hosts.cli.main import main

    main(["worker", *sys.argv[1:]])
