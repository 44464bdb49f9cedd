"""Plans the install commands that update shared dependencies to match a checkout's project manifests."""

import os
import re
import shlex
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sealrun.adapters.filesystem.paths import ROOT_PATH, get_basename, get_parent, iter_parents, join_path
from sealrun.adapters.sharing.classification import compile_globs
from sealrun.adapters.sharing.plan import SharedRoot, SourceState
from sealrun.adapters.stores.base import ObjectError
from sealrun.adapters.toolchains.model import Installer, Toolchain
from sealrun.adapters.toolchains.table import PIP_ENVIRONMENT_DIRECTORIES, PYTHON, TOOLCHAINS
from sealrun.adapters.trees.objects import Files, TreeObjects

# An environment that uv created has no pip.
_PIP_INSTALL = (
    "if {python} -m pip --version > /dev/null 2>&1; then {python} -m pip install {arguments}; "
    "else uv pip install --python {python} {arguments}; fi"
)


@dataclass(frozen=True)
class InstallPlanner:
    objects: TreeObjects
    files: Files
    prefix: bytes
    roots: dict[bytes, SharedRoot]
    command: str
    active_environment: SourceState | None
    """Set if the attempt has a Python environment outside the checkout."""

    def list_commands(self) -> list[str]:
        """Return the shell commands to run in the workspace's directory."""
        states = {root.source_state for root in self.roots.values() if root.kind == "dependency"}
        states.update(filter(None, [self.active_environment]))
        differing_paths = {path for state in states for path in state.differing_paths}
        commands: list[str] = []
        for toolchain in (each for each in TOOLCHAINS if each.installers):
            is_manifest = compile_globs(toolchain.manifests)
            for manifest in sorted(path for path in differing_paths if is_manifest(get_basename(path))):
                commands += self._iter_update_commands(toolchain, manifest)
            commands += self._iter_install_commands(toolchain)
        return list(dict.fromkeys(commands))

    def _iter_update_commands(self, toolchain: Toolchain, manifest: bytes) -> Iterator[str]:
        if match := self._find_installer(toolchain, get_parent(manifest)):
            directory, installer = match
            state = self._find_installed_state(toolchain, directory, installer.directories)
            if state and manifest in state.differing_paths:
                yield self._format_command(directory, installer.command)
        elif toolchain is PYTHON and manifest in self.files:
            yield from self._iter_pip_commands(manifest)

    def _iter_install_commands(self, toolchain: Toolchain) -> Iterator[str]:
        words = set(re.findall(r"[\w-]+", self.command))
        if words.isdisjoint(installer.program for installer in toolchain.installers):
            return
        directory, installer = self._find_installer(toolchain, self.prefix or ROOT_PATH) or (ROOT_PATH, None)
        if not installer or self._find_installed_state(toolchain, directory, installer.directories):
            return
        if installer.program != "npm" or self._declares_packages(join_path(directory, b"package.json")):
            yield self._format_command(directory, installer.command)

    def _declares_packages(self, manifest: bytes) -> bool:
        """npm creates no node_modules for a project without packages, so it would always seem uninstalled."""
        content = self.objects.store.get(self.files[manifest][0]) if manifest in self.files else b""
        return re.search(rb'(?:ependencies|"workspaces)"\s*:\s*[{\[]\s*"', content) is not None

    def _find_installer(self, toolchain: Toolchain, start: bytes) -> tuple[bytes, Installer] | None:
        """Find the nearest lock file at or above `start`. A manifest without a lock file ranks last."""
        candidates = [
            (directory, installer)
            for directory in (start, *iter_parents(start), ROOT_PATH)
            for installer in toolchain.installers
            if (path := join_path(directory, installer.lock_file.encode())) in self.files
            or path in self.roots
        ]
        return min(candidates, key=lambda candidate: "lock" not in candidate[1].lock_file, default=None)

    def _find_installed_state(
        self, toolchain: Toolchain, directory: bytes, names: tuple[str, ...]
    ) -> SourceState | None:
        """Return the sources that the dependencies in `directory` were installed for, or None if absent."""
        roots = (self.roots.get(join_path(directory, name.encode())) for name in names)
        external = self.active_environment if toolchain is PYTHON else None
        return next((root.source_state for root in roots if root), external)

    def _iter_pip_commands(self, manifest: bytes) -> Iterator[str]:
        if (
            get_parent(manifest) not in (self.prefix or ROOT_PATH, ROOT_PATH)
            and b"requirements" not in manifest
        ):
            return
        python, state = "python", self.active_environment
        for directory in (ROOT_PATH, self.prefix or ROOT_PATH):
            for path in (join_path(directory, name.encode()) for name in PIP_ENVIRONMENT_DIRECTORIES):
                if path in self.roots and not self.active_environment:
                    python, state = self._format_path(path + b"/bin/python"), self.roots[path].source_state
        if not state or manifest not in state.differing_paths:
            return
        if manifest.endswith(b".txt"):
            arguments = ["--requirement", self._format_path(manifest)]
        elif get_basename(manifest) == b"pyproject.toml":
            previous = self._list_requirements(
                self.objects.get_files(state.tree.snapshot, state.tree.change), manifest
            )
            added = sorted(self._list_requirements(self.files, manifest) - previous)
            arguments = ["--", *added] if added else []
        else:
            arguments = (
                ["--editable", self._format_path(get_parent(manifest))] if b"setup." in manifest else []
            )
        if arguments:
            yield _PIP_INSTALL.format(python=shlex.quote(python), arguments=shlex.join(arguments))

    def _list_requirements(self, files: Files, manifest: bytes) -> set[str]:
        with suppress(ObjectError, ValueError, LookupError, TypeError, AttributeError):
            document: dict[str, Any] = tomllib.loads(self.objects.store.get(files[manifest][0]).decode())
            project = document.get("project", {})
            groups = [
                project.get("dependencies", []),
                *project.get("optional-dependencies", {}).values(),
                *document.get("dependency-groups", {}).values(),
            ]
            return {requirement for group in groups for requirement in group if isinstance(requirement, str)}
        return set()

    def _format_path(self, path: bytes) -> str:
        return "./" + os.fsdecode(os.path.relpath(b"/" + path, b"/" + self.prefix))

    def _format_command(self, directory: bytes, command: str) -> str:
        is_workspace = directory == (self.prefix or ROOT_PATH)
        return command if is_workspace else f"cd {shlex.quote(self._format_path(directory))} && {command}"
