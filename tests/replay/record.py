"""Records each scenario's history in a new directory: `python tests/replay/record.py NAME [SCENARIO...]`.

Record again after a change to the commands that a workflow issues. A directory that has histories is
refused.
"""

import asyncio
import gzip
import re
import socket
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from replay.scenarios import SCENARIOS

from support.cli_harness import CliHarness
from support.histories import fetch_decrypted_history, iter_payloads
from support.projects import Project


def anonymize_history(history, directory):
    """Serialize `history` without the recording machine's paths, stack traces, identities and host name."""
    for payload in iter_payloads(history):
        data = payload.data.replace(bytes(directory), b"/example")
        payload.data = re.sub(rb'"stack_trace":"(\\.|[^"\\])*"', b'"stack_trace":""', data)
    for event in history.events:
        attributes = getattr(event, event.WhichOneof("attributes"))
        if hasattr(attributes, "identity"):
            attributes.identity = "recorder"
    host = f"@{socket.gethostname()}".encode()
    return history.SerializeToString().replace(host, b"@" + b"x" * (len(host) - 1))


async def record_scenario(scenario, expected_status, output_directory):
    with tempfile.TemporaryDirectory() as name, CliHarness(directory := Path(name).resolve()) as harness:
        client = await harness.connect()
        report = await scenario(client, Project(directory), harness)
        assert report.status == expected_status, report
        while [e async for e in client.temporal.list_workflows("ExecutionStatus = 'Running'")]:
            await asyncio.sleep(0.1)
        executions = sorted([e async for e in client.temporal.list_workflows()], key=lambda e: e.start_time)
        for index, execution in enumerate(executions):
            data = anonymize_history(
                await fetch_decrypted_history(client, execution.id, execution.run_id), directory
            )
            (output_directory / f"{scenario.__name__.removeprefix('run_')}-{index}.pb.gz").write_bytes(
                gzip.compress(data, mtime=0)
            )


if __name__ == "__main__":
    target_directory = Path(__file__).with_name("histories") / sys.argv[1]
    if any(target_directory.glob("*.pb.gz")):
        sys.exit(f"{target_directory} already has histories: record into a new directory")
    target_directory.mkdir(parents=True, exist_ok=True)
    for selected_scenario, final_status in SCENARIOS.items():
        if selected_scenario.__name__.removeprefix("run_") in sys.argv[2:] or len(sys.argv) == 2:
            asyncio.run(record_scenario(selected_scenario, final_status, target_directory))
