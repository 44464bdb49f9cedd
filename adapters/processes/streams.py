"""Non-blocking pipes for a command's stdin, stdout and stderr, with the output limit and the log file."""

import asyncio
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol, Self

from sealrun.adapters.processes.exit_status import StopReason
from sealrun.adapters.processes.redaction import StreamRedactor

_CHUNK_BYTES = 65536

Sink = Callable[[bytes], None]
SecretSource = Callable[[], Iterable[str]]


class StreamFilter(Protocol):
    def feed(self, data: bytes) -> bytes: ...
    def finish(self) -> bytes: ...


class StreamConfig(NamedTuple):
    stdin: bytes
    on_stdout: Sink
    on_stderr: Sink
    stdout_log_filter: StreamFilter | None
    """Applied to stdout before it is redacted and logged."""
    get_secrets: SecretSource
    """Called before each chunk is logged, for further values to redact."""


class ProcessStreams:
    """Calls `request_stop` with "output" past `max_output_bytes`, or "requested" if a sink or log raises."""

    def __init__(
        self,
        config: StreamConfig,
        max_output_bytes: int,
        log_path: Path | None,
        secrets: Iterable[str],
        request_stop: Callable[[StopReason], None],
    ) -> None:
        self._config = config
        self.child_fds: list[int] = []
        """The child's ends of the pipes: stdin, stdout, stderr."""
        self.is_limit_exceeded = False
        self.error: BaseException | None = None
        self._remaining_bytes, self._log_path = max_output_bytes, log_path
        self._secrets, self._request_stop = set(secrets), request_stop
        self._loop = asyncio.get_running_loop()
        self._log_file: BinaryIO | None = None
        self._stdin_fd: int | None = None
        self._stdout_fd: int | None = None
        self._sinks: dict[int, Sink] = {}
        self._filters: dict[int, list[StreamFilter]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with ExitStack() as stack:
            stack.callback(lambda: self._log_file and self._log_file.close())
            self.close_child_fds()
            self._close_stdin()
            for fd in list(self._sinks):
                self._close_output(fd)
            for filters in self._filters.values():
                remainder = b""
                for stream_filter in filters:
                    remainder = stream_filter.feed(remainder) + stream_filter.finish()
                self._write_log(remainder)

    def open(self) -> None:
        child_fd, self._stdin_fd = os.pipe()
        self.child_fds.append(child_fd)
        os.set_blocking(self._stdin_fd, False)
        self._write_stdin(self._stdin_fd, memoryview(self._config.stdin))
        for sink in (self._config.on_stdout, self._config.on_stderr):
            parent_fd, child_fd = os.pipe()
            self.child_fds.append(child_fd)
            self._sinks[parent_fd] = sink
            os.set_blocking(parent_fd, False)
            self._loop.add_reader(parent_fd, self._read_output, parent_fd)
        self._stdout_fd = next(iter(self._sinks))

    def close_child_fds(self) -> None:
        while self.child_fds:
            os.close(self.child_fds.pop())

    def drain(self) -> None:
        """Read the buffered output. Do not wait for EOF: a surviving process could keep a pipe open."""
        for fd in list(self._sinks):
            while self._read_output(fd) and not (self.is_limit_exceeded or self.error):
                pass

    def _write_stdin(self, fd: int, data: memoryview) -> None:
        try:
            data = data[os.write(fd, data) :] if data else data
        except BlockingIOError:
            pass
        except BrokenPipeError:
            data = data[:0]
        if data:
            self._loop.add_writer(fd, self._write_stdin, fd, data)
        else:
            self._close_stdin()

    def _read_output(self, fd: int) -> bool:
        try:
            data = os.read(fd, _CHUNK_BYTES)
        except BlockingIOError:
            return False
        if not data:
            self._close_output(fd)
            return False
        if allowed := data[: self._remaining_bytes]:
            self._remaining_bytes -= len(allowed)
            self._dispatch_output(fd, allowed)
        if len(allowed) < len(data):
            self.is_limit_exceeded = True
            self._loop.remove_reader(fd)
            self._request_stop("output")
        return True

    def _dispatch_output(self, fd: int, data: bytes) -> None:
        if self.error:
            return
        try:
            if self._log_path:
                self._secrets.update(self._config.get_secrets())
                if fd not in self._filters:
                    log_filter = self._config.stdout_log_filter if fd == self._stdout_fd else None
                    self._filters[fd] = [*([log_filter] if log_filter else []), StreamRedactor(self._secrets)]
                filtered_data = data
                for stream_filter in self._filters[fd]:
                    filtered_data = stream_filter.feed(filtered_data)
                self._write_log(filtered_data)
            self._sinks[fd](data)
        except BaseException as error:
            self.error = error
            self._request_stop("requested")

    def _write_log(self, data: bytes) -> None:
        if not (data and self._log_path):
            return
        if not self._log_file:
            self._log_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._log_file = os.fdopen(
                os.open(self._log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab"
            )
        self._log_file.write(data)
        self._log_file.flush()

    def _close_stdin(self) -> None:
        if self._stdin_fd is not None:
            self._loop.remove_writer(self._stdin_fd)
            os.close(self._stdin_fd)
            self._stdin_fd = None

    def _close_output(self, fd: int) -> None:
        self._loop.remove_reader(fd)
        del self._sinks[fd]
        os.close(fd)
