"""The review page's settings: its origins, its token and the secrets derived from the token."""

import hmac
import os
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from sealrun.adapters.filesystem.private_files import read_or_create_file
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.sandbox.protected_paths import list_credential_paths
from sealrun.contracts.failures import SealrunError

LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_TOKEN = re.compile(r"[!-~]{32,512}")
_ORIGIN = re.compile(r"https?://([a-z0-9._-]+|\[[0-9a-f:]+\])(:\d{1,5})?")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


@dataclass(frozen=True)
class ReviewSettings:
    token: str = field(repr=False)
    actor: str
    """The name under which decisions are recorded, unless `user_header` is set."""
    public_origins: tuple[str, ...] = ()
    user_header: str | None = None
    temporal_ui_origins: tuple[str, ...] = ()

    def derive_secret(self, purpose: str) -> str:
        """Derive a secret for `purpose`. Leaking it reveals neither the token nor another secret."""
        return hmac.new(self.token.encode(), f"sealrun-review-1 {purpose}".encode(), "sha256").hexdigest()


def parse_host_name(host: str) -> str:
    return re.sub(r":\d+$", "", host).lower()


def normalize_origin(url: str) -> str:
    """Return `url` in the form of a browser's Origin header."""
    origin = url.lower().removesuffix("/")
    if not _ORIGIN.fullmatch(origin):
        raise SealrunError(
            "BAD_INPUT", f"{url[:200]!r} must be an address with no path, such as https://review.example.com"
        )
    return origin.removesuffix(_DEFAULT_PORTS[origin.partition(":")[0]])


def validate_public_origin(url: str) -> str:
    origin = normalize_origin(url)
    if origin.startswith("http:") and parse_host_name(urlsplit(origin).netloc) not in LOOPBACK_NAMES:
        hint = "put an https proxy in front of it, or reach it through an SSH tunnel"
        raise SealrunError("BAD_INPUT", f"{origin} would carry the token and your files in clear; {hint}")
    return origin


def load_or_create_token(state_directory: StateDirectory) -> str:
    path = state_directory.ensure_subdirectory("review") / "token"
    read_or_create_file(path, secrets.token_urlsafe(32).encode())
    return read_token_file(path)


def read_token_file(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return validate_token(file.read(4096), f"the token in {path}")
    except OSError as error:
        raise SealrunError("INVALID_CONFIG", f"cannot read the token file {path}: {error.strerror}") from None


def validate_token(text: str, source: str) -> str:
    if not _TOKEN.fullmatch(text.strip()):
        hint = "generate one with `openssl rand -hex 32`"
        raise SealrunError("INVALID_CONFIG", f"{source} must be one word of 32 to 512 characters; {hint}")
    return text.strip()


def check_hidden_from_attempts(token_file: Path, state_directory: StateDirectory) -> None:
    hidden_paths = [state_directory.root, *map(Path, list_credential_paths(os.environ))]
    if not any(token_file.resolve().is_relative_to(path.resolve()) for path in hidden_paths):
        raise SealrunError(
            "INVALID_CONFIG",
            f"attempts run on this machine and could read {token_file}; move it into {state_directory.root}",
        )
