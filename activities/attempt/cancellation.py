"""CancellableRunner: preserves the output that a process wrote before its attempt was cancelled."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from sealrun.adapters.processes.exit_status import ProcessExit
from sealrun.adapters.processes.runner import ProcessRunner
from sealrun.adapters.processes.sandbox_plan import is_confined
from sealrun.adapters.processes.spec import ProcessSpec


class CancellableRunner:
    """A process runner that converts a cancellation to a `ProcessExit`, so the caller can read the output."""

    def __init__(self, runner: ProcessRunner) -> None:
        self._runner = runner
        self.was_cancelled = False

    async def run(self, process_spec: ProcessSpec, argv: Sequence[str], **options: Any) -> ProcessExit:
        start_time = time.monotonic()
        try:
            return await self._runner.run(process_spec, argv, **options)
        except asyncio.CancelledError:
            if process_spec.log is None:  # A version probe: propagate, so that the main command never starts.
                raise
            self.was_cancelled = True
            seconds = time.monotonic() - start_time
            return ProcessExit(stop_reason="requested", seconds=seconds, confined=is_confined(process_spec))
