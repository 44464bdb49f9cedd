"""Build a CallResult from the transcript and the process exit."""

from collections.abc import Collection
from typing import Any

from sealrun.adapters.engines.error_patterns import classify_error
from sealrun.adapters.engines.output_parser import OutputParser
from sealrun.adapters.engines.registry import load_engine
from sealrun.adapters.engines.transcript import Transcript
from sealrun.adapters.processes.environment import get_declared_secrets
from sealrun.adapters.processes.exit_status import ProcessExit
from sealrun.adapters.processes.redaction import format_diagnostic, redact_json, redact_values
from sealrun.adapters.processes.spec import ProcessSpec
from sealrun.contracts.attempt import AssistantPart, CallResult, Limits, Part, StructuredPart
from sealrun.contracts.digests import encode_canonical
from sealrun.contracts.failures import Failure, SealrunError, TransportFailure
from sealrun.contracts.results import check_schema, measure_parts, parse_marked_result

_MIN_CREDENTIAL_CHARACTERS = 8
"""A shorter value, such as the key "none" or a `.env` value "test", stays in an answer unless declared."""


def build_call_result(
    parser: OutputParser,
    process_exit: ProcessExit,
    process_spec: ProcessSpec,
    secrets: Collection[str],
    seconds: float,
) -> CallResult:
    """Return the result without its identities. `seconds` is the call's duration, including cleanup."""
    transcript, limits = parser.transcript, process_spec.limits
    long_secrets = [secret for secret in secrets if len(secret) >= _MIN_CREDENTIAL_CHARACTERS]
    parts, failure = _build_parts(transcript, {*long_secrets, *get_declared_secrets(process_spec).values()})
    process_failure = _find_process_failure(parser, process_exit, limits)
    if process_exit.survivors or process_exit.stop_reason in ("output", "memory"):
        failure, process_failure = process_exit.get_failure(limits), None
    elif not transcript.answered:
        failure, process_failure = process_failure or _build_no_answer_failure(parser), None
    elif seconds >= limits.timeout + limits.grace:
        failure = Failure(
            code="TIMEOUT", message=f"the CLI exceeded the {limits.timeout:g} s timeout and the grace period"
        )
    elif seconds > limits.timeout and not process_failure:
        process_failure = Failure(
            code="TIMEOUT", message=f"the CLI exited after the {limits.timeout:g} s timeout"
        )
    if measure_parts(parts) > limits.max_output:
        message = f"the messages exceed max_output, {limits.max_output:,} bytes"
        parts, failure = (), Failure(code="OUTPUT_LIMIT", message=message)
    result = None
    if not failure:
        try:
            result = _extract_result(parts, transcript.request.result_schema)
        except SealrunError as error:
            failure = error.failure

    def build_failure_fields(raw_failure: Failure) -> dict[str, Any]:
        message = _repair_surrogates(f"{transcript.request.lane.engine}: {raw_failure.message}")
        return {"code": raw_failure.code, "message": format_diagnostic(message, secrets)}

    transport_failure = None
    if process_failure:
        failure_fields = build_failure_fields(process_failure)
        transport_failure = TransportFailure(**failure_fields, exit_code=process_exit.code)
    return CallResult(
        failure=Failure(**build_failure_fields(failure)) if failure else None,
        transport_failure=transport_failure,
        result=result,
        parts=parts,
        usage=transcript.usage,
        resets_at=transcript.resets_at if failure and failure.code == "QUOTA" else None,
        spawned=True,
        confined=process_exit.confined,
        seconds=seconds,
    )


def _find_process_failure(parser: OutputParser, process_exit: ProcessExit, limits: Limits) -> Failure | None:
    """Return the failure of the process or its turn, whether or not there is an answer."""
    error = parser.transcript.error
    # Some CLIs report termination on timeout as an error of their own.
    if error and (
        process_exit.stop_reason != "timeout" or error.code not in ("UNKNOWN", "BAD_RESULT", "TRANSIENT")
    ):
        return error.failure
    if process_exit.stop_reason == "timeout":
        return process_exit.get_failure(limits)
    if parser.parse_error:
        return Failure(code="BAD_RESULT", message=parser.parse_error + _format_output_tail(parser))
    if process_exit.stop_reason == "requested":
        exit_timeout = Failure(
            code="TIMEOUT", message="the CLI did not exit after its answer, and was stopped"
        )
        return exit_timeout if parser.transcript.answered else None
    if process_exit.code == 0:
        return None
    output_tail = _format_output_tail(parser)
    exit_description = (
        f"was killed by signal {process_exit.signal}"
        if process_exit.code is None
        else f"exited with {process_exit.code}"
    )
    if (code := classify_error(output_tail) or "EXIT") == "INVALID_CONFIG":
        engine = load_engine(parser.transcript.request.lane.engine)
        exit_description += f" (the tested version is {engine.tested}; to upgrade: {engine.install})"
    return Failure(code=code, message=f"the CLI {exit_description}{output_tail}")


def _build_no_answer_failure(parser: OutputParser) -> Failure:
    if parser.transcript.ended:
        return Failure(code="BAD_RESULT", message="the turn ended with no answer")
    output_tail = _format_output_tail(parser)
    return Failure(
        code=classify_error(output_tail) or "BAD_RESULT",
        message=f"the CLI exited with no answer{output_tail}",
    )


def _format_output_tail(parser: OutputParser) -> str:
    """Return the last complete lines of output. A partial line could hold an unredactable secret fragment."""
    tail_lines: list[bytes] = []
    for line in reversed(bytes(parser.stderr.strip() or parser.preamble.strip()).rsplit(b"\n", 40)[-40:]):
        if tail_lines and sum(map(len, tail_lines)) + len(line) > 850:
            break
        if not line.lstrip().startswith(b"at "):  # JavaScript stack frames would displace the error message.
            tail_lines.insert(0, line)
    text = b"\n".join(tail_lines).decode(errors="replace")
    return f": {text}" if text else ""


def _build_parts(transcript: Transcript, secrets: Collection[str]) -> tuple[tuple[Part, ...], Failure | None]:
    """Return the parts, unmodified except for redaction of `secrets`, and a failure if one is invalid."""
    structured = transcript.structured if transcript.answered else None
    texts = [redact_values("".join(chunks), secrets) for chunks in transcript.messages]
    final_index = len(texts) - 1 if transcript.answered and not structured else None
    parts: list[Part] = [
        AssistantPart(text=_repair_surrogates(text), final=index == final_index)
        for index, text in enumerate(texts)
    ]
    if structured:
        try:
            encode_canonical(structured[0])
        except ValueError as error:
            return tuple(parts), Failure(code="BAD_RESULT", message=f"the structured answer is {error}")
        parts.append(StructuredPart(value=redact_json(structured[0], secrets)))
    elif final_index is not None and _has_lone_surrogate(texts[final_index]):
        return tuple(parts), Failure(code="BAD_RESULT", message="the answer is not valid Unicode")
    return tuple(parts), None


def _extract_result(parts: tuple[Part, ...], schema: dict[str, Any] | None) -> Any:
    final_part = parts[-1]
    if isinstance(final_part, AssistantPart) and schema is None:
        return final_part.text
    value = final_part.value if isinstance(final_part, StructuredPart) else parse_marked_result(parts)
    if schema is not None:
        check_schema(value, schema)
    return value


def _has_lone_surrogate(text: str) -> bool:
    return _repair_surrogates(text) != _repair_surrogates(text, "ignore")


def _repair_surrogates(text: str, errors: str = "replace") -> str:
    """Join surrogate pairs that were split across events. Handle lone surrogates according to `errors`."""
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", errors)
