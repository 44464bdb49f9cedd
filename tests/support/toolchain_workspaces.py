"""Builds the projects of `toolchain_projects` as developer workspaces, each with a separate HOME."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from sealrun.adapters.sandbox import planner
from support.toolchain_projects import ToolchainProject
from support.workspaces import write_files

BACKENDS = tuple(planner.BACKENDS)
TOOLCHAINS_DIRECTORY = Path(
    os.environ.get("SEALRUN_TEST_TOOLCHAINS") or Path(__file__).resolve().parents[2] / ".tools/toolchains"
).absolute()
_GIT_CONFIG = "[user]\nname = Tests\nemail = tests@example.invalid\n[init]\ndefaultBranch = main\n"


class MissingToolchainError(Exception):
    pass


def build_search_path(project: ToolchainProject) -> str:
    """Return a PATH with the installed toolchains, the base Python interpreter and `project.executables`."""
    installed = TOOLCHAINS_DIRECTORY / "bin"
    hint = f"run .ci/install-toolchains {TOOLCHAINS_DIRECTORY}, and install the system packages of .ci/run"
    if not installed.is_dir():
        raise MissingToolchainError(f"{installed} does not exist: {hint}")
    directories = [str(installed), str(Path(sys.executable).resolve().parent)]
    for name in ("git", *project.executables):
        executable = shutil.which(name, path=f"{installed}{os.pathsep}{os.environ['PATH']}")
        if not executable:
            raise MissingToolchainError(f"{name} is not on PATH: {hint}")
        directories.append(os.path.dirname(executable))
    return os.pathsep.join(dict.fromkeys([*directories, "/usr/bin", "/bin"]))


@dataclass(frozen=True)
class ToolchainWorkspace:
    project: ToolchainProject
    path: Path
    home: Path
    search_path: str

    @classmethod
    def from_directory(cls, project: ToolchainProject, directory: Path) -> "ToolchainWorkspace":
        return cls(project, directory / "sample", directory / "home", build_search_path(project))

    @property
    def environment(self) -> dict[str, str]:
        """The complete environment of the developer's terminal."""
        environment = {"HOME": str(self.home), "PATH": self.search_path, "LANG": "C.UTF-8"}
        environment["MAVEN_OPTS"] = f"-Duser.home={self.home}"  # Java ignores HOME.
        venv = self.path / ".venv"
        if self.project.has_active_venv and venv.exists():
            environment |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin{os.pathsep}{self.search_path}"}
        return environment

    def run_shell(self, script: str, **variables: str) -> str:
        """Run `script` as in the terminal, and return its stdout and stderr. Raise if it fails."""
        process = subprocess.run(
            ["sh", "-ec", script],
            cwd=self.path,
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if process.returncode:
            raise RuntimeError(
                f"{script!r} exited with {process.returncode} in {self.path}:\n{process.stdout}"
            )
        return process.stdout

    def create_repository(self, module_count: int = 1) -> None:
        """Write HOME and the project's files, and commit the files."""
        write_files(self.home, {".gitconfig": _GIT_CONFIG, **self.project.home_files})
        write_files(self.path, self.project.create_files(module_count))
        self.run_shell(
            f"git init -q\n{self.project.bootstrap_command or ''}\ngit add -A\ngit commit -qm Initial",
            TOOLCHAINS=str(TOOLCHAINS_DIRECTORY),
        )

    def install_and_test(self) -> str:
        """Install dependencies and run the tests to populate the caches. Return the test output."""
        if self.project.install_command:
            self.run_shell(self.project.install_command)
        return self.run_shell(self.project.test_command)

    def clone_to(self, path: Path) -> "ToolchainWorkspace":
        """Return a fresh clone at `path`, with the same HOME and no ignored files."""
        self.run_shell('git clone -q . "$DESTINATION"', DESTINATION=str(path))
        return ToolchainWorkspace(self.project, path, self.home, self.search_path)

    def render_value_file(self, value: int) -> str:
        """Return the text of `value_path` with `value` in it. Any four-digit value gives the same size."""
        return re.sub(r"\b\d{4}\b", str(value), (self.path / self.project.value_path).read_text())

    def hash_user_files(self) -> dict[str, tuple[int, str]]:
        """Return the mode and the digest or link target of each path in HOME and the workspace, but .git."""
        entries = {}
        for path in (*self.home.rglob("*"), *self.path.rglob("*")):
            if path.is_relative_to(self.path / ".git"):
                continue
            if path.is_symlink():
                content = os.readlink(path)
            else:
                content = hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""
            entries[str(path)] = (path.lstat().st_mode, content)
        return entries
