"""End-to-end test of the package installed outside the checkout, from a wheel and from git."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(600),
    pytest.mark.skipif(not shutil.which("uv"), reason="uv is not on PATH"),
]


def run_command(*command, **options):
    process = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, stdin=subprocess.DEVNULL, **options
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_demo_runs_from_installed_package(tmp_path, source):
    clone = tmp_path / "clone"
    run_command("git", "clone", "-q", ROOT, clone)
    target = f"sealrun @ git+{clone.as_uri()}"
    if source == "wheel":
        run_command("uv", "build", "--wheel", "--python", sys.executable, "-o", tmp_path / "dist", clone)
        [target] = (tmp_path / "dist").glob("*.whl")
        wheel_files = {name for name in zipfile.ZipFile(target).namelist() if ".dist-info/" not in name}
        layers = ("worker.py", "py.typed", "contracts", "workflows", "activities", "adapters", "hosts")
        assert wheel_files == {
            f"sealrun/{name}" for name in run_command("git", "ls-files", *layers, cwd=clone).split()
        }
    run_command("uv", "venv", "--python", sys.executable, tmp_path / "venv")
    run_command("uv", "pip", "install", "--python", tmp_path / "venv", target)
    shutil.rmtree(clone)

    assert "on disk is the approved" in run_command(tmp_path / "venv/bin/sealrun", "demo", cwd=tmp_path)
