"""The only git subprocess wrapper. It runs no hook or command that a repository configures."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from sealrun.contracts.failures import SealrunError

NO_USER_CONFIG = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
    "GIT_CONFIG_PARAMETERS": "",
    "GIT_ATTR_NOSYSTEM": "1",
}
"""Environment variables for the repositories that Sealrun creates."""

_OPTIONS = (
    *("-c", f"core.hooksPath={os.devnull}"),
    *("-c", "core.fsmonitor=false"),
    *("-c", "gc.auto=0"),
    *("-c", "maintenance.auto=false"),
    *("-c", "protocol.allow=never"),
    # The ownership check guards against configured commands, and the options above disable those.
    *("-c", "safe.directory=*"),
    "--no-pager",
)
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_FLUSH": "0",
    "LC_ALL": "C",
}


def select_config_variables(environment: Mapping[str, str] | None) -> dict[str, str]:
    """Return the variables that select or supply the user's git configuration. None is `os.environ`."""
    source = os.environ if environment is None else environment
    return {name: source[name] for name in source if _is_config_variable(name)}


def _is_config_variable(name: str) -> bool:
    return name in ("HOME", "XDG_CONFIG_HOME") or name.startswith("GIT_CONFIG_")


def run_git(
    args: Sequence[str | bytes | Path],
    *,
    cwd: Path,
    stdin: bytes = b"",
    extra_variables: Mapping[str, str] | None = None,
    check: bool = True,
    caller_environment: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """Run git with `extra_variables` set. Avoid commands that convert file contents: they run filters.

    `caller_environment` only selects the user's git configuration. It defaults to `os.environ`.
    """
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") and not _is_config_variable(name)
    }
    try:
        result = subprocess.run(
            ["git", *_OPTIONS, *args],
            cwd=cwd,
            input=stdin,
            env={
                **inherited,
                **select_config_variables(caller_environment),
                **_VARIABLES,
                **(extra_variables or {}),
            },
            capture_output=True,
        )
    except OSError as error:
        if error.filename == "git":
            raise SealrunError("MISSING_CLI", "git is not on the worker's PATH: install it") from None
        raise SealrunError("BAD_INPUT", f"cannot run git in {cwd}: {error.strerror}") from None
    if check and result.returncode:
        raise build_git_error(result, cwd)
    return result


def build_git_error(result: subprocess.CompletedProcess[bytes], cwd: Path) -> SealrunError:
    stderr = result.stderr.decode(errors="backslashreplace").strip()
    reason = stderr[-2000:] or f"exit code {result.returncode}"
    return SealrunError("BAD_INPUT", f"git failed in {cwd}: {reason}")
