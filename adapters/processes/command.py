"""Execution of a `run` node's command, and conversion of its exit and output to a `CallResult`."""

import json
import signal
from collections.abc import Sequence
from typing import Any

from sealrun.adapters.processes.environment import list_secret_values
from sealrun.adapters.processes.exit_status import ProcessExit
from sealrun.adapters.processes.oversized_values import spill_oversized_values
from sealrun.adapters.processes.redaction import format_diagnostic, redact_json, redact_text, redact_values
from sealrun.adapters.processes.runner import Runner
from sealrun.adapters.processes.spec import ProcessSpec
from sealrun.contracts.attempt import CallResult
from sealrun.contracts.digests import encode_canonical
from sealrun.contracts.failures import Failure, SealrunError

_TAIL_CHARACTERS = 450


async def run_command(
    runner: Runner, process_spec: ProcessSpec, command: str | Sequence[str], *, parse_json: bool = False
) -> CallResult:
    """Run `command`, through `sh -c` if it is a string. Return a failure with its output; do not raise it."""
    stdout, stderr = bytearray(), bytearray()
    secrets: list[str] = []
    try:
        secrets = list_secret_values(process_spec)
        process_spec, argv = spill_oversized_values(
            process_spec, ["/bin/sh", "-c", command] if isinstance(command, str) else command
        )
        process_exit = await runner.run(process_spec, argv, on_stdout=stdout.extend, on_stderr=stderr.extend)
    except SealrunError as error:
        return CallResult(failure=Failure(code=error.code, message=format_diagnostic(error.message, secrets)))
    out_text, err_text = (redact_values(data.decode(errors="replace"), secrets) for data in (stdout, stderr))
    result: Any = {
        "exit_code": 128 + process_exit.signal if process_exit.signal else process_exit.code,
        "stdout": out_text,
        "stderr": err_text,
    }
    limit_failure = process_exit.get_failure(process_spec.limits)
    failure = limit_failure or _build_exit_failure(process_exit, out_text, err_text)
    if parse_json and not failure:
        try:
            result = _parse_json_output(stdout, secrets)
        except (ValueError, RecursionError) as error:
            message = f"The node has a `schema`, but its stdout is not JSON ({error}). It begins: {out_text}"
            failure = Failure(code="BAD_RESULT", message=format_diagnostic(message, secrets))
    return CallResult(
        result=result,
        failure=failure,
        spawned=True,
        confined=process_exit.confined,
        seconds=process_exit.seconds,
    )


def _build_exit_failure(process_exit: ProcessExit, *outputs: str) -> Failure | None:
    if process_exit.code == 0 and not process_exit.stop_reason:
        return None
    if process_exit.stop_reason:
        return Failure(code="INTERRUPTED", message="The worker shut down while the command ran.")
    description = f"exited with code {process_exit.code}"
    if process_exit.signal:
        description = f"was ended by signal {process_exit.signal} ({signal.strsignal(process_exit.signal)})"
    texts = [redact_text(output, ()).strip() for output in outputs if output.strip()]
    max_characters = 2 * _TAIL_CHARACTERS // max(len(texts), 1)
    tails = [text if len(text) <= max_characters else "…" + text[-max_characters:] for text in texts]
    return Failure(
        code="EXIT", message="\n".join([f"The command {description}{':' if tails else '.'}", *tails])
    )


def _parse_json_output(stdout: bytearray, secrets: list[str]) -> Any:
    value = json.loads(stdout.decode())
    encode_canonical(value)  # Rejects values that Python parses but JSON does not allow, such as NaN.
    return redact_json(value, secrets)
