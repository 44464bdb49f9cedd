"""ScenarioContext: the home directory, checkout, model server and sandbox of one conformance scenario."""

import json
import os
import subprocess
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from sealrun.adapters.engines.call import call_engine
from sealrun.adapters.engines.conformance.profiles import API_KEY, Profile
from sealrun.adapters.engines.conformance.protocols import Reply
from sealrun.adapters.engines.conformance.server import ModelServer
from sealrun.adapters.engines.registry import list_login_paths, load_engine
from sealrun.adapters.processes.runner import ProcessRunner
from sealrun.adapters.processes.spec import BackendName, Overlay, ProcessSpec, SandboxSpec
from sealrun.contracts.attempt import CallResult, EngineRequest, Lane, Limits


class ScenarioContext:
    def __init__(
        self,
        runner: ProcessRunner,
        profile: Profile,
        server: ModelServer,
        directory: Path,
        *,
        backend: BackendName | None = "landlock",
    ) -> None:
        self.runner, self.profile, self.server, self.backend = runner, profile, server, backend
        self.home, self.log_path = directory / "home", directory / "log"
        self.state_directory = directory / f"the state {'-' * 60}"  # Long, with a space.
        self.cwd, self.scratch = self.state_directory / "checkout", self.state_directory / "scratch"
        self.sandbox_cwd = directory / "workspace/checkout" if backend == "namespaces" else self.cwd
        """The path of `cwd` inside the sandbox."""
        search_path = os.environ["PATH"]
        for path in {self.home, self.cwd, self.sandbox_cwd, self.scratch}:
            path.mkdir(parents=True)
        subprocess.run(
            ["git", "init", "--quiet", "--template=", self.cwd], check=True, env={"PATH": search_path}
        )
        self.environment = {"PATH": search_path, "HOME": str(self.home), profile.key_variable: API_KEY}
        self.environment |= profile.environment(server.url)
        self.last_request: EngineRequest | None = None
        self.result: CallResult | None = None

    def build_process_spec(self, timeout: float = 90) -> ProcessSpec:
        sandbox_spec = self.backend and SandboxSpec(
            self.state_directory,
            hidden=list_login_paths(self.environment),
            backend=self.backend,
            checkout=Overlay(self.sandbox_cwd, self.cwd),
        )
        limits = Limits(timeout=timeout, grace=2)
        return ProcessSpec(
            self.cwd,
            self.scratch,
            self.environment,
            limits=limits,
            sandbox=sandbox_spec,
            log=self.log_path,
        )

    def build_request(self, **fields: Any) -> EngineRequest:
        lane = Lane(engine=self.profile.engine, model=self.profile.model)
        return EngineRequest(**{"lane": lane, "prompt": "Do the task.", **fields})

    async def call(self, *replies: Reply, timeout: float = 90, **fields: Any) -> CallResult:
        """Run one engine call in which the model returns `replies`. `fields` are EngineRequest fields."""
        self.server.set_replies(*replies)
        self.last_request = self.build_request(**fields)
        self.result = await call_engine(self.runner, self.last_request, self.build_process_spec(timeout))
        return self.result

    def sign_in(self) -> None:
        """Replace the API key with a login, if the profile has one."""
        if self.profile.login:
            del self.environment[self.profile.key_variable]
            write_text_files(
                self.home, {name: json.dumps(value) for name, value in self.profile.login.items()}
            )

    def list_files(self) -> set[str]:
        """Return the checkout's file paths, excluding `.git` and the globs in `Engine.droppings`."""
        names = {str(path.relative_to(self.cwd)) for path in self.cwd.rglob("*") if not path.is_dir()}
        ignored = (".git/*", *load_engine(self.profile.engine).droppings)
        return {name for name in names if not any(fnmatchcase(name, glob) for glob in ignored)}


def write_text_files(directory: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8")
