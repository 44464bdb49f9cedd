"""`ProcessSpec`: the directories, environment, limits and sandbox settings of one process tree."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sealrun.contracts.attempt import Limits
from sealrun.contracts.digests import digest_bytes

BackendName = Literal["namespaces", "landlock"]


@dataclass(frozen=True)
class Overlay:
    """A directory that a process sees at `mount_point`: `upper` over the read-only `lowers`."""

    mount_point: Path
    upper: Path
    lowers: tuple[Path, ...] = ()
    """From top to bottom."""
    work_directory: Path | None = None
    """Required with `lowers`: the overlayfs workdir, on the same file system as `upper`."""


@dataclass(frozen=True)
class SandboxSpec:
    """Per-attempt sandbox settings. The user's credentials and startup files are always protected."""

    state_directory: Path
    """Inaccessible, except for the checkout, scratch and cache directories of this attempt."""
    workspace: Path | None = None
    """The workspace root, if on this machine. Never writable; readable only within `internal_readable`."""
    internal_readable: tuple[Path, ...] = ()
    """Granted by Sealrun, even inside denied directories: git's objects, an engine's executable."""
    writable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    """Additional files and directories to deny: engine logins, the worker's credentials."""
    denied_ports: frozenset[int] = frozenset()
    backend: BackendName = "landlock"
    node_readable: tuple[Path, ...] = ()
    """The node's `readable` paths. They cannot override a denied path."""
    programs: tuple[Path, ...] = ()
    """Executables whose installation directories stay visible inside a private directory such as /tmp."""
    checkout: Overlay | None = None
    """The writable directory that contains `ProcessSpec.cwd`. Default: `cwd`, at its own path."""
    caches: tuple[Overlay, ...] = ()
    """Under `landlock`, this and `checkout` have no lower layer, and are used at the path of `upper`."""


@dataclass(frozen=True)
class ProcessSpec:
    cwd: Path
    """The path outside the sandbox. See `sandbox_cwd`."""
    scratch: Path
    """An empty directory for temporary data, outside `cwd`. Its creator empties it afterwards."""
    caller_environment: Mapping[str, str]
    """The caller's or the worker's variables. A process inherits only the allowlisted ones."""
    node_variables: Mapping[str, str] = field(default_factory=dict)
    """The variables of the node's `env` key."""
    secrets: tuple[str, ...] = ()
    """Names in `caller_environment` that the node declares. Their values are redacted."""
    limits: Limits = field(default_factory=Limits)
    sandbox: SandboxSpec | None = None
    log: Path | None = None
    """Output is appended here, redacted, as it arrives."""
    run_id: str = "standalone"
    attempt_id: str = field(default_factory=lambda: digest_bytes(secrets.token_bytes(32)))
    tool_variables: tuple[tuple[str, str], ...] = ()
    """Variables that direct tools to the attempt's caches. They override `caller_environment`."""
    relocations: tuple[tuple[str, str], ...] = ()
    """Pairs of a user's directory and its copy. Variables that refer to the first are set to the second."""
    redacted_values: tuple[str, ...] = ()
    """Masked in logs and failure messages, like the values of `secrets`."""

    @property
    def checkout(self) -> Overlay:
        return (self.sandbox and self.sandbox.checkout) or Overlay(self.cwd, self.cwd)

    @property
    def sandbox_cwd(self) -> Path:
        """`cwd` as the process sees it."""
        checkout = self.checkout
        if checkout.mount_point == checkout.upper:
            return self.cwd
        return checkout.mount_point / self.cwd.relative_to(checkout.upper)
