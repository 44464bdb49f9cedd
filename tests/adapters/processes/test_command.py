import pytest

from support.processes import build_python_command, needs_linux

OVERSIZED_METACHARACTER_TEXT = "'\"`touch marker` $(touch marker) {{ 7*7 }} \\ é\x81\u2082 $HOME\n" * 4000


async def test_failure_retains_output_and_quotes_tail(process_harness):
    call = await process_harness.run("seq 5000; echo broken >&2; exit 3")
    assert (call.failure.code, call.result["exit_code"], call.result["stderr"]) == ("EXIT", 3, "broken\n")
    assert call.result["stdout"].splitlines() == [str(n) for n in range(1, 5001)]
    assert call.failure.message.endswith("5000\nbroken")
    assert len(call.failure.message) <= 1000
    assert call.spawned and call.seconds > 0


async def test_timeout_retains_output(process_harness):
    call = await process_harness.run("echo so far; sleep 300", process_harness.create_spec({"timeout": 0.7}))
    assert (call.failure.code, call.result["stdout"]) == ("TIMEOUT", "so far\n")


async def test_signal_is_distinguished_from_exit_code(process_harness):
    call = await process_harness.run("kill -TERM $$")
    assert call.result["exit_code"] == 143
    assert "signal 15" in call.failure.message


async def test_declared_secrets_are_redacted_in_result_message_and_log(process_harness):
    process_harness.environment["TOKEN"] = 'hunter"2-hunter2'
    process_spec = process_harness.create_spec(secrets=("TOKEN",), log=process_harness.root / "log")
    call = await process_harness.run('echo "$TOKEN"; echo "$TOKEN" >&2; exit 1', process_spec)
    assert "hunter" not in call.model_dump_json() + process_spec.log.read_text()
    code = "import json, os; print(json.dumps({'a': [os.environ['TOKEN'], 1]}))"
    call = await process_harness.run(build_python_command(code), process_spec, parse_json=True)
    assert call.result == {"a": ["[redacted]", 1]}


async def test_error_names_unset_secret(process_harness):
    call = await process_harness.run("true", process_harness.create_spec(secrets=("ABSENT",)))
    assert (call.failure.code, call.spawned) == ("INVALID_CONFIG", False)
    assert "ABSENT" in call.failure.message


@pytest.mark.parametrize(
    "text", ["", "{", "NaN", "1e999", '"\\ud800"', "[" * 100_000], ids=lambda text: text[:9]
)
async def test_invalid_json_stdout_is_bad_result(process_harness, text):
    assert (await process_harness.run(["printf", "%s", text], parse_json=True)).failure.code == "BAD_RESULT"


@pytest.mark.parametrize(
    "command",
    ['printf %s "$ANSWER" > out', ["bash", "-ec", 'printf %s "${ANSWER}" | cat > out']],
    ids=["string", "list"],
)
async def test_oversized_variable_is_passed_to_shell_unchanged(process_harness, command):
    await process_harness.read_output(
        command, process_harness.create_spec(node_variables={"ANSWER": OVERSIZED_METACHARACTER_TEXT})
    )
    assert (process_harness.cwd / "out").read_bytes() == OVERSIZED_METACHARACTER_TEXT.encode()
    assert [path.name for path in process_harness.cwd.iterdir()] == ["out"]


async def test_oversized_argument_is_passed_to_shell_unchanged(process_harness):
    output = await process_harness.read_output(
        ["sh", "-c", 'printf %s "$0$1$2"', "a", OVERSIZED_METACHARACTER_TEXT, "z"]
    )
    assert output == f"a{OVERSIZED_METACHARACTER_TEXT}z"


@needs_linux
async def test_oversized_value_is_rejected_unless_shell_expands_it(process_harness):
    for call in (
        await process_harness.run(["echo", OVERSIZED_METACHARACTER_TEXT]),
        await process_harness.run(
            "printenv ANSWER",
            process_harness.create_spec(node_variables={"ANSWER": OVERSIZED_METACHARACTER_TEXT}),
        ),
    ):
        assert (call.failure.code, call.spawned) == ("BAD_INPUT", False)
        assert "128 KiB" in call.failure.message


@pytest.mark.parametrize(
    ("command", "env"), [([], {}), (["echo", "\0"], {}), ("true", {"A=": ""}), ("true", {"A": "\ud800"})]
)
async def test_invalid_argv_or_environment_is_bad_input(process_harness, command, env):
    call = await process_harness.run(command, process_harness.create_spec(node_variables=env))
    assert call.failure.code == "BAD_INPUT"
