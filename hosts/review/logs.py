"""The API handler that reads an attempt's log in chunks."""

import asyncio
import codecs
import re
from collections import OrderedDict
from collections.abc import Iterable
from typing import Annotated

from pydantic import Field
from starlette.responses import JSONResponse, Response

from sealrun.contracts.display import escape_unprintable
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.run.proof import has_ended
from sealrun.hosts.logs import LogReader
from sealrun.hosts.review.api_request import ApiRequest
from sealrun.hosts.review.runs import RunArguments

LOG_TAIL_BYTES, MAX_CACHED_READERS = 256 * 1024, 32
_ANSI_STYLE = re.compile(r"\x1b\[[0-9;]*[mK]")


class LogArguments(RunArguments):
    attempt: str
    offset: Annotated[int, Field(ge=0, le=2**40)] = 0


class LogHandler:
    def __init__(self) -> None:
        self._readers: OrderedDict[tuple[str, int], LogReader] = OrderedDict()
        """Keyed by (attempt id, offset). On a cache miss, an agent's log is formatted from its start."""

    async def read_chunk(self, api_request: ApiRequest) -> Response:
        arguments = await api_request.parse_arguments(LogArguments)
        client = api_request.client
        report = await client.report(arguments.run)
        matches = ((n, a) for n in report.nodes.values() for a in n.attempts if a.id == arguments.attempt)
        node, attempt = next(matches, (None, None))
        if not (node and attempt):
            raise SealrunError("BAD_INPUT", f"the run {arguments.run} has no such attempt")
        ended = has_ended(attempt, report)
        reader = self._readers.pop((attempt.id, arguments.offset), None) or LogReader(
            client.state_directory, client.store, format_events=node.kind == "agent", skip=arguments.offset
        )
        data, skipped_bytes = await asyncio.to_thread(_read_tail, reader.read(attempt, ended))
        if not ended:
            self._readers[attempt.id, arguments.offset + skipped_bytes + len(data)] = reader
        if len(self._readers) > MAX_CACHED_READERS:
            self._readers.popitem(last=False)
        # An incomplete UTF-8 sequence or CRLF is deferred to the next request.
        complete_data = data if ended else data.removesuffix(b"\r")
        text, decoded_bytes = codecs.utf_8_decode(complete_data, "backslashreplace", ended)
        text = escape_unprintable(_ANSI_STYLE.sub("", text).replace("\r\n", "\n"), keep_newlines=True)
        if skipped_bytes:
            text = f"… {skipped_bytes:,} bytes left out; `sealrun log` prints them\n{text}"
        return JSONResponse(
            {"text": text, "offset": arguments.offset + skipped_bytes + decoded_bytes, "ended": ended}
        )


def _read_tail(chunks: Iterable[bytes]) -> tuple[bytes, int]:
    """Return the last LOG_TAIL_BYTES of `chunks`, and the count of bytes before them."""
    tail, total = b"", 0
    for chunk in chunks:
        tail, total = (tail + chunk)[-LOG_TAIL_BYTES:], total + len(chunk)
    return tail, total - len(tail)
