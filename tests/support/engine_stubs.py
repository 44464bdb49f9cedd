"""Stub executables for testing the real adapters. Each test supplies the stub's Python source."""

import os
import sys
import textwrap

from sealrun.adapters.engines.call import call_engine
from sealrun.adapters.processes.spec import ProcessSpec
from sealrun.contracts.attempt import EngineRequest, Lane, Limits

PRELUDE = """\
import json, os, signal, sys, time
def emit(**event): print(json.dumps(event), flush=True)
def emit_text(text, id="m1", model="stub-model", **fields):
    content = [{"type": "text", "text": text}]
    emit(type="assistant", message={"id": id, "model": model, "content": content, **fields})
def emit_result(text="Done.", **fields):
    defaults = dict(type="result", subtype="success", is_error=False, num_turns=1, result=text)
    emit(**defaults | fields)
"""


class EngineStubs:
    """Writes and calls stubs. In a stub's source, `emit_text` and `emit_result` print Claude Code events."""

    def __init__(self, runner, directory):
        self.runner, self.directory = runner, directory
        self.cwd, self.scratch, self.home = (directory / name for name in ("cwd", "scratch", "home"))
        for path in (self.cwd, self.scratch, self.home):
            path.mkdir()
        self.environment = {"PATH": os.defpath, "HOME": str(self.home)}
        self.stub_count = 0

    def write(self, body, path=None):
        self.stub_count += 1
        path = path or self.directory / f"stub-{self.stub_count}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!{os.path.realpath(sys.executable)} -IS\n{PRELUDE}{textwrap.dedent(body)}")
        path.chmod(0o755)
        return str(path)

    async def call(self, body, engine="claude", *, model=None, **options):
        lane = Lane(engine=engine, model=model, executable=self.write(body), version="9.9.9")
        return await self.call_lane(lane, **options)

    async def call_lane(self, lane, *, limits=None, spec_fields=None, **request):
        limits = Limits(**{"timeout": 60, "grace": 1, **(limits or {})})
        process_spec = ProcessSpec(
            self.cwd, self.scratch, self.environment, limits=limits, **(spec_fields or {})
        )
        return await call_engine(
            self.runner, EngineRequest(lane=lane, **{"prompt": "Go.", **request}), process_spec
        )
