"""The ports and credential paths that a worker denies to attempts, so that none can impersonate it."""

import os
from pathlib import Path

from temporalio.envconfig import ClientConfigProfile

from sealrun.adapters.config import ConfigFile
from sealrun.adapters.processes.supervisor import landlock
from sealrun.contracts.failures import SealrunError
from sealrun.hosts.temporal.connection import ServerConfig

DEFAULT_TEMPORAL_PORT = 7233
# Temporal's history, matching and worker services, its HTTP API, and the development server's UI.
_DEFAULT_AUXILIARY_PORTS = frozenset({7234, 7235, 7239, 7243, 8233})
_CREDENTIAL_PATH_VARIABLES = (
    *("SEALRUN_KEY_FILE", "SEALRUN_STORE", "TEMPORAL_CONFIG_FILE", "TEMPORAL_TLS_CLIENT_KEY_PATH"),
    *("SEALRUN_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
)


def get_server_ports(server: ServerConfig) -> frozenset[int]:
    """Return the ports of `server` to deny. Rules match ports, not hosts, so 80 and 443 stay allowed."""
    port = server.address.rstrip("/").rpartition(":")[2]
    ports = frozenset({int(port)} - {80, 443} if port.isdigit() else ())
    return ports | _DEFAULT_AUXILIARY_PORTS if DEFAULT_TEMPORAL_PORT in ports else ports


def get_credential_paths() -> tuple[Path, ...]:
    """Return the credential files and directories named by this process's environment and TLS settings."""
    values = filter(None, map(os.environ.get, _CREDENTIAL_PATH_VARIABLES))
    paths = [Path(value).expanduser() for value in values if "://" not in value and value != os.devnull]
    tls = ClientConfigProfile.load().tls
    if tls and isinstance(tls.client_private_key, Path):
        paths.append(tls.client_private_key)
    return tuple(path.absolute() for path in paths)


def check_confinement(server: ServerConfig, config: ConfigFile) -> None:
    """Raise if attempts could read the worker's credentials, unless `config` sets `confine: false`.

    The credentials authorize decisions on runs, so exposing them requires an explicit setting.
    """
    tls = server.options.get("tls")
    client_key = getattr(tls, "client_private_key", None)
    has_credentials = server.cipher or server.options.get("api_key") or client_key
    if has_credentials and config.read().confine and landlock.get_abi_version() < landlock.ABI_REFER:
        raise SealrunError(
            "INVALID_CONFIG",
            "this machine cannot confine attempts, so they could read the worker's credentials and approve "
            f"their own work; use Linux with Landlock, or accept that with `confine: false` in {config.path}",
        )
