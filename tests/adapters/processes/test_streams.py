import asyncio
import json
import tracemalloc

import pytest

from sealrun.contracts.failures import SealrunError
from support.async_wait import wait_until_async
from support.processes import build_python_command, needs_linux, write_file

KEY = "a-credential-of-no-known-format"


async def test_large_stdin_is_delivered_completely_then_closed(process_harness):
    data = bytes(range(256)) * 20_000
    process_exit, stdout, _ = await process_harness.spawn(["cat"], stdin=data)
    assert (process_exit.code, stdout) == (0, data)
    assert (await process_harness.spawn(["cat"]))[1] == b""


async def test_command_succeeds_without_reading_stdin(process_harness):
    assert (await process_harness.spawn(["true"], stdin=b"x" * 2**22))[0].code == 0


async def test_large_stdout_line_and_stderr_are_delivered(process_harness):
    code = "import sys; sys.stderr.write('e' * 2**20); print('o' * 2**23)"
    process_exit, stdout, stderr = await process_harness.spawn(
        build_python_command(code), process_harness.create_spec(log=process_harness.root / "log")
    )
    assert (process_exit.code, len(stdout), len(stderr)) == (0, 2**23 + 1, 2**20)
    assert (process_harness.root / "log").stat().st_size == len(stdout) + len(stderr)


@pytest.mark.parametrize(("limit", "expected_stop_reason"), [(10, None), (9, "output")])
async def test_output_limit_counts_exact_bytes_of_both_streams(process_harness, limit, expected_stop_reason):
    process_spec = process_harness.create_spec({"max_output": limit})
    process_exit, stdout, stderr = await process_harness.spawn(
        ["sh", "-c", "printf 12345; printf 12345 >&2"], process_spec
    )
    assert (process_exit.stop_reason, len(stdout + stderr)) == (expected_stop_reason, limit)


async def test_unbounded_output_is_stopped_without_buffering(process_harness):
    process_spec = process_harness.create_spec({"max_output": 2**25}, log=process_harness.root / "log")
    tracemalloc.start()
    try:
        process_exit, _, _ = await process_harness.spawn(["cat", "/dev/zero"], process_spec, on_stdout=len)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert process_exit.get_failure(process_spec.limits).code == "OUTPUT_LIMIT"
    assert peak_bytes < 2**22


@needs_linux
async def test_memory_limit_includes_orphaned_descendants(process_harness):
    code = """
import os, time
for _ in range(4):
    if not os.fork():
        os.setsid()
        if not os.fork():
            buffer = b"x" * 30 * 2**20
            time.sleep(300)
        os._exit(0)
time.sleep(300)
"""
    call = await process_harness.run(
        build_python_command(code), process_harness.create_spec({"max_memory": 100 * 2**20})
    )
    assert call.failure.code == "MEMORY_LIMIT"
    assert "100 MiB" in call.failure.message


@needs_linux
async def test_pages_shared_by_forks_count_once(process_harness):
    code = "import os, time; buffer = b'x' * 40 * 2**20; os.fork(); os.fork(); time.sleep(0.7)"
    process_spec = process_harness.create_spec({"max_memory": 100 * 2**20})
    assert (await process_harness.run(build_python_command(code), process_spec)).failure is None


async def test_log_is_streamed_and_redacts_key_split_across_writes(process_harness):
    process_spec, stop = process_harness.create_spec(log=process_harness.root / "logs/a.log"), asyncio.Event()
    script = (
        f"printf 'begun {KEY[:9]}'; printf {KEY[:12]} >&2; until [ -e go ]; do sleep 0.01; done; "
        f"echo {KEY[9:]}; echo {KEY[12:]} >&2"
    )
    call = asyncio.create_task(
        process_harness.spawn(["sh", "-c", script], process_spec, get_secrets=lambda: [KEY], stop=stop)
    )
    await wait_until_async(lambda: process_spec.log.exists() and process_spec.log.read_text() == "begun ")
    write_file(process_harness.cwd / "go")
    assert (await call)[1] == f"begun {KEY}\n".encode()
    assert process_spec.log.read_text() == "begun [redacted]\n[redacted]\n"
    assert process_spec.log.stat().st_mode & 0o777 == 0o600


async def test_environment_applies_allowlist_and_precedence(process_harness):
    process_harness.environment |= {
        "UNRELATED": "x",
        "TEMPORAL_ADDRESS": "x",
        "SSH_AUTH_SOCK": "x",
        "TOKEN": "declared",
    }
    process_harness.environment |= {"TZ": "caller", "PIP_INDEX_URL": "https://me:pw@index.example/simple"}
    process_spec = process_harness.create_spec(
        secrets=("TOKEN",), node_variables={"B": "node", "OBVERSA_RUN_ID": "forged"}
    )
    engine_variables = {"TZ": "engine", "TOKEN": "engine", "B": "engine", "OBVERSA_ATTEMPT_ID": "forged"}
    _, stdout, _ = await process_harness.spawn(
        build_python_command("import json, os; print(json.dumps(dict(os.environ)))"),
        process_spec,
        engine_variables=engine_variables,
    )
    child_variables = json.loads(stdout)
    assert not child_variables.keys() & {"UNRELATED", "TEMPORAL_ADDRESS", "SSH_AUTH_SOCK"}
    expected_variables = {
        "TZ": "engine",
        "TOKEN": "declared",
        "B": "node",
        "TMPDIR": str(process_harness.scratch),
        "PIP_INDEX_URL": "https://index.example/simple",
        "OBVERSA_HEADLESS": "1",
        "OBVERSA_RUN_ID": "standalone",
        "OBVERSA_ATTEMPT_ID": process_spec.attempt_id,
    }
    assert child_variables.items() >= expected_variables.items()


async def test_program_name_is_resolved_with_child_path(process_harness):
    tool = write_file(process_harness.root / "tools/tool", "#!/bin/sh\necho found", 0o755)
    output = await process_harness.read_output(
        ["tool"], process_harness.create_spec(node_variables={"PATH": str(tool.parent)})
    )
    assert output == "found\n"


@pytest.mark.parametrize("name", ["no-such-program", "./absent", "./not-executable", "./no-interpreter", "/"])
async def test_missing_or_non_executable_program_is_missing_cli(process_harness, name):
    write_file(process_harness.cwd / "not-executable")
    write_file(process_harness.cwd / "no-interpreter", "#!/no/such/shell\n", 0o755)
    with pytest.raises(SealrunError) as error_info:
        await process_harness.spawn([name])
    assert error_info.value.code == "MISSING_CLI"
    assert name in error_info.value.message


@needs_linux
async def test_command_starts_without_blocked_or_ignored_signals(process_harness):
    masks = await process_harness.read_output(["grep", "-E", "SigBlk|SigIgn", "/proc/self/status"])
    assert [int(line.split()[1], 16) & 0x7FFFFFFF for line in masks.splitlines()] == [0, 0]
