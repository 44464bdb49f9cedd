"""Passes arguments and variables that exceed the kernel's size limit (E2BIG) to a shell through a file."""

import os
import re
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import replace

from sealrun.adapters.processes.spec import ProcessSpec

_MAX_STRING_BYTES = 128 * 1024 - 1
_SHELLS = ("sh", "bash", "dash")
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def spill_oversized_values(
    process_spec: ProcessSpec, argv: Sequence[str]
) -> tuple[ProcessSpec, Sequence[str]]:
    """For `sh -c`, return a spec and argv that source oversized values from a file in the scratch directory.

    Such a variable cannot be exported, so only variables that the script itself expands are moved. Others
    remain in `node_variables` and fail the spawn: a program that read them would otherwise find them unset.
    """
    if len(argv) < 3 or os.path.basename(argv[0]) not in _SHELLS or not re.fullmatch("-[eux]*c", argv[1]):
        return process_spec, argv
    script, name, arguments = argv[2], argv[3:4], argv[4:]
    oversized_variables = {
        key: value
        for key, value in process_spec.node_variables.items()
        if _is_oversized(f"{key}={value}") and _expands_variable(script, key)
    }
    lines = [f"unset {key}; {key}={shlex.quote(value)}" for key, value in oversized_variables.items()]
    if any(map(_is_oversized, arguments)):
        lines, arguments = [*lines, f"set -- {shlex.join(arguments)}"], []
    if _is_oversized(script):
        lines, script = [*lines, script], ""
    if not lines:
        return process_spec, argv
    with tempfile.NamedTemporaryFile(dir=process_spec.scratch, prefix=".values-", delete=False) as file:
        file.write("\n".join(lines).encode())
    remaining_variables = {
        key: value for key, value in process_spec.node_variables.items() if key not in oversized_variables
    }
    sourcing_argv = [*argv[:2], f". {shlex.quote(file.name)}; {script}", *name, *arguments]
    return replace(process_spec, node_variables=remaining_variables), sourcing_argv


def _is_oversized(text: str) -> bool:
    """Return False for text with a NUL or invalid Unicode, which the runner rejects with a specific error."""
    try:
        return len(text.encode()) > _MAX_STRING_BYTES and "\0" not in text
    except UnicodeEncodeError:
        return False


def _expands_variable(script: str, name: str) -> bool:
    return bool(_VARIABLE_NAME.fullmatch(name) and re.search(rf"\$(?:\{{#?)?{name}\b", script))
