"""The environment variables of a child process: the allowlist, declared secrets and attempt markers."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from sealrun.adapters.processes.orphan_cleanup import ATTEMPT_ID_VARIABLE
from sealrun.adapters.processes.spec import ProcessSpec
from sealrun.adapters.toolchains.locations import list_tool_variables
from sealrun.contracts.failures import SealrunError

_UPPERCASE_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_GENERAL_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TZ", "LANG", "LANGUAGE", "CI", "NO_COLOR"),
    *("LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME"),
    *("LOCALE_ARCHIVE", "LD_LIBRARY_PATH", "SDKROOT", "DEVELOPER_DIR", "NIX_LD", "NIX_LD_LIBRARY_PATH"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NIX_SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
)
_PROXY_VARIABLES = frozenset((*_UPPERCASE_PROXY_VARIABLES, *map(str.lower, _UPPERCASE_PROXY_VARIABLES)))
_INHERITED_VARIABLES = _PROXY_VARIABLES.union(_GENERAL_VARIABLES, list_tool_variables())
_URL_USERINFO = re.compile(r"(?<=://)[^/@\s]+@")
_URL_PASSWORD = re.compile(r"://[^/@\s:]*:([^/@\s]+)@")


def filter_inherited_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the allowlisted variables of `environment`. Strip credentials from URLs, except proxy URLs."""
    variables = {name: value for name, value in environment.items() if name in _INHERITED_VARIABLES}
    for name, value in variables.items():
        if "@" in value and name not in _PROXY_VARIABLES:
            variables[name] = _URL_USERINFO.sub("", value)
    return {"PATH": os.defpath} | variables


def list_secret_values(process_spec: ProcessSpec) -> list[str]:
    """Return the values to redact: declared secrets, `redacted_values` and inherited proxy passwords."""
    proxies = (
        process_spec.caller_environment.get(name, "")
        for uppercase_name in _UPPERCASE_PROXY_VARIABLES
        for name in (uppercase_name, uppercase_name.lower())
    )
    passwords = [password for proxy in proxies if "@" in proxy for password in _URL_PASSWORD.findall(proxy)]
    return [*get_declared_secrets(process_spec).values(), *process_spec.redacted_values, *passwords]


def build_child_environment(
    process_spec: ProcessSpec,
    base_variables: Mapping[str, str],
    engine_variables: Mapping[str, str],
    scratch: Path,
    python_hook: str | None,
) -> dict[str, str]:
    temporary_directory_variables = dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(scratch))
    if process_spec.sandbox and process_spec.sandbox.backend == "landlock":  # The JVM ignores TMPDIR.
        options = (f'"-Djava.io.tmpdir={scratch}"', base_variables.get("JAVA_TOOL_OPTIONS"))
        temporary_directory_variables["JAVA_TOOL_OPTIONS"] = " ".join(filter(None, options))
    variables = {
        **base_variables,
        **temporary_directory_variables,
        "PWD": str(process_spec.sandbox_cwd),
        **engine_variables,
        **get_declared_secrets(process_spec),
        **process_spec.node_variables,
    }
    if python_hook:
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, (python_hook, variables.get("PYTHONPATH"))))
    return variables | {
        "OBVERSA_HEADLESS": "1",
        "OBVERSA_RUN_ID": process_spec.run_id,
        ATTEMPT_ID_VARIABLE: process_spec.attempt_id,
    }


def get_declared_secrets(process_spec: ProcessSpec) -> dict[str, str]:
    if missing := [name for name in process_spec.secrets if name not in process_spec.caller_environment]:
        raise SealrunError(
            "INVALID_CONFIG",
            f"The node declares the secret {missing[0]}, which is not set. "
            "Export it where you start the run, or in the worker's environment.",
        )
    return {name: process_spec.caller_environment[name] for name in process_spec.secrets}
