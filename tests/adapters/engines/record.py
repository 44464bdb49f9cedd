"""Record the real CLIs' output in the conformance scenarios, for `test_replay.py`.

PATH=.tools/engines/bin:$PATH python tests/adapters/engines/record.py [ENGINE...]
"""

import asyncio
import json
import os
import re
import sys
import tempfile
from pathlib import Path

from sealrun.adapters.engines.conformance.offline import build_offline_command, is_offline
from sealrun.adapters.engines.conformance.profiles import PROFILES
from sealrun.adapters.engines.conformance.scenario_context import ScenarioContext
from sealrun.adapters.engines.conformance.scenarios import SCENARIOS, NotApplicable
from sealrun.adapters.engines.conformance.server import ModelServer
from sealrun.adapters.processes.runner import ProcessRunner
from sealrun.adapters.sandbox.planner import SandboxPlanner

RECORDINGS_DIRECTORY = Path(__file__).with_name("recorded")
SCENARIO_NAMES = (
    *("text", "structured_answer", "structured_list", "schema_violation", "empty_answer", "file_edit"),
    *("denied_tool", "changed_model", "omitted_usage", "truncation", "cut_stream", "no_credentials"),
    *("shell_call", "unauthorized", "billing", "unknown_model", "rate_limit", "server_error", "quota"),
)


class RecordingRunner(ProcessRunner):
    async def run(self, process_spec, argv, *, on_stdout, on_stderr, **options):
        self.stdout, self.stderr = bytearray(), bytearray()
        self.process_exit = await super().run(
            process_spec,
            argv,
            on_stdout=lambda chunk: (self.stdout.extend(chunk), on_stdout(chunk)),
            on_stderr=lambda chunk: (self.stderr.extend(chunk), on_stderr(chunk)),
            **options,
        )
        return self.process_exit


def sanitize_output(output, directory):
    text = output.decode().replace(str(directory), "/attempt")
    text = re.sub(r"%2F[\w%.-]*%2Fcheckout", "checkout", text)
    text = re.sub(r"(file://)?/[\w./@-]*/node_modules/", "node_modules/", text)
    text = re.sub(r'"(capabilities|plugins)":\[.*?\](?=,")', r'"\1":[]', text)
    return [line for line in text.split("\n") if line and not line.lstrip().startswith("at ")]


async def record_scenario(recorder, profile, name):
    with tempfile.TemporaryDirectory() as directory, ModelServer() as server:
        context = ScenarioContext(recorder, profile, server, Path(directory).resolve())
        await SCENARIOS[name](context)
        return {
            "version": context.result.requested.adapter_version,
            "request": context.last_request.model_dump(mode="json", exclude_defaults=True),
            "stdout": sanitize_output(recorder.stdout, directory),
            "stderr": sanitize_output(recorder.stderr, directory),
            "exit_code": None if recorder.process_exit.stop_reason else recorder.process_exit.code,
        }


async def main(engines):
    RECORDINGS_DIRECTORY.mkdir(exist_ok=True)
    async with RecordingRunner(SandboxPlanner) as recorder:
        for engine in engines:
            recordings = {}
            for name in SCENARIO_NAMES:
                try:
                    recordings[name] = await record_scenario(recorder, PROFILES[engine], name)
                except NotApplicable:
                    continue
            (RECORDINGS_DIRECTORY / f"{engine}.json").write_text(json.dumps(recordings, indent=1) + "\n")


if __name__ == "__main__":
    if not is_offline():
        os.execvp("unshare", build_offline_command([sys.executable, *sys.argv]))
    asyncio.run(main(sys.argv[1:] or PROFILES))
