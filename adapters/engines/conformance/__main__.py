"""Run the conformance scenarios for one engine, in a loopback-only network namespace."""

import argparse
import asyncio
import os
import pkgutil
import sys
import tempfile
import traceback
from pathlib import Path

from sealrun.adapters.engines.conformance.offline import build_offline_command, is_offline
from sealrun.adapters.engines.conformance.profiles import PROFILES, Profile
from sealrun.adapters.engines.conformance.scenario_context import ScenarioContext
from sealrun.adapters.engines.conformance.scenarios import SCENARIOS, NotApplicable
from sealrun.adapters.engines.conformance.server import ModelServer
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.processes.runner import ProcessRunner
from sealrun.adapters.processes.spec import BackendName
from sealrun.adapters.sandbox.planner import BACKENDS, SandboxPlanner
from sealrun.adapters.sandbox.selection import BackendSelector


async def run_scenario(
    runner: ProcessRunner, profile: Profile, name: str, backend: BackendName | None
) -> bool:
    with tempfile.TemporaryDirectory(prefix="sealrun-conformance-") as directory, ModelServer() as server:
        context = ScenarioContext(runner, profile, server, Path(directory).resolve(), backend=backend)
        try:
            await SCENARIOS[name](context)
        except NotApplicable:
            print(f"n/a    {name}", flush=True)
        except Exception:
            log = context.log_path.read_text(errors="replace")[-900:] if context.log_path.exists() else ""
            result = (
                context.result and context.result.model_dump_json(exclude={"requested", "effective"})[:1500]
            )
            print(f"FAILED {name}\n{traceback.format_exc(-2)}result: {result}\noutput: {log}\n", flush=True)
            return False
        else:
            print(f"passed {name}", flush=True)
    return True


async def run_scenarios(
    profile: Profile, names: list[str], *, confine: bool, sandbox: str | None, jobs: int
) -> bool:
    semaphore = asyncio.Semaphore(jobs)

    async def run_with_semaphore(name: str) -> bool:
        async with semaphore:
            return await run_scenario(runner, profile, name, backend)

    async with ProcessRunner(SandboxPlanner) as runner:
        with tempfile.TemporaryDirectory(prefix="sealrun-conformance-") as directory:
            selector = BackendSelector(runner, StateDirectory(Path(directory)))
            backend = await selector.select_backend(sandbox) if confine else None
        return all(await asyncio.gather(*map(run_with_semaphore, names)))


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("profile", help=f"{', '.join(PROFILES)}, or module:name of your own Profile")
    parser.add_argument("scenarios", nargs="*", help=f"default: all of {', '.join(SCENARIOS)}")
    parser.add_argument("--unconfined", action="store_true", help="as with `confine: false`")
    parser.add_argument("--sandbox", choices=BACKENDS, help="default: the strongest backend that works")
    parser.add_argument("--jobs", type=int, default=2, help="how many scenarios run at once")
    options = parser.parse_args()
    if unknown_scenarios := set(options.scenarios) - SCENARIOS.keys():
        parser.error(f"there is no scenario {min(unknown_scenarios)!r}")
    if not __debug__ or sys.platform != "linux" or options.jobs < 1:
        parser.error("the suite needs Linux, Python without -O, and at least one job")
    if not is_offline():
        os.execvp("unshare", build_offline_command([sys.executable, *sys.orig_argv[1:]]))
    try:
        profile = PROFILES.get(options.profile) or pkgutil.resolve_name(options.profile)
    except (ImportError, AttributeError, ValueError) as error:
        parser.error(f"there is no profile {options.profile!r}: {error}")
    names = options.scenarios or list(SCENARIOS)
    suite = run_scenarios(
        profile, names, confine=not options.unconfined, sandbox=options.sandbox, jobs=options.jobs
    )
    sys.exit(not asyncio.run(suite))


if __name__ == "__main__":
    main()
