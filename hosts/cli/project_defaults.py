"""Resolve a ready graph's test command, engines and grants, and print each choice with its reason.

An option takes precedence over sealrun.yaml, and sealrun.yaml over detection.
"""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from sealrun.adapters.engines.registry import find_executable, load_engine
from sealrun.adapters.engines.selection import (
    ENGINE_PREFERENCE,
    EngineSelection,
    get_sign_in_hint,
    is_signed_in,
    list_installed_engines,
    select_engines,
)
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.settings_file import SettingsFile, read_settings_file
from sealrun.contracts.attempt import Lane
from sealrun.contracts.display import escape_unprintable
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.graph import Graph
from sealrun.contracts.project_settings import SETTINGS_FILE_NAME
from sealrun.hosts.cli import common
from sealrun.hosts.cli.settings_prompts import prompt_test_command, require_trust
from sealrun.hosts.graph_overrides import DEFAULT_REVIEWER, DEFAULT_WRITER, apply_overrides
from sealrun.hosts.temporal.connection import load_configured_server

TEST_INPUT_NAMES = ("test", "command")


@dataclass(frozen=True)
class ProjectDefaults:
    state_directory: StateDirectory
    file: SettingsFile
    is_local: bool
    """Whether attempts run on this machine, with this process's PATH and credentials."""
    as_json: bool

    def resolve_test_command(self, *, required: bool) -> str | None:
        """Return the test command. If there is none, prompt or raise if `required`, and else return None."""
        if command := self.file.settings.test:
            print_choice("test", command, SETTINGS_FILE_NAME)
            return command
        from sealrun.adapters.toolchains.command_detection import detect_test_commands

        workspace = self.file.path.parent
        detected = detect_test_commands(workspace, os.environ.get("PATH") if self.is_local else None)
        sources = [os.path.relpath(candidate.source, os.path.realpath(workspace)) for candidate in detected]
        if len(detected) == 1:
            print_choice("test", detected[0].command, f"detected from {sources[0]}")
            return detected[0].command
        if not required:
            return None
        problem = f"{workspace} declares no test command that Sealrun can run unattended"
        if detected:
            problem = f"{workspace} declares several test commands, in {' and '.join(sources)}"
        if not common.can_prompt(self.as_json, sys.stderr) or not workspace.is_dir():
            candidates = "".join(f"\n  {candidate.command}" for candidate in detected)
            message = f"{problem}; pass --test CMD, or set `test` in {SETTINGS_FILE_NAME}{candidates}"
            raise SealrunError("BAD_INPUT", message)
        click.echo(escape_unprintable(f"{problem}."), err=True)
        return prompt_test_command(
            self.state_directory, self.file, [candidate.command for candidate in detected]
        )

    def resolve_engines(
        self, engine: str | None = None, model: str | None = None, *, require_sign_in: bool
    ) -> EngineSelection | None:
        """Select engines, given the options `engine` and `model`. Return None if no engine is installed."""
        settings = self.file.settings
        if engine is None or settings.engine in (None, engine):  # A model belongs to one engine.
            model = model or settings.model
        explicit_reason = "--engine" if engine else SETTINGS_FILE_NAME
        if self.is_local and (name := engine or settings.engine):
            try:
                find_executable(Lane(engine=name), os.environ)
            except SealrunError as error:
                location = "--engine" if engine else self.file.format_location("engine")
                raise SealrunError(error.code, f"{location}: {error.message}") from None
        engine = engine or settings.engine
        if self.is_local:
            reasons = _list_local_candidates(require_sign_in, is_optional=bool(engine))
        else:
            available_engines = common.get_client().list_available_engines(ENGINE_PREFERENCE)
            reasons = dict.fromkeys(available_engines, "a worker has it")
            reasons = reasons or dict.fromkeys((DEFAULT_WRITER, DEFAULT_REVIEWER), "the graph's default")
        if not reasons and not engine:
            return None
        selection = select_engines(list(reasons), engine, model)
        writer, reviewer = selection.writer, selection.reviewer
        label = f"{writer.engine}, model {writer.model}" if writer.model else writer.engine
        print_choice("writer", label, explicit_reason if engine else reasons[writer.engine])
        if reviewer:
            print_choice("reviewer", reviewer.engine, f"{reasons[reviewer.engine]}; also the fallback")
        else:
            print_choice("reviewer", label, "no other engine is available")
        return selection

    def apply_to(self, graph: Graph, engines: EngineSelection | None) -> Graph:
        settings = self.file.settings
        for key, value in {"setup": settings.setup, **settings.get_grants()}.items():
            if value:
                print_choice(key, value if isinstance(value, str) else " ".join(value), SETTINGS_FILE_NAME)
        return apply_overrides(graph, settings, engines)


def load_project_defaults(workspace: Path, as_json: bool) -> ProjectDefaults:
    """Load sealrun.yaml. Raise BAD_INPUT if it is invalid, or has grants that the user does not accept."""
    state_directory = StateDirectory.locate()
    is_local = not load_configured_server(state_directory)
    if is_local and not workspace.is_dir():
        raise SealrunError("BAD_INPUT", f"the workspace {os.path.abspath(workspace)} is not a directory")
    file = read_settings_file(workspace)
    require_trust(state_directory, file, as_json)
    return ProjectDefaults(state_directory, file, is_local, as_json)


def configure_ready_graph(
    graph: Graph, inputs: dict[str, Any] | None, workspace: Path, as_json: bool
) -> tuple[Graph, dict[str, Any]]:
    """Apply the project defaults to a ready graph. If `inputs` is None, resolve no test command."""
    defaults = load_project_defaults(workspace, as_json)
    name = next(filter(graph.inputs.__contains__, TEST_INPUT_NAMES), None)
    if name and inputs is not None and name not in inputs:
        if command := defaults.resolve_test_command(required=False):
            inputs = {**inputs, name: command}
        else:
            print_choice("test", graph.inputs[name]["default"], f"the graph's default; set -i {name}=CMD")
    return defaults.apply_to(graph, defaults.resolve_engines(require_sign_in=False)), inputs or {}


def print_choice(label: str, value: str, reason: str) -> None:
    styled_reason = click.style(escape_unprintable(f"({reason})"), dim=True)
    click.echo(f"{label + ':':<10}{escape_unprintable(value)}  {styled_reason}", err=True)


def _list_local_candidates(require_sign_in: bool, *, is_optional: bool) -> dict[str, str]:
    """Map each usable engine, in order of preference, to the reason for selecting it."""
    installed = list_installed_engines(os.environ)
    reasons = {name: "signed in" for name in installed if is_signed_in(name, os.environ)}
    if not require_sign_in:
        # A wrapper script may supply the credentials, and a rejected call falls back at no cost.
        unverified = [name for name in installed if name in (DEFAULT_WRITER, DEFAULT_REVIEWER)]
        for name in unverified or ([] if reasons else installed):
            reasons.setdefault(name, "installed, no credentials found")
    elif not reasons and not is_optional:
        if not installed:
            commands = "".join(f"\n  {load_engine(name).install}" for name in ENGINE_PREFERENCE)
            raise SealrunError("MISSING_CLI", f"no engine is on PATH; install one of these:{commands}")
        lines = [
            f"found no credentials for {' or '.join(installed)}; sign in first.",
            *map(get_sign_in_hint, installed),
            f"If it is signed in by other means, pass --engine {installed[0]}.",
        ]
        raise SealrunError("AUTH", "\n".join(lines))
    return reasons
