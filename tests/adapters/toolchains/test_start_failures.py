"""Start failures are recognised in the output of the real tools. A tool that is not installed is skipped."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sealrun.adapters.toolchains.start_failures import find_start_failure
from support.toolchain_workspaces import TOOLCHAINS_DIRECTORY

PYPROJECT = {"pyproject.toml": '[project]\nname = "example"\nversion = "0"\nrequires-python = ">=3.9"\n'}
PACKAGE = {
    "package.json": '{"scripts": {"lint": "no-such-program", "fail": "node -e \\"require(\'./new\')\\""}}'
}
MAKEFILE = {"Makefile": "all: new.c\ncheck:\n\tno-such-program\nrun:\n\t./not-built-yet\n"}
NESTED_ERROR = "import subprocess\ndef test_it():\n    subprocess.run(['sh', 'new.sh'], check=True)\n"


def run_and_classify(directory, command, files):
    path = os.pathsep.join(
        [str(Path(sys.executable).parent), str(TOOLCHAINS_DIRECTORY / "bin"), os.environ["PATH"]]
    )
    if not shutil.which(program := command.split()[0], path=path):
        pytest.skip(f"{program} is not installed")
    for name, text in files.items():
        (directory / name).write_text(text)
    environment = os.environ | {"PATH": path, "LC_ALL": "C", "npm_config_update_notifier": "false"}
    for name in ("VIRTUAL_ENV", "UV_NO_SYNC"):
        environment.pop(name, None)
    process = subprocess.run(
        command,
        shell=True,
        cwd=directory,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert process.returncode != 0
    return find_start_failure(command, process.returncode, process.stdout, process.stderr)


@pytest.mark.parametrize(
    ("command", "files", "reason"),
    [
        ("sh -c no-such-program", {}, "not found"),
        ("python -S -m pytest", {}, "No module named pytest"),
        ("python missing.py", {}, "can't open file"),
        ("pytest --no-such-option", {}, "unrecognized arguments"),
        ("uv run --offline no-such-program", PYPROJECT, "Failed to spawn"),
        ("uv run --offline --locked pytest", PYPROJECT, "Unable to find lockfile"),
        ("uv sync --offline", {}, "No `pyproject.toml` found"),
        ("poetry run pytest", {}, "could not find a pyproject.toml"),
        ("tox -e missing", {}, "environments not found"),
        ("npm test", {}, "Could not read package.json"),
        ("npm test", PACKAGE, "Missing script"),
        ("pnpm test", {}, "No package.json"),
        ("pnpm run unit", PACKAGE, "Missing script"),
        ("pnpm run lint", PACKAGE, "not found"),
        ("pnpm exec no-such-program", PACKAGE, "not found"),
        ("yarn test", {}, "Couldn't find a package.json"),
        ("yarn test", PACKAGE, 'Command "test" not found'),
        ("make", {}, "no makefile found"),
        ("make test", MAKEFILE, "No rule to make target"),
        ("make check", MAKEFILE, "no-such-program"),
        ("cmake -S . -B build", {}, "CMakeLists.txt"),
        ("cmake --build build", {}, "is not a directory"),
        ("ctest --test-dir build", {}, "Failed to change working directory"),
        ("cargo test", {}, "Cargo.toml"),
        ("cargo no-such-command", {}, "no such command"),
        ("go test ./...", {}, "does not contain main module"),
        pytest.param("mvn -o -B -q test", {}, "there is no POM", marks=pytest.mark.slow),
        pytest.param("gradle --offline --no-daemon test", {}, "Gradle build", marks=pytest.mark.slow),
    ],
)
def test_start_failure_is_recognised(tmp_path, command, files, reason):
    assert reason in run_and_classify(tmp_path, command, files).message


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("pytest -q", {"test_new.py": "import not_written_yet\n"}),
        ("pytest -q test_not_written_yet.py", {}),
        ("pytest -q -k 'it or new.sh'", {"test_new.py": NESTED_ERROR}),
        ("python -m not_written_yet", {}),
        ("sh test.sh", {"test.sh": "python not_written_yet.py"}),
        ("sh test.sh", {"test.sh": "not-written-yet || exit 1"}),
        ("npm run fail", PACKAGE),
        ("make all", MAKEFILE),
        ("make run", MAKEFILE),
    ],
)
def test_unfinished_task_is_not_start_failure(tmp_path, command, files):
    assert run_and_classify(tmp_path, command, files) is None
