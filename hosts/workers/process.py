"""Process-wide setup for a worker's entry point: event loop, logging, signal handlers and Python's GC."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import Coroutine
from typing import Any

import structlog
import uvloop


def install_stop_signal_handlers() -> asyncio.Event:
    """Return an event that SIGTERM or SIGINT sets.

    A second SIGINT exits without draining. The supervisors then kill the running attempts.
    """
    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def handle_sigint() -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_signal_handler(signal.SIGINT, handle_sigint)
    return stop


def run_main_loop(worker: Coroutine[Any, Any, None]) -> None:
    """Run `worker` as the process's main task. Call it after all imports: it freezes the existing objects."""
    gc.freeze()
    gc.set_threshold(10_000, 5, 5)  # The defaults spend a third of a large run's time on empty collections.
    uvloop.run(worker)


def configure_logging(*, as_json: bool) -> None:
    shared_processors: list[Any] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    renderer = structlog.processors.JSONRenderer() if as_json else structlog.dev.ConsoleRenderer()
    structlog.configure(
        [*shared_processors, renderer], logger_factory=structlog.WriteLoggerFactory(sys.stderr)
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=shared_processors))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    # The SDK logs each failed activity with a traceback; the run's report has the cause.
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)
