"""An in-process HTTP server, and the listening socket for it."""

import contextlib
import ipaddress
import os
import socket
from collections.abc import Iterator

import uvicorn
from starlette.types import ASGIApp

from sealrun.contracts.failures import SealrunError


class InProcessServer(uvicorn.Server):
    """A uvicorn server that installs no signal handlers and does not configure logging."""

    def __init__(self, app: ASGIApp) -> None:
        super().__init__(uvicorn.Config(app, lifespan="off", log_config=None, access_log=False))

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def open_listener(address: str) -> socket.socket:
    """Return a socket that listens on `address`: `IP:PORT`, or `PORT` for loopback."""
    host, _, port = address.rpartition(":")
    try:
        ip = ipaddress.ip_address(host.strip("[]") or "127.0.0.1")
        family = socket.AF_INET6 if ip.version == 6 else socket.AF_INET
        if not 0 < int(port) < 65536:
            raise ValueError(port)
        return socket.create_server((str(ip), int(port)), family=family)
    except ValueError:
        message = f"{address[:80]!r} must be PORT or IP:PORT, such as 0.0.0.0:8378"
    except OSError as error:
        message = f"cannot listen on {address}: {os.strerror(error.errno or 0)}"
    raise SealrunError("BAD_INPUT", message)
