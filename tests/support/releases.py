"""Released versions of Sealrun, installed from the repository's history."""

import json
import os
import subprocess
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
# Keyed by format version, which also names a directory in tests/replay/histories/.
RELEASED_COMMITS = {1: "154701a830ce802c7b42ca950fe29d6d2be46e93"}


def read_commit_archive(commit):
    """Return `commit` as a tar archive. If the repository lacks it, skip the test, or fail it in CI."""
    result = subprocess.run(["git", "archive", commit], cwd=REPOSITORY_ROOT, capture_output=True)
    if result.returncode:
        reason = f"commit {commit} is not in the repository's history: {result.stderr.decode().strip()}"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return result.stdout


class Release:
    """A commit installed in its own virtual environment, in which today's code cannot be imported.

    PYTHONPATH would not isolate it: `sealrun` is a namespace package, and `python -I` ignores the variable.
    """

    def __init__(self, commit, directory):
        archive = read_commit_archive(commit)
        venv.create(directory, symlinks=True)
        self.python = directory / "bin/python"
        site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": directory}))
        self.package_directory = site_packages / "sealrun"
        self.package_directory.mkdir()
        subprocess.run(["tar", "-x", "-C", self.package_directory], input=archive, check=True)
        # Python ignores the .pth files in a directory added this way, including the editable install's.
        (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

        metadata = tomllib.loads((self.package_directory / "pyproject.toml").read_text())["project"]
        dist_info = site_packages / f"sealrun-{metadata['version']}.dist-info"
        dist_info.mkdir()
        (dist_info / "METADATA").write_text(f"Name: sealrun\nVersion: {metadata['version']}\n")
        os.utime(dist_info, (1, 1))  # At equal versions, the later installation provides the worker.
        module, function = metadata["scripts"]["sealrun"].split(":")
        self.script = directory / "bin/sealrun"
        self.script.write_text(f"from {module} import {function}\nraise SystemExit({function}())\n")


class ReleaseCli:
    """The `sealrun` command of `release`, on the state directory of `harness`."""

    def __init__(self, release, harness):
        self._command, self._env = [release.python, release.script], harness.env

    def run_cli(self, *args, expect=0, env=None, cwd=None):
        result = subprocess.run(
            [*self._command, *map(str, args)],
            env=self._env | (env or {}),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == expect, (
            f"release: exit {result.returncode}, expected {expect}\n{result.stdout}\n{result.stderr}"
        )
        return result

    def run_json(self, *args, **options):
        return json.loads(self.run_cli(*args, "--json", **options).stdout)
