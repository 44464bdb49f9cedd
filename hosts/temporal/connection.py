"""Find and connect to the configured or the embedded Temporal server, and translate connection errors."""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from temporalio.client import Client, WorkflowQueryFailedError, WorkflowUpdateRPCTimeoutOrCancelledError
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import GrpcCompression, RPCError, RPCStatusCode

from sealrun.adapters.filesystem.state_directory import StateDirectory, Subdirectory
from sealrun.adapters.stores.base import Store
from sealrun.contracts.failures import SealrunError
from sealrun.hosts.embedded import control
from sealrun.hosts.temporal.encryption import PayloadCipher
from sealrun.hosts.temporal.payloads import build_data_converter

CONNECT_TIMEOUT_SECONDS, STARTUP_TIMEOUT_SECONDS = 5, 30
# Maps a pattern in the SDK's error text to its cause. A retry does not fix these errors.
_PERMANENT_ERRORS = {
    r"Unauthenticated|PermissionDenied|status: 40[13]": "it refused the API key or the client certificate",
    r"status: 400|CertificateRequired|BadCertificate|UnknownCA": "it requires a trusted client certificate",
    r"NotValidForName\w* \{ expected: \w+\W+([\w.:-]+)": r"its certificate is not for \1",
    r"InvalidCertificate\((\w+)": r"its certificate is not trusted (\1)",
    r"(PrivateKey|Certificate)ParseError": "a certificate or key is not valid PEM",
    r"FRAME_SIZE_ERROR": "it does not accept plaintext gRPC, and may require TEMPORAL_TLS=true",
}
_TIMEOUT_STATUSES = (RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED)
_REJECTION_STATUSES = (
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
)


@dataclass(frozen=True)
class ServerConfig:
    options: dict[str, Any]
    """Keyword arguments for `temporalio.client.Client.connect`."""
    cipher: PayloadCipher | None
    embedded: bool

    @property
    def address(self) -> str:
        return str(self.options["target_host"])


def load_configured_server(state_directory: StateDirectory) -> ServerConfig | None:
    """Return the configured server, or None if the address is unset or is the embedded server's."""
    try:
        options: dict[str, Any] = dict(ClientConfig.load_client_connect_config())
    except (RuntimeError, OSError, ValueError) as error:
        raise _build_settings_error(error) from None
    if not options.get("target_host") or control.is_embedded_address(state_directory, options["target_host"]):
        return None
    key_file = os.environ.get("SEALRUN_KEY_FILE")
    cipher = PayloadCipher.from_file(Path(key_file).expanduser()) if key_file else None
    return ServerConfig(options, cipher, embedded=False)


def load_embedded_server(state_directory: StateDirectory, address: str) -> ServerConfig:
    claims_directory = state_directory.ensure_subdirectory(Subdirectory.CLAIMS)
    cipher = PayloadCipher.from_file(control.get_key_path(state_directory), claims_directory)
    # Encrypted payloads do not compress, and compression gains nothing on loopback.
    options = {"target_host": address, "grpc_compression": GrpcCompression.NONE}
    return ServerConfig(options, cipher, embedded=True)


async def find_server(state_directory: StateDirectory) -> ServerConfig:
    """Return the configured server, else the embedded one, which is started if stopped or outdated."""
    if server := load_configured_server(state_directory):
        return server
    worker = control.find_current_worker(state_directory)
    if worker is None:
        worker = await asyncio.to_thread(control.ensure_running, state_directory)
    return load_embedded_server(state_directory, worker.address)


async def connect_to_server(server: ServerConfig, store: Store, **options: Any) -> Client:
    options["runtime"] = options.get("runtime") or _get_silent_runtime()
    options |= {**server.options, "data_converter": build_data_converter(store, server.cipher)}
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while True:
        try:
            return await asyncio.wait_for(Client.connect(**options), CONNECT_TIMEOUT_SECONDS)
        except ValueError as error:
            raise _build_settings_error(error) from None
        except (RuntimeError, TimeoutError) as error:
            # A starting server accepts connections shortly before it is healthy.
            if "not healthy yet" not in str(error) or time.monotonic() > deadline:
                raise _translate_connect_error(server, str(error)) from None
        await asyncio.sleep(0.05)


def _translate_connect_error(server: ServerConfig, text: str) -> SealrunError:
    """Translate the SDK's nested Rust errors in `text`. If no pattern matches, use the innermost message."""
    for pattern, cause in _PERMANENT_ERRORS.items():
        if match := re.search(pattern, text):
            hint = "check the TEMPORAL_* settings"
            return SealrunError(
                "INVALID_CONFIG", f"cannot use Temporal at {server.address}: {match.expand(cause)}; {hint}"
            )
    messages = re.findall(r'message: "([^"]+)"', text)
    return build_unreachable_error(server, (messages[-1] if messages else text)[:200] or "no response")


def _build_settings_error(error: Exception) -> SealrunError:
    return SealrunError("INVALID_CONFIG", f"Temporal's client settings are not valid: {error}")


@cache
def _get_silent_runtime() -> Runtime:
    """Return a runtime without logging. The SDK core would log every RPC retry into a command's output."""
    return Runtime(telemetry=TelemetryConfig(logging=None))


@contextlib.contextmanager
def translate_errors(server: ServerConfig, run: str | None) -> Iterator[None]:
    try:
        yield
    except WorkflowQueryFailedError as error:
        raise SealrunError("UNKNOWN", f"the query of the run {run} failed: {error.message}") from None
    except (WorkflowUpdateRPCTimeoutOrCancelledError, TimeoutError):
        message = f"the request timed out; `sealrun status {run}` shows whether it took effect"
        raise SealrunError("TRANSIENT", message) from None
    except RPCError as error:
        raise translate_rpc_error(server, error, run) from None


def translate_rpc_error(server: ServerConfig, error: RPCError, run: str | None) -> SealrunError:
    if error.status == RPCStatusCode.NOT_FOUND and run and "amespace" not in error.message:
        if "already completed" in error.message:
            return SealrunError("BAD_INPUT", f"the run {run} has ended")
        return SealrunError("BAD_INPUT", f"there is no run {run!r}; `sealrun status` lists them")
    if run and (error.status in _TIMEOUT_STATUSES or "no poller" in error.message):
        hint = "run `sealrun down` and try again" if server.embedded else "start one with `sealrun worker`"
        return SealrunError("TRANSIENT", f"no worker responds for the run {run}; {hint}")
    if error.status in _REJECTION_STATUSES:
        return _build_rejection_error(server, error.message)
    return build_unreachable_error(server, error.message)


def _build_rejection_error(server: ServerConfig, cause: str) -> SealrunError:
    hint = "" if server.embedded else "; check the TEMPORAL_* settings"
    return SealrunError("INVALID_CONFIG", f"Temporal at {server.address} refused: {cause.rstrip('.')}{hint}")


def build_unreachable_error(server: ServerConfig, cause: str) -> SealrunError:
    if server.embedded:
        hint = "run `sealrun down` and try again"
    else:
        hint = "check the TEMPORAL_* settings, or unset TEMPORAL_ADDRESS to use the embedded server"
    return SealrunError("TRANSIENT", f"cannot reach Temporal at {server.address} ({cause}); {hint}")
