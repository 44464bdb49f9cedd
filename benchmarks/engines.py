"""Benchmark of a confined engine turn, compared with calling the CLI directly. Needs .ci/install-engines."""

import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from rows import Row, measure_best, run_and_print

from sealrun.adapters.engines.conformance.offline import build_offline_command
from sealrun.adapters.engines.conformance.profiles import PROFILES
from sealrun.adapters.engines.conformance.protocols import Reply
from sealrun.adapters.engines.conformance.scenario_context import ScenarioContext
from sealrun.adapters.engines.conformance.server import ModelServer
from sealrun.adapters.engines.engine import Call
from sealrun.adapters.engines.registry import load_engine
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.processes.runner import ProcessRunner
from sealrun.adapters.sandbox.planner import SandboxPlanner
from sealrun.adapters.sandbox.selection import BackendSelector

SECONDS_PER_ENGINE = 12


def measure_rows(work_directory: Path) -> Iterator[Row]:
    engines_directory = Path(
        os.environ.get("SEALRUN_TEST_ENGINES") or Path(__file__).parents[1] / ".tools/engines"
    )
    if not (engines_directory / "bin").is_dir():
        print(f"engines: skipped; run .ci/install-engines {engines_directory}", file=sys.stderr)
        return
    env = {**os.environ, "PATH": f"{engines_directory.absolute() / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    for name in PROFILES:
        command = build_offline_command([sys.executable, __file__, name, str(work_directory / name)])
        sealrun_ms, direct_ms = json.loads(subprocess.check_output(command, env=env))
        goal = round(max(1.1, 1 + 50 / direct_ms), 2)
        yield Row(f"A turn of {name}", sealrun_ms, "the CLI called bare", direct_ms, goal)


async def measure_turn(name: str, directory: Path) -> tuple[float, float]:
    """Return the best (Sealrun, direct) times in ms.

    The direct call has the same arguments, and keeps its state between turns, as a user's CLI does.
    """
    engine, home = load_engine(name), directory / "direct"
    sealrun_times, direct_times = [], []
    async with ProcessRunner(SandboxPlanner) as runner:
        backend = await BackendSelector(runner, StateDirectory(directory / "probe")).select_backend()
        with ModelServer() as server:
            context = ScenarioContext(runner, PROFILES[name], server, directory, backend=backend)
            launch = engine.launch(Call(context.build_request(), context.cwd, home, context.environment))
            launch.write_files(home)
            env = {**context.environment, "TMPDIR": str(directory)}
            env |= {**engine.private_environment(home), **launch.env}

            def call_directly() -> None:
                argv, prompt = [name, *launch.args], launch.stdin.encode()
                subprocess.run(argv, input=prompt, env=env, cwd=context.cwd, capture_output=True, check=True)

            deadline = time.monotonic() + SECONDS_PER_ENGINE
            while len(sealrun_times) < 3 or time.monotonic() < deadline:
                start = time.perf_counter()
                result = await context.call(Reply("Done."))
                sealrun_times.append((time.perf_counter() - start) * 1000)
                assert result.result == "Done.", result.failure
                direct_times.append(measure_best(1, call_directly))
    return min(sealrun_times), min(direct_times)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(asyncio.run(measure_turn(sys.argv[1], Path(sys.argv[2])))))
    else:
        run_and_print(measure_rows)
