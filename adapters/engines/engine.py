"""The Engine interface that adapters implement. Adapters start no process: `call.py` spawns the CLI."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from sealrun.adapters.engines.logins import Login
from sealrun.adapters.engines.notes import LogEntry
from sealrun.adapters.engines.transcript import Event, Transcript
from sealrun.contracts.attempt import EngineRequest
from sealrun.contracts.results import build_marker_instruction

Environment = Mapping[str, str]


@dataclass(frozen=True)
class Call:
    """A validated request, with the directories and environment that the CLI will run in."""

    request: EngineRequest
    cwd: Path
    """The working directory inside the sandbox. To read the files in it, use `project_directories`."""
    home: Path
    """An empty directory for the CLI's settings and state. It is removed after the call."""
    environment: Environment
    """The user's variables, overridden by the node's. The CLI inherits only those the engine declares."""
    confined: bool = False
    """Whether Sealrun's sandbox is enabled. Only then may the adapter disable the CLI's sandbox."""
    writable: tuple[Path, ...] = ()
    """Writable directories in addition to `cwd`."""
    node_env: Environment = field(default_factory=dict)
    """The node's `env`. The CLI receives all of it, except the variables that the adapter sets."""
    checkout_directories: tuple[Path, ...] = ()
    """The worker-side paths of `cwd` and each of its ancestors, up to the repository root."""

    @property
    def project_directories(self) -> dict[Path, Path]:
        """Sandbox path to worker-side path, for `cwd` and each of its ancestors in the repository."""
        return dict(
            zip((self.cwd, *self.cwd.parents), self.checkout_directories or (self.cwd,), strict=False)
        )

    def prompt(self, *, native_schema: bool = False) -> str:
        """Return the prompt. With a result schema and no `native_schema`, append the marker instruction."""
        schema = self.request.result_schema
        if schema is None or native_schema:
            return self.request.prompt
        return f"{self.request.prompt}\n\n{build_marker_instruction(schema)}"


@dataclass(frozen=True)
class Launch:
    """The arguments, input, environment and files with which to start the CLI."""

    args: Sequence[str]
    stdin: str = ""
    env: Environment = field(default_factory=dict)
    files: Mapping[str, str | Path] = field(default_factory=dict)
    """Maps a path relative to `Call.home` to file content (str) or to a symlink target (Path)."""
    capabilities: tuple[str, ...] = ()
    """Tools that cannot be disabled in the CLI, and that grant no more access than the declared tools."""
    secrets: tuple[str, ...] = ()
    """Additional credentials to redact, beyond those in `Engine.credentials` and in the logins."""
    blanked: tuple[str, ...] = ()
    """Variables that default to the empty string, so that no file in the repository can set them."""

    def write_files(self, home: Path) -> None:
        home.mkdir(exist_ok=True)
        for name, content in self.files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                (home / name).symlink_to(content)
            else:
                (home / name).write_bytes(content.encode())


class Engine(ABC):
    """The adapter for one coding-agent CLI. Instances are stateless."""

    name: str
    """The engine name in graphs, and the default executable name."""
    install: str
    """The shell command that installs or upgrades the CLI."""
    sign_in_hint: str = "follow its documentation"
    """Completes the sentence "To sign in to NAME, …"."""
    tested: str
    oldest: str = "0"
    """The minimum supported version. Older versions are rejected."""
    provider: str | None = None
    credentials: tuple[str, ...] = ()
    """Names of the secret environment variables. Their values are passed to the CLI and redacted."""
    variables: tuple[str, ...] = ()
    """Globs of other variables to pass to the CLI, such as a base URL."""
    droppings: tuple[str, ...] = ()
    """Globs of new files that the CLI generates in the checkout. They are excluded from the change."""
    shortcuts: Mapping[str, str] = {}
    """Variables that enable undocumented optimizations. They are set only for the `tested` version."""
    pieces: Mapping[str, str] = {}
    """Maps an event `type` to its streamed text field, so that a secret split across events is redacted."""
    enforces_token_limit: bool = False
    transcript: type[Transcript]

    @abstractmethod
    def launch(self, call: Call) -> Launch:
        """Build the command line for `call`. Raise `cannot(...)` for an unsupported tool or rule."""

    def narrate(self, event: Event) -> list[LogEntry] | None:
        """Return the log entries for `event`: `[]` to omit it, None if it may be another engine's event."""
        return None

    def private_environment(self, home: Path) -> dict[str, str]:
        """Return variables that redirect the CLI's settings and state to `home`, also in a version probe."""
        return {"HOME": str(home)}

    def user_paths(self, environment: Environment) -> tuple[Path, ...]:
        """Return the paths of the user's settings and login. The sandbox denies access to them."""
        return ()

    def programs(self, environment: Environment) -> tuple[Path, ...]:
        """Return programs under `user_paths` that the CLI runs. The sandbox can read their directories."""
        return ()

    def logins(self, environment: Environment, model: str | None) -> tuple[Login, ...]:
        return ()

    def identify(self, model: str | None) -> tuple[str | None, str | None]:
        """Return the provider and family of `model`."""
        return self.provider, None

    def secret_names(self, environment: Environment, model: str | None) -> tuple[str, ...]:
        return self.credentials

    def has_credentials(self, environment: Environment) -> bool:
        keys = map(environment.get, self.secret_names(environment, None))
        return any(keys) or any(login.read() for login in self.logins(environment, None))

    def inherited(self, environment: Environment, model: str | None) -> dict[str, str]:
        """Return the variables of `environment` that the CLI inherits."""
        globs = (*self.secret_names(environment, model), *self.variables)
        return {k: v for k, v in environment.items() if v and any(fnmatchcase(k, glob) for glob in globs)}


def user_folder(environment: Environment, variable: str, default: str) -> Path:
    """Return the directory in `environment[variable]`, or else `default` under the user's home."""
    home = Path(environment.get("HOME") or Path.home())
    return Path(environment.get(variable) or home / default).absolute()


def as_dict(value: Any) -> dict[str, Any]:
    """Return `value` if it is a dict, otherwise an empty dict. For unvalidated JSON."""
    return value if isinstance(value, dict) else {}
