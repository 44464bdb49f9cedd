"""Helpers that create and read real directories and git repositories, for snapshot and checkout tests."""

import os
import subprocess
from pathlib import Path

from sealrun.adapters.git import NO_USER_CONFIG


def run_shell(directory, script):
    identity = {
        f"GIT_{role}_{field}": "test" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")
    }
    env = {**os.environ, **NO_USER_CONFIG, **identity}
    result = subprocess.run(["sh", "-ec", script], cwd=directory, env=env, capture_output=True)
    assert result.returncode == 0, result.stderr
    return os.fsdecode(result.stdout)


def write_files(directory, files):
    for name, content in files.items():
        path = Path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(content))
    return Path(directory)


def create_repository(directory, files):
    write_files(directory, files)
    run_shell(directory, "git init -q -b main && git add -A && git commit -q -m first")
    return Path(directory)


def read_directory(directory):
    """Map each path to its text, symlink target, or None for an empty directory. Skip the root's `.git`."""
    contents = {}
    for parent, subdirectories, files in os.walk(directory):
        if parent == str(directory) and ".git" in subdirectories:
            subdirectories.remove(".git")
        for path in (Path(parent, name) for name in subdirectories + files):
            name = str(path.relative_to(directory))
            if path.is_symlink():
                contents[name] = os.readlink(path)
            elif path.is_file():
                contents[name] = os.fsdecode(path.read_bytes())
            elif not any(path.iterdir()):
                contents[name] = None
    return contents


def read_tree(trees, tree):
    return {
        os.fsdecode(path): os.fsdecode(trees.store.get(digest))
        for path, (digest, _) in trees.get_files(tree).items()
    }
