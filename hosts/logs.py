"""Read attempt logs from the state directory if they exist there, and otherwise from the store."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import nullcontext, suppress

from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.logs import get_log_path
from sealrun.adapters.stores.base import ObjectError, Store
from sealrun.contracts.attempt import AttemptRecord
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.report import Report
from sealrun.contracts.run.proof import has_ended

CHUNK_BYTES, POLL_INTERVAL_SECONDS = 1 << 16, 0.3


class LogReader:
    """Reads one attempt's log incrementally. The first `read` omits the first `skip` bytes of its output."""

    def __init__(
        self, state_directory: StateDirectory, store: Store, *, format_events: bool, skip: int = 0
    ) -> None:
        self._state_directory, self._store, self._formatter = state_directory, store, None
        self._offset, self._skip = (0, skip) if format_events else (skip, 0)
        if format_events:
            from sealrun.adapters.engines.log_formatter import LogFormatter

            self._formatter = LogFormatter()

    def read(self, attempt: AttemptRecord, ended: bool) -> Iterator[bytes]:
        skip, self._skip = self._skip, 0
        return filter(None, _skip_bytes(skip, self._read_output_chunks(attempt, ended)))

    def _read_output_chunks(self, attempt: AttemptRecord, ended: bool) -> Iterator[bytes]:
        for chunk in self._read_raw_chunks(attempt, ended):
            self._offset += len(chunk)
            yield self._formatter.feed(chunk) if self._formatter else chunk
        if ended and self._formatter:
            yield self._formatter.finish()

    def _read_raw_chunks(self, attempt: AttemptRecord, ended: bool) -> Iterator[bytes]:
        """Yield raw chunks. A log from another machine is in the store only after its attempt has ended."""
        path, store = get_log_path(self._state_directory, attempt.id), self._store
        if is_local := path.exists():
            with path.open("rb") as log:
                log.seek(self._offset)
                yield from iter(lambda: log.read(CHUNK_BYTES), b"")
        if attempt.log and ended:
            with suppress(ObjectError) if is_local else nullcontext():
                if store.get_size(attempt.log) > self._offset:  # A fallback may have run on another machine.
                    yield from _skip_bytes(self._offset, store.iter_chunks(attempt.log))


def _skip_bytes(skip: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        yield chunk[skip:]
        skip = max(skip - len(chunk), 0)


async def read_logs(
    state_directory: StateDirectory,
    store: Store,
    get_report: Callable[[], Awaitable[Report]],
    node_name: str,
    *,
    follow: bool,
    item: int | None,
    raw: bool,
) -> AsyncIterator[bytes]:
    readers: dict[str, LogReader | None] = {}
    last_attempt_id, is_mid_line = None, False
    while True:
        report = await get_report()
        node = report.nodes.get(node_name)
        if node is None and (report.nodes or report.ended or not follow):
            raise SealrunError(
                "BAD_INPUT", f"no node {node_name!r}; there are: {', '.join(report.nodes)[:300]}"
            )
        attempts = [a for a in node.attempts if item is None or a.item == item] if node else []
        format_events = not raw and node is not None and node.kind == "agent"
        for attempt in attempts:
            if attempt.id not in readers:
                readers[attempt.id] = LogReader(state_directory, store, format_events=format_events)
            if not (reader := readers[attempt.id]):
                continue
            if ended := has_ended(attempt, report):
                readers[attempt.id] = None
            for chunk in reader.read(attempt, ended):
                if attempt.id != last_attempt_id and len(attempts) > 1 and not raw:
                    yield b"\n" * is_mid_line + _format_heading(node_name, attempt)
                last_attempt_id, is_mid_line = attempt.id, not chunk.endswith(b"\n")
                yield chunk
        if not follow or report.ended or (node and node.status not in ("pending", "running")):
            return
        await asyncio.sleep(POLL_INTERVAL_SECONDS)


def _format_heading(node_name: str, attempt: AttemptRecord) -> bytes:
    item_suffix = "" if attempt.item is None else f", item {attempt.item}"
    return f"--- {node_name}, round {attempt.round}{item_suffix} ({attempt.id[7:19]}) ---\n".encode()
